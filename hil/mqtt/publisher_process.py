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


async def _receive(publisher: Publisher, from_parent: asyncio.StreamReader) -> None:
    """Pass the controller's messages to the publisher, until the controller has gone."""
    with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            ((kind, content),) = orjson.loads(await from_parent.readuntil()).items()
            if kind == "status":
                publisher.set_status(content)
            elif kind == "finished":
                publisher.backlog.steps.finish(content)
            elif kind == "close":
                publisher.end()
            else:
                publisher.retained[kind] = orjson.dumps(content)


async def _supervise(
    publisher: Publisher, receiving: asyncio.Task[None], parent_pid: int, to_parent: asyncio.StreamWriter
) -> bool:
    """Run the publisher until all is published, which gives True, or until there is no use in waiting."""
    publishing = asyncio.create_task(publisher.run())
    reported, next_beat, deadline = None, 0.0, math.inf
    while not (await asyncio.wait([publishing], timeout=CHECK_S))[0]:
        # A forked worker may hold the controller's end of the socket open after its death.
        if receiving.done() or os.getppid() != parent_pid:
            deadline = min(deadline, time.monotonic() + ORPHAN_LIMIT_S)
            publisher.end(lost=True)
        if publisher.stuck or time.monotonic() > deadline:
            publishing.cancel()
            return False
        if publisher.problem != reported or time.monotonic() > next_beat:
            reported, next_beat = publisher.problem, time.monotonic() + HEARTBEAT_S
            to_parent.write(to_json({"problem": reported}))
            publisher.backlog.save()
    publishing.result()
    return True


async def _serve() -> None:
    """Publish the run that the controller's first message describes, and report on it."""
    channel = socket.socket(fileno=sys.stdin.fileno())
    from_parent, to_parent = await asyncio.open_connection(sock=channel, limit=1 << 24)
    run = orjson.loads(await from_parent.readline())["run"]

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
        commands = (
            CommandReceiver(topics.bench("command"), run["run_id"], forward) if run["commands"] else None
        )
        publisher = Publisher(settings, topics, run["run_id"], folder, pace, commands)
        receiving = asyncio.create_task(_receive(publisher, from_parent))
        complete = await _supervise(publisher, receiving, run["parent_pid"], to_parent)
        publisher.backlog.save()
    error = publisher.last_problem if complete or publisher.problem else explain(NO_ANSWER, settings)
    to_parent.write(to_json({"report": [*publisher.backlog.steps.count(), error]}))
    with contextlib.suppress(ConnectionError):
        await to_parent.drain()
    os._exit(0)  # An ordinary exit would wait for a thread that is stuck in a name look-up or a connect.


if __name__ == "__main__":
    # A service manager signals every process of a job. This one ends when its controller does.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    logging.disable()
    asyncio.run(_serve())
