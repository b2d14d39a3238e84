"""Runs written by hand, so that a test knows every number in them."""

import json

from hil.analysis.run import Run

CALIBRATION = {"state": "uncalibrated", "file": None, "sha256": None}


def step(policy, tti, reward_db, trial=0, **more):
    status = "no-report" if reward_db is None else "ok"
    base = {"trial": trial, "policy": policy, "tti": tti, "time": tti / 50, "arm": 0}
    return base | {"reward_db": reward_db, "status": status} | more


def trial_of(rewards_db):
    """The steps of a trial, from each label's rewards."""
    return [step(label, tti, r) for label, rewards in rewards_db.items() for tti, r in enumerate(rewards)]


def level_trials(ttis=4, **levels_db):
    """Trials in which each policy's reward stays at that trial's level."""
    return [
        trial_of({label: [level] * ttis for label, level in zip(levels_db, levels, strict=True)})
        for levels in zip(*levels_db.values(), strict=True)
    ]


def write_run(
    folder, recorded, *, labels=None, events=(), arms=None, conditions=({},), manifest=(), **design
):
    """`recorded` holds each trial's steps. Unless told otherwise, the plan is what the first trial shows."""
    labels = labels or list(dict.fromkeys(each["policy"] for each in recorded[0]))
    bench = {"name": "lab", "devices": {"radio": {"driver": "phaser"}}, "measure": "radio"}
    experiment = {
        "ttis": len(recorded[0]) // len(labels) if recorded else 1,
        "trials": len(recorded) // len(conditions) or 1,
        "seed": 1,
        "clock": "virtual",
        "mode": "solo",
        "block_ttis": 20,
        "guard_ttis": 1,
        "reference": None,
        "keep": "steps",
        **design,
        "policies": [{"name": "random", "label": label} for label in labels],
    }
    content = {
        "format_version": 1,
        "run_id": folder.name,
        "state": "done",
        "started": "2027-01-01T00:00:00+00:00",
        "experiment": experiment,
        "bench": bench,
        "metric": {"name": "rsrp", "unit": "dBm"},
        "simulated": False,
        "versions": {"hil-testbed": "0.1.0"},
        "devices": {"radio": {}},
        "calibration": CALIBRATION,
        "policy_sha256": {},
        "conditions": [
            {"values": values, "bench": bench, "tti_ms": 20, "calibration": CALIBRATION}
            for values in conditions
        ],
        **dict(manifest),
    }
    for name in ("steps", "arms"):
        (folder / name).mkdir(parents=True)
    (folder / "manifest.json").write_text(json.dumps(content))
    (folder / "arms/000.json").write_text(json.dumps(arms or [{"kind": "indexed", "size": 8}]))
    files = {f"steps/{index:06d}.jsonl": steps for index, steps in enumerate(recorded)} | {
        "events.jsonl": events
    }
    for name, lines in files.items():
        (folder / name).write_text("".join(json.dumps(line) + "\n" for line in lines))
    return Run(folder)
