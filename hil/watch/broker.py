"""Follows a bench's newest run on a broker, and carries the operator's commands back."""

import collections
import logging
import math
import secrets
import time

import aiomqtt
import orjson

from hil.config.mqtt import MqttSettings
from hil.errors import BadInput
from hil.mqtt.client import Client, explain, keep_connected, make_client
from hil.mqtt.topics import Topics
from hil.watch.board import Board
from hil.watch.messages import ENDED, Status
from hil.watch.source import (
    SILENCE_S,
    Condition,
    Refused,
    Request,
    Source,
    ending,
    flow,
    span,
    status_is_fresh,
)

_log = logging.getLogger("hil")
_LARGEST_MESSAGE_BYTES = 8 << 20
_POLL_S = 0.05
_EARLY_MESSAGES = 16
_REMEMBERED_RUNS = 100


class BrokerSource(Source):
    """Given a `board`, it adds only status and beliefs to that one run, whose folder has the rest."""

    def __init__(self, settings: MqttSettings, bench_name: str | None, board: Board | None = None) -> None:
        self.board = board or Board()
        self.problem: str | None = f"Connecting to {settings.url}."
        self.settings, self._bench_name, self._one_run = settings, bench_name, board is not None
        self._client: Client | None = None
        # From a status's time to its arrival. The least is the two clocks' offset, and the rest is lag.
        self._delay_s = self._least_delay_s = math.inf
        self._benches: dict[str, Status] = {}  # Heard while there is none to follow.
        # A run's first steps come before the status that announces it.
        self._early: collections.deque[tuple[str, bytes, bool]] = collections.deque(maxlen=_EARLY_MESSAGES)
        self._earlier_runs: collections.deque[str | None] = collections.deque(maxlen=_REMEMBERED_RUNS)

    async def follow(self) -> None:
        await keep_connected(lambda: make_client(self.settings), self._listen, self._note_failure)

    def condition(self) -> Condition:
        board, status = self.board, self.board.status
        if ended := ending(board):
            return ended
        if not status:
            whose = f" of bench '{self._bench_name}'" if self._bench_name else ""
            return Condition("waiting", self.problem or f"No run{whose} is on {self.settings.url} yet.")
        if silence := self._silence():
            return Condition("stale", silence)
        return Condition("paused") if status.state == "paused" else flow(board)

    def refusal(self) -> str | None:
        status = self.board.status
        if ending(self.board):
            return "The run has ended."
        if not status or self._silence():
            return "The controller cannot be reached."
        if not (status.commands and status.command_token):
            return "This run takes no commands: its experiment does not say 'commands: true'."
        return None

    async def carry_out(self, request: Request) -> None:
        status, client = self.board.status, self._client
        if (refusal := self.refusal()) or not (status and client and self._bench_name):
            raise Refused(refusal)
        if request.action in ("speed", "seek"):
            raise Refused("This run is live.")
        command = {"command": request.action, "run_id": status.run_id, "token": status.command_token}
        command |= {"id": secrets.token_hex(16)} | (
            {"note": request.note} if request.action == "mark" else {}
        )
        try:
            await client.deliver(Topics(self._bench_name).command, orjson.dumps(command))
        except aiomqtt.MqttError as error:
            raise Refused(explain(error, self.settings)) from None

    def _silence(self) -> str | None:
        if self.problem:
            return self.problem
        if self.board.status and self.board.status.state == "lost":
            return "The controller is lost: it was killed, or its link to the broker broke."
        if status_is_fresh(self.board):
            return None
        quiet_s = time.monotonic() - self.board.status_heard_s
        return f"No word from the controller {'yet' if math.isinf(quiet_s) else f'for {span(quiet_s)}'}."

    def _note_failure(self, error: aiomqtt.MqttError) -> None:
        problem = explain(error, self.settings)
        if problem != self.problem and not (self._one_run or ending(self.board)):
            _log.warning("%s. Trying again.", problem)
        self.problem, self._client, self.board.status_heard_s = problem, None, -math.inf

    async def _listen(self, client: Client) -> None:
        """At QoS 0 and with no session, so that a broker never queues for a page."""
        client.call_on_message(self._hear)
        self.problem, self._client, self._least_delay_s = None, client, math.inf
        subscribed: list[str] = []
        while True:
            if self._delay_s > self._least_delay_s + SILENCE_S:
                raise aiomqtt.MqttError("its messages come late, so those on their way are dropped")
            wanted = self._filters()
            for topic in wanted:
                if topic not in subscribed:
                    await client.listen({topic: 0})
            for topic in subscribed:
                if topic not in wanted:
                    await client.unsubscribe(topic)
            subscribed = wanted
            if self._benches:  # A status is subscribed to first, so all retained ones are here by now.
                self._choose_bench()
            else:
                await client.idle(_POLL_S)

    def _filters(self) -> list[str]:
        topics, run_id = Topics(self._bench_name or "+"), self.board.run_id
        if not run_id:
            return [topics.status, topics.steps("+"), topics.events("+")]
        if self._one_run:
            return [topics.status, topics.belief(run_id)]
        of_run = [topics.manifest(run_id), topics.arms(run_id), topics.belief(run_id)]
        return [topics.status, topics.steps("+"), topics.events("+"), *of_run]

    def _choose_bench(self) -> None:
        if len(self._benches) > 1:
            names = ", ".join(map(repr, sorted(self._benches)[:20]))
            raise BadInput(f"{self.settings.url} has several benches ({names}); choose one with --bench")
        self._bench_name, status = self._benches.popitem()
        self._take_status(status, retained=True)

    def _hear(self, topic: str, payload: bytes, retained: bool) -> None:
        if not payload:  # Someone has cleared a retained message.
            return
        try:
            if len(payload) > _LARGEST_MESSAGE_BYTES:
                raise ValueError("too large")
            match topic.split("/")[1:]:
                case [bench_name, "status"] if self._bench_name is None:
                    self._benches[bench_name] = Status.model_validate_json(payload)
                case [self._bench_name, "status"]:
                    self._take_status(Status.model_validate_json(payload), retained)
                case [self._bench_name, "runs", self.board.run_id, leaf]:
                    self._take(leaf, orjson.loads(payload), retained)
                case [_, "runs", _, "steps" | "events"]:
                    self._early.append((topic, payload, retained))
        except ValueError:
            self.board.malformed += 1

    def _take(self, leaf: str, content: object, retained: bool) -> None:
        match leaf:
            case "steps" if not retained:
                self.board.take_steps(content)
            case "events":
                self.board.take_events(content)
            case "manifest":
                self.board.take_manifest(content)
            case "arms":
                self.board.take_arms(content)
            case "belief":
                self.board.take_belief(content, retained)

    def _take_status(self, status: Status, retained: bool) -> None:
        if status.run_id != self.board.run_id:
            if self._one_run or not self._yields_to(status):
                return
            self._earlier_runs.append(self.board.run_id)
            self.board, self._least_delay_s = Board(status.run_id), math.inf
            for _ in range(len(self._early)):
                self._hear(*self._early.popleft())
        self.board.take_status(status, retained)
        if status.time and status.state not in ENDED and not retained:
            self._delay_s = time.monotonic() - status.time
            self._least_delay_s = min(self._least_delay_s, self._delay_s)

    def _yields_to(self, other: Status) -> bool:
        """An earlier run's last will does not displace a live one, and two at once do not take turns."""
        status = self.board.status
        if status and status.state not in (*ENDED, "lost") and status_is_fresh(self.board):
            return other.state == "running" and other.run_id not in self._earlier_runs
        return other.state != "lost" or other.run_id not in self._earlier_runs
