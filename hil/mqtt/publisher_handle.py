"""The controller's handle on the process that publishes a run.

The two exchange JSON objects, one a line, over a socket pair. Each key is a kind of message:

    to the child     run (first), status, view, finished, close
    from the child   problem (also its heartbeat), command, report (last)
"""

import contextlib
import errno
import ipaddress
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson

from hil.config.mqtt import MqttSettings
from hil.drivers.errors import SettingError
from hil.mqtt.backlog import Backlog
from hil.mqtt.topics import Topics
from hil.record.writer import to_json

IPAddress = ipaddress.IPv4Address | ipaddress.IPv6Address
NICENESS = 5
SILENCE_LIMIT_S = 30.0


@dataclass(frozen=True)
class PublishReport:
    """Counts cover the whole run, resumed or not. `error` is the last trouble, even if it was overcome."""

    published: int
    unpublished: int
    error: str | None


def listen_on_loopback(port: int | None = None) -> socket.socket:
    return _listen(ipaddress.ip_address("127.0.0.1"), port)


def _listen(host: IPAddress, port: int | None) -> socket.socket:
    """The embedded broker's socket. Clients that connect before the broker runs wait in its queue."""
    try:
        family = socket.AF_INET6 if host.version == 6 else socket.AF_INET
        return socket.create_server((str(host), port or 0), family=family)
    except OSError as error:
        if error.errno in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
            raise SettingError(f"{host} is not an address of this machine", "listen") from None
        cause = os.strerror(error.errno or 0).lower()
        advice = "leave 'port' out to get a free one, or name a running broker in 'url'"
        raise SettingError(f"the embedded broker cannot use port {port}: {cause}; {advice}", "port") from None


def url_of(listener: socket.socket, with_user: bool) -> str:
    """Where this machine's own clients find the embedded broker. MQTT sends no password without a user."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"mqtt://{'hil@' * with_user}{f'[{host}]' if ':' in host else host}:{port}"


class PublisherHandle:
    """Publishes a run's folder from a child process. Only `close` ever waits.

    Building it raises SettingError for an unreadable certificate or a port in use. `url` is the broker's
    address, and `problem` says what is wrong with the broker just now, or is None. Given `obey`, it takes
    commands, and calls that from another thread with each one's word and note.
    """

    def __init__(
        self,
        settings: MqttSettings,
        bench_name: str,
        run_id: str,
        folder: Path,
        obey: Callable[[str, str], None] | None = None,
    ) -> None:
        settings.tls_context()
        guarded = settings.secret() is not None
        self._listener: socket.socket | None = None
        if settings.url is None:
            host, port = settings.listen, settings.port
            self._listener = _listen(host, port) if host else listen_on_loopback(port)
            self.url = url_of(self._listener, with_user=guarded)
        else:
            self.url = settings.url
        # What a client of ours needs.
        self.settings = settings.model_copy(update={"url": self.url, "port": None, "listen": None})
        self.problem: str | None = None
        self._folder = Path(folder).absolute()
        self._topics, self._run_id, self._obey = Topics(bench_name), run_id, obey
        run = {
            "settings": self.settings.model_dump(mode="json"),
            "bench_name": bench_name,
            "run_id": run_id,
            "folder": os.fsencode(self._folder).hex(),  # a path need not be valid UTF-8
            "listener_fd": self._listener.fileno() if self._listener else None,
            "guarded": guarded,
            "parent_pid": os.getpid(),
            "commands": obey is not None,
        }
        self._outbox = deque([to_json({"run": run})])
        self._status: deque[bytes] = deque(maxlen=1)
        self._arms: deque[bytes] = deque(maxlen=1)
        self._belief: deque[bytes] = deque(maxlen=1)
        self._wake = threading.Event()
        self._closing = False
        self._threads: list[threading.Thread] = []
        self._child: subprocess.Popen[bytes] | None = None
        self._report: PublishReport | None = None

    def start(self) -> None:
        """Start publishing. The run's folder must exist by now."""
        self._channel, theirs = socket.socketpair()
        with contextlib.ExitStack() as stack, theirs:
            self._stderr = stack.enter_context(tempfile.TemporaryFile())
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", "hil.mqtt.publisher_process"],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=self._stderr,
                pass_fds=[self._listener.fileno()] if self._listener else [],
                start_new_session=True,
            )
            stack.pop_all()
        with contextlib.suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, self._child.pid, os.getpriority(os.PRIO_PROCESS, 0) + NICENESS)
        if self._listener:
            self._listener.close()
        self._heard = time.monotonic()
        self._wake.set()
        self._threads = [threading.Thread(target=job, daemon=True) for job in (self._send, self._receive)]
        for thread in self._threads:
            thread.start()

    def set_status(self, status: Mapping[str, Any]) -> None:
        """Replace the bench's retained status. One that ends the run is published after the last step."""
        self._status.append(to_json({"status": {**status, "time": time.time()}}))
        self._wake.set()

    def set_arms(self, arms: object) -> None:
        self._arms.append(to_json({"view": arms, "topic": self._topics.arms(self._run_id)}))
        self._wake.set()

    def set_belief(self, belief: object) -> None:
        self._belief.append(to_json({"view": belief, "topic": self._topics.belief(self._run_id)}))
        self._wake.set()

    def finished(self, file_name: str) -> None:
        """This file in `steps/` will not grow again."""
        self._outbox.append(to_json({"finished": Path(file_name).name}))
        self._wake.set()

    def close(self) -> PublishReport:
        """Publish the rest, for as long as the broker keeps taking it, and end the child."""
        if self._listener:
            self._listener.close()
        if self._child and not self._closing:
            self._closing = True
            self._wake.set()
            self._wait_for(self._child)
        if self._report is None:
            self._report = PublishReport(*Backlog(self._folder).steps.count(), self.problem)
        return self._report

    def _wait_for(self, child: subprocess.Popen[bytes]) -> None:
        receiver = self._threads[-1]
        self._heard = time.monotonic()
        try:
            while receiver.is_alive() and time.monotonic() - self._heard < SILENCE_LIMIT_S:
                receiver.join(0.1)
        finally:
            child.kill()
            child.wait()
            for thread in self._threads:
                thread.join()
            self._channel.close()
            self._stderr.close()

    def _send(self) -> None:
        closing = False
        with contextlib.suppress(OSError):  # the child has gone, which `_receive` reports
            while not closing:
                self._wake.wait()
                self._wake.clear()
                closing = self._closing
                boxes = self._outbox, self._arms, self._belief, self._status
                lines = [box.popleft() for box in boxes for _ in range(len(box))]
                self._channel.sendall(b"".join(lines) + (to_json({"close": True}) if closing else b""))

    def _receive(self) -> None:
        with contextlib.suppress(OSError), self._channel.makefile("rb") as lines:
            for line in lines:
                self._heard = time.monotonic()
                match orjson.loads(line):
                    case {"problem": problem}:
                        self.problem = problem
                    case {"command": word, "note": note} if self._obey:
                        self._obey(word, note)
                    case {"report": report}:
                        self._report = PublishReport(**report)
                        return
        self._stderr.seek(0)
        last_words = self._stderr.read().decode(errors="replace").strip().rpartition("\n")[2]
        self.problem = f"the MQTT publisher ended early: {last_words or 'it was killed'}"
