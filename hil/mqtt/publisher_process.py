"""The process that a Link starts. Its standard input is the socket to the controller."""

import asyncio
import contextlib
import fcntl
import logging
import math
import os
import signal
import socket
import sys
import time
from pathlib import Path
from typing import Any

import orjson

from hil.config.mqtt import MqttSettings
from hil.mqtt.client import explain
from hil.mqtt.commands import Command, Commands
from hil.mqtt.publisher import Publisher
from hil.mqtt.topics import Topics
from hil.record.writer import to_json

LOCK_FILE = ".mqtt.lock"
CHECK_S = 0.1
HEARTBEAT_S = 1.0
ORPHAN_LIMIT_S = 5.0


class Supervisor:
    """Passes the controller's messages to the publisher, and decides when to stop."""

    def __init__(self, publisher: Publisher, parent_pid: int, to_parent: asyncio.StreamWriter) -> None:
        self._publisher = publisher
        self._parent_pid = parent_pid
        self._to_parent = to_parent
        self._closed = False
        self._deadline = math.inf

    async def obey(self, from_parent: asyncio.StreamReader) -> None:
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                match orjson.loads(await from_parent.readuntil()):
                    case {"status": status}:
                        self._publisher.set_status(status)
                    case {"view": view, "topic": topic}:
                        self._publisher.set_view(topic, orjson.dumps(view))
                    case {"finished": name}:
                        self._publisher.backlog.steps.finish(name)
                    case {"close": _}:
                        self._closed = True
                        self._publisher.end()
        self._outlive_parent()

    async def watch(self, publishing: asyncio.Task[None]) -> bool:
        """Wait until all is published, which gives True, or until there is no use in waiting."""
        told, next_beat = None, 0.0
        while not (await asyncio.wait([publishing], timeout=CHECK_S))[0]:
            # A forked worker may hold the controller's end of the socket open after its death.
            if os.getppid() != self._parent_pid:
                self._outlive_parent()
            if self._publisher.stuck or time.monotonic() > self._deadline:
                publishing.cancel()
                return False
            if self._publisher.problem != told or time.monotonic() > next_beat:
                told, next_beat = self._publisher.problem, time.monotonic() + HEARTBEAT_S
                self._to_parent.write(to_json({"problem": told}))
                self._publisher.backlog.save()
        publishing.result()
        return True

    def _outlive_parent(self) -> None:
        self._deadline = min(self._deadline, time.monotonic() + ORPHAN_LIMIT_S)
        if not self._closed:
            self._closed = True
            self._publisher.set_status({"state": "lost", "time": time.time()})
            self._publisher.end()


async def _publish(
    run: dict[str, Any], from_parent: asyncio.StreamReader, to_parent: asyncio.StreamWriter
) -> dict[str, Any]:
    def pass_on(command: Command) -> None:
        to_parent.write(to_json({"command": command.command, "note": command.note or ""}))

    settings = MqttSettings.model_validate(run["settings"])
    folder = Path(os.fsdecode(bytes.fromhex(run["folder"])))
    async with contextlib.AsyncExitStack() as stack:
        # The publisher of a killed controller may still be draining when its run is resumed.
        fcntl.flock(os.open(folder / LOCK_FILE, os.O_CREAT | os.O_WRONLY, 0o666), fcntl.LOCK_EX)
        make_room = None
        if run["listener_fd"] is not None:
            from hil.mqtt.broker import embedded_broker

            secret = os.environ[settings.password_env] if run["guarded"] else None
            broker = await stack.enter_async_context(
                embedded_broker(socket.socket(fileno=run["listener_fd"]), secret)
            )
            await broker.admit_waiting_clients()
            make_room = broker.make_room
        topics = Topics(run["bench_name"])
        commands = Commands(topics.command, run["run_id"], pass_on) if run["commands"] else None
        publisher = Publisher(settings, topics, run["run_id"], folder, make_room, commands)
        supervisor = Supervisor(publisher, run["parent_pid"], to_parent)
        stack.callback(asyncio.create_task(supervisor.obey(from_parent)).cancel)
        complete = await supervisor.watch(asyncio.create_task(publisher.run()))
        publisher.backlog.save()
    error = publisher.last_problem
    if not complete and publisher.problem is None:
        error = explain(TimeoutError(), settings)
    published, unpublished = publisher.backlog.steps.count()
    return {"published": published, "unpublished": unpublished, "error": error}


async def _serve() -> None:
    channel = socket.socket(fileno=sys.stdin.fileno())
    from_parent, to_parent = await asyncio.open_connection(sock=channel, limit=1 << 24)
    run = orjson.loads(await from_parent.readline())["run"]
    to_parent.write(to_json({"report": await _publish(run, from_parent, to_parent)}))
    with contextlib.suppress(ConnectionError):
        await to_parent.drain()
    os._exit(0)  # an ordinary exit would wait for a thread that is stuck in a name look-up or a connect


if __name__ == "__main__":
    # A service manager signals every process of a job. This one ends when its controller does.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    logging.disable()
    asyncio.run(_serve())
