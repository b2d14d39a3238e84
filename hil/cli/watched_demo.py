"""`hil demo --watch`. The page has its own process, so that it takes no time from the loop."""

import contextlib
import subprocess
import sys
from pathlib import Path

from hil import api
from hil.campaign.session import RunSession
from hil.cli.terminal import Terminal
from hil.config.yaml_file import read_yaml

# All policies at once, for about two minutes.
_LIVE = {"clock": "wall", "mode": "turns", "commands": True, "trials": 1}


class _TerminalWithPage(Terminal):
    page: subprocess.Popen[bytes] | None = None

    def show(self, session: RunSession) -> None:
        super().show(session)
        if session.is_open and not self.page:
            command = [sys.executable, "-P", "-m", "hil.watch.command", str(session.layout.folder.absolute())]
            self.page = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)


def run_watched(experiment: Path, out: Path | None) -> None:
    """Run the experiment in real time with its live page. In a terminal the page stays until Ctrl-C."""
    terminal = _TerminalWithPage()
    try:
        with terminal:
            api.run(read_yaml(experiment) | _LIVE, out, reporter=terminal)
        if terminal.page and sys.stdout.isatty():
            print("The page stays until Ctrl-C.")
            with contextlib.suppress(KeyboardInterrupt):
                terminal.page.wait()
    finally:
        if terminal.page:
            terminal.page.communicate()
