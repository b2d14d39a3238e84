"""Serves the page of the run in a folder, until standard input closes."""

import os
import sys
import threading
import time

from hil.errors import HilError
from hil.stop import Stop
from hil.watch.command import open_source, serve_page

_LAST_FRAMES_S = 0.7  # So that an open page learns how the run ended.


def _main() -> None:
    stop = Stop()

    def wait_for_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        time.sleep(_LAST_FRAMES_S)
        stop.request()

    threading.Thread(target=wait_for_parent, daemon=True).start()
    try:
        serve_page(open_source(sys.argv[1]), stop, browser=True)
    except HilError as error:
        sys.exit(f"hil: {error}")


if __name__ == "__main__":
    _main()
