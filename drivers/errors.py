"""The errors that a driver raises: a bad setting, a passing fault, and a lasting one."""


class SettingError(ValueError):
    """The bench asks for something impossible. Raised before any device is touched.

    `key` names the device's setting at fault, so that the message can point at its line.
    """

    def __init__(self, message: str, key: str | None = None) -> None:
        super().__init__(message)
        self.key = key


class DeviceFault(Exception):
    """An exchange failed, so the device's state is unknown. Connecting again may mend it.

    `status` is the word that marks the step: `timeout`, `link-lost`, `corrupted`, `reset` or `rejected`.
    """

    def __init__(self, status: str, message: str) -> None:
        super().__init__(status, message)
        self.status = status
        self.message = message

    def __str__(self) -> str:
        return self.message


class DeviceUnusable(Exception):
    """Trying again cannot help: a library is missing, the device is held or set up wrongly, or it stayed away.

    `problem` and `remedy` are kept apart for `hil doctor`. The message holds both.
    """

    def __init__(self, problem: str, remedy: str | None = None) -> None:
        super().__init__(problem, remedy)
        self.problem, self.remedy = problem, remedy

    def __str__(self) -> str:
        return f"{self.problem}; {self.remedy}" if self.remedy else self.problem
