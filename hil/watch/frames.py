"""What the page is sent: a JSON object of sections, each only when it has changed."""

import time
from collections.abc import Mapping
from typing import Any

import orjson
from pydantic import BaseModel

from hil.watch.board import Board
from hil.watch.source import Source, status_is_fresh

FRAME_S = 0.08
_SLOW_FRAME_S = 0.5  # For the sections in which one step changes little.


class Frames:
    """Made only while a page asks, and once for all pages."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._sections: dict[str, bytes] = {}
        self._models: dict[str, object] = {}
        self._made_s = self._slow_made_s = 0.0
        self._trial: object = None

    def since(self, sent: dict[str, bytes]) -> bytes:
        """The sections that differ from those in `sent`, which is brought up to date."""
        self._refresh()
        news = {name: section for name, section in self._sections.items() if sent.get(name) != section}
        sent.update(news)
        return orjson.dumps({name: orjson.Fragment(section) for name, section in news.items()})

    def _refresh(self) -> None:
        now_s, source, board = time.monotonic(), self._source, self._source.board
        if now_s - self._made_s < FRAME_S / 4:
            return
        self._made_s = now_s
        made: dict[str, Any] = {
            "run": _run(board),
            "state": _state(source),
            "tallies": [
                (each.steps, each.rewarded, each.total_db / each.rewarded if each.rewarded else None)
                for each in board.tallies.values()
            ],
            "latest": {"steps": list(board.trial.latest), "arms": board.trial.arms},
            "events": list(board.events),
        }
        if now_s - self._slow_made_s >= _SLOW_FRAME_S or board.trial is not self._trial:
            self._slow_made_s, self._trial = now_s, board.trial
            made |= {"curves": board.trial.curves.view(), "tracks": board.trial.tracks(made["run"]["unit"])}
            made["timings"] = list(board.trial.timings)
        for name, model in (("arms", board.arms), ("belief", board.belief)):
            if name not in self._models or model is not self._models[name]:
                made[name] = self._models[name] = model
        for name, content in made.items():
            self._sections[name] = orjson.dumps(content, BaseModel.model_dump, orjson.OPT_NON_STR_KEYS)


def _run(board: Board) -> Mapping[str, Any]:
    known = {"run_id": board.run_id, "labels": list(board.tallies), "tti_ms": board.tti_ms, "unit": "dB"}
    known |= {"condition": board.trial.key[0], "trial": board.trial.key[1]}
    if not (manifest := board.manifest):
        return known
    return known | {
        "bench": manifest.bench.name,
        "unit": manifest.metric.unit,
        "origin": manifest.origin,
        "clock": manifest.experiment.clock,
        "trials": manifest.experiment.trials,
        "conditions": len(manifest.conditions),
    }


def _state(source: Source) -> Mapping[str, Any]:
    board = source.board
    return {
        **source.condition()._asdict(),
        "refusal": source.refusal(),
        "playback": source.playback(),
        "status": board.status and board.status.model_dump(exclude={"command_token", "time"}),
        "status_fresh": status_is_fresh(board),
        "belief_age_s": round(min(time.monotonic() - board.belief_heard_s, 1e9)),
        "steps_seen": board.steps_seen,
        "malformed": board.malformed,
    }
