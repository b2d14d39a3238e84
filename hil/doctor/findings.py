"""What an examination finds."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal, TypeAlias

Status: TypeAlias = Literal["ok", "warning", "fault", "not-checked"]


@dataclass(frozen=True)
class Finding:
    check: str
    device: str | None
    status: Status
    message: str
    remedy: str | None = None
    figures: dict[str, Any] = field(default_factory=dict)  # What was measured, with units in the keys.


@dataclass
class Diagnosis:
    bench: str
    findings: list[Finding] = field(default_factory=list)

    @property
    def faults(self) -> list[Finding]:
        return self.having("fault")

    @property
    def healthy(self) -> bool:
        return not self.faults

    def having(self, status: Status) -> list[Finding]:
        return [finding for finding in self.findings if finding.status == status]

    def find(self, check: str, device: str | None = None) -> Finding:
        """The finding of one check. Name the device if several have it."""
        for finding in self.findings:
            if finding.check == check and device in (None, finding.device):
                return finding
        raise KeyError(check)

    def as_dict(self) -> dict[str, Any]:
        return {"format_version": 1, "healthy": self.healthy, **asdict(self)}


@dataclass(frozen=True)
class Check:
    """One line of a diagnosis, yet to be written."""

    diagnosis: Diagnosis
    name: str
    device: str | None = None

    def ok(self, message: str, **figures: Any) -> None:
        self.note("ok", message, None, **figures)

    def warn(self, message: str, remedy: str, **figures: Any) -> None:
        self.note("warning", message, remedy, **figures)

    def fail(self, message: str, remedy: str, **figures: Any) -> None:
        self.note("fault", message, remedy, **figures)

    def skip(self, reason: str) -> None:
        self.note("not-checked", reason, None)

    def note(self, status: Status, message: str, remedy: str | None, **figures: Any) -> None:
        self.diagnosis.findings.append(Finding(self.name, self.device, status, message, remedy, figures))
