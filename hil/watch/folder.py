"""Follows a run that is being written. Its steps come from its folder, history and all."""

import asyncio
import contextlib
from pathlib import Path

import filelock
import orjson

from hil.config.mqtt import MqttSettings
from hil.config.node import ConfigNode
from hil.errors import BadInput
from hil.mqtt.backlog import Tail
from hil.record.run import Run
from hil.watch.board import Board
from hil.watch.broker import BrokerSource
from hil.watch.source import Condition, Refused, Request, Source, ending, flow

HISTORY_BYTES = 64 << 20
_BATCH_BYTES = 256 << 10
_POLL_S = 0.025


def is_being_written(run: Run) -> bool:
    """By its lock, since a killed run still says `running`. So a copied folder makes us contact nobody."""
    if run.manifest["state"] != "running" or not run.lock_file.exists():
        return False
    try:
        with filelock.FileLock(run.lock_file, blocking=False):
            return False
    except OSError as error:
        return isinstance(error, filelock.Timeout)


def board_of(run: Run) -> Board:
    board = Board(str(run.manifest["run_id"]))
    try:
        board.take_manifest(run.manifest)
    except ValueError:
        raise BadInput(f"{run.manifest_file}: damaged, or not written by hil") from None
    return board


def show_arms(board: Board, run: Run) -> None:
    """Those of the condition that is drawn. Without them the page still shows the rest."""
    with contextlib.suppress(ValueError):
        board.take_arms(run.arms(max(board.trial.key[0], 0)))


class FolderSource(Source):
    def __init__(self, run: Run) -> None:
        self.board, self._run = board_of(run), run
        self._steps = Tail(run.folder / "steps", ".jsonl", _history_starts(run.step_files()))
        self._events = Tail(run.folder, run.events_file.name, _history_starts([run.events_file]))
        self._behind = True
        self._arms_condition: int | None = None
        self._manifest_mtime_ns = 0
        settings, name = _broker_of(run), run.manifest["bench"]["name"]
        self._broker = BrokerSource(settings, name, self.board) if settings else None

    async def follow(self) -> None:
        await asyncio.gather(self._read_on(), *([self._broker.follow()] if self._broker else []))

    def condition(self) -> Condition:
        if self._behind:
            return Condition("stale", "Catching up with the run's folder.")
        if ended := ending(self.board):
            return ended
        steps = flow(self.board)
        told = self._broker.condition() if self._broker else steps
        return steps if steps.level == "live" and told.level != "paused" else told

    def refusal(self) -> str | None:
        return self._broker.refusal() if self._broker else "This run has no broker to carry commands."

    async def carry_out(self, request: Request) -> None:
        if not self._broker:
            raise Refused(self.refusal())
        await self._broker.carry_out(request)

    async def _read_on(self) -> None:
        while True:
            self._read_manifest()
            behind = False
            for tail, take in ((self._steps, self.board.take_steps), (self._events, self.board.take_events)):
                if batch := tail.read(_BATCH_BYTES):
                    tail.acknowledge(batch)
                    behind |= batch.full
                    try:
                        take(orjson.loads(batch.payload))
                    except ValueError:
                        self.board.malformed += 1
            self._behind = behind
            if self._arms_condition != self.board.trial.key[0]:
                self._arms_condition = self.board.trial.key[0]
                show_arms(self.board, self._run)
            await asyncio.sleep(0 if behind else _POLL_S)

    def _read_manifest(self) -> None:
        with contextlib.suppress(OSError, ValueError):
            mtime_ns = self._run.manifest_file.stat().st_mtime_ns
            if mtime_ns == self._manifest_mtime_ns:
                return
            had_ended, run = ending(self.board), Run(self._run.folder)
            self.board.take_manifest(run.manifest)
            self._manifest_mtime_ns = mtime_ns
            if had_ended and run.manifest["state"] == "running":  # Resumed, perhaps on another port.
                self.board.status = None
                if self._broker and (settings := _broker_of(run)):
                    self._broker.settings = settings


def _broker_of(run: Run) -> MqttSettings | None:
    if not (url := run.manifest.get("broker")):
        return None
    keys = (run.manifest["experiment"].get("mqtt") or {}) | {"url": url, "port": None, "listen": None}
    return ConfigNode(keys, str(run.manifest_file)).read(MqttSettings)


def _history_starts(files: list[Path]) -> dict[str, list[int]]:
    """Where to begin in each file so as to read the last `HISTORY_BYTES`, and reach the present soon."""
    starts, left_bytes = {}, HISTORY_BYTES
    for file in reversed(files):
        with contextlib.suppress(FileNotFoundError), file.open("rb") as stream:
            size = file.stat().st_size
            if size > left_bytes:
                offset = stream.seek(size - left_bytes)
                starts[file.name] = [offset + len(stream.readline()), 0]
            left_bytes = max(left_bytes - size, 0)
    return starts
