"""The publishing process that a PublisherHandle starts. Its standard input is the socket to the controller."""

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
from hil.mqtt.client import NO_ANSWER, explain
from hil.mqtt.commands import Command, CommandReceiver
from hil.mqtt.publisher import Publisher
from hil.mqtt.topics import Topics
from hil.record.writer import to_json

LOCK_FILE = ".mqtt.lock"
CHECK_S = 0.1  # A change in the broker's health reaches the controller within this.
HEARTBEAT_S = 1.0  # Offsets are saved as often, so a crash repeats about this much.
ORPHAN_LIMIT_S = 5.0  # After the controller's death. A resume waits this long at most.


class _ParentConnection:
    """Passes the controller's messages to the publisher, and decides when to stop."""

    def __init__(self, publisher: Publisher, parent_pid: int, to_parent: asyncio.StreamWriter) -> None:
        self._publisher = publisher
        self._parent_pid = parent_pid
        self._to_parent = to_parent
        self._closed = False
        self._deadline = math.inf

    async def receive(self, from_parent: asyncio.StreamReader) -> None:
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                match orjson.loads(await from_parent.readuntil()):
                    case {"status": status}:
                        self._publisher.set_status(status)
                    case {"retain": content, "topic": topic}:
                        self._publisher.set_retained(topic, orjson.dumps(content))
                    case {"finished": name}:
                        self._publisher.backlog.steps.finish(name)
                    case {"close": _}:
                        self._closed = True
                        self._publisher.end()
        self._note_parent_gone()

    async def watch(self, publishing: asyncio.Task[None]) -> bool:
        """Wait until all is published, which gives True, or until there is no use in waiting."""
        reported, next_beat = None, 0.0
        while not (await asyncio.wait([publishing], timeout=CHECK_S))[0]:
            # A forked worker may hold the controller's end of the socket open after its death.
            if os.getppid() != self._parent_pid:
                self._note_parent_gone()
            if self._publisher.stuck or time.monotonic() > self._deadline:
                publishing.cancel()
                return False
            if self._publisher.problem != reported or time.monotonic() > next_beat:
                reported, next_beat = self._publisher.problem, time.monotonic() + HEARTBEAT_S
                self._to_parent.write(to_json({"problem": reported}))
                self._publisher.backlog.save()
        publishing.result()
        return True

    def _note_parent_gone(self) -> None:
        self._deadline = min(self._deadline, time.monotonic() + ORPHAN_LIMIT_S)
        if not self._closed:
            self._closed = True
            self._publisher.set_status({"state": "lost", "time": time.time()})
            self._publisher.end()


async def _publish(
    run: dict[str, Any], from_parent: asyncio.StreamReader, to_parent: asyncio.StreamWriter
) -> dict[str, Any]:
    def forward(command: Command) -> None:
        to_parent.write(to_json({"command": command.command, "note": command.note or ""}))

    settings = MqttSettings.model_validate(run["settings"])
    folder = Path(os.fsdecode(bytes.fromhex(run["folder"])))
    async with contextlib.AsyncExitStack() as stack:
        # The publisher of a killed controller may still be draining when its run is resumed.
        fcntl.flock(os.open(folder / LOCK_FILE, os.O_CREAT | os.O_WRONLY, 0o666), fcntl.LOCK_EX)
        pace = None
        if run["listener_fd"] is not None:
            from hil.mqtt.broker import embedded_broker

            listener = socket.socket(fileno=run["listener_fd"])
            broker = await stack.enter_async_context(embedded_broker(listener))
            await broker.wait_for_subscriptions()
            pace = broker.wait_for_slow_subscribers
        topics = Topics(run["bench_name"])
        commands = CommandReceiver(topics.command, run["run_id"], forward) if run["commands"] else None
        publisher = Publisher(settings, topics, run["run_id"], folder, pace, commands)
        parent = _ParentConnection(publisher, run["parent_pid"], to_parent)
        stack.callback(asyncio.create_task(parent.receive(from_parent)).cancel)
        complete = await parent.watch(asyncio.create_task(publisher.run()))
        publisher.backlog.save()
    error = publisher.last_problem
    if not complete and publisher.problem is None:
        error = explain(NO_ANSWER, settings)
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
