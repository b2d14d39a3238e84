"""Two UEs, 20% loss, 0-500 ms delay, clocks 3 s off and a broker that crashes, judged by the twins."""

import argparse
import collections
import contextlib
import functools
import itertools
import json
import re
import statistics
import sys
import tempfile
import threading
from pathlib import Path

from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.drive import drive, process
from support.fakes import HIL
from support.mosquitto import wait_until

LEARNERS = {"gp-ucb": {}, "window-50": {"window": 50}}
POLICIES = [
    *({"name": "gp-ucb", "label": label, **settings} for label, settings in LEARNERS.items()),
    "random",
]
RECOVERED_SHARE = 0.7


@contextlib.contextmanager
def open_page(folder, shown_ttis, broker_url):
    """`hil watch`, and in a browser's place a client that asks it for frames."""

    def read_frames():
        with contextlib.suppress(ConnectionClosed):
            while True:
                page.send("next")
                shown_ttis.update(
                    step["tti"] for step in json.loads(page.recv()).get("latest", {}).get("steps", [])
                )

    log = folder / "page.log"
    with process(*HIL, "watch", broker_url, "--port", "0", "--no-browser", log=log):
        address = wait_until(lambda: re.search(r"http://(\S+/)\n", log.read_text()))[1]
        with connect(f"ws://{address}socket", proxy=None) as page:
            threading.Thread(target=read_frames, daemon=True).start()
            yield


def gain_db(steps, label):
    """Of a learner over random arms, which take turns with it on the same channel."""
    learner, random = ([s["reward_db"] for s in steps if s["policy"] == name] for name in (label, "random"))
    return statistics.fmean(learner) - statistics.fmean(random)


def gains_db(before, after):
    """Before and after the outage, for each learner. The whole of `before` includes its first search."""
    halves = before[len(before) // 2 :], after[len(after) // 2 :]
    return {
        f"{label}, {measure}": [gain_db(steps, label) for steps in periods]
        for label in LEARNERS
        for measure, periods in (("all steps", (before, after)), ("later half", halves))
    }


def tell(result, shown_ttis):
    """Whether the drive passes."""
    rewards, (down_s, up_s), steps = result.rewards(), result.outage, result.steps
    before, after = [s for s in rewards if s["time"] < down_s], [s for s in rewards if s["time"] > up_s]
    during = [step for step in steps if down_s <= step["time"] <= up_s]
    gains = gains_db(before, after)
    wrong, unrecorded = result.wrong_rewards(), result.unrecorded()
    step_s = statistics.median(b["time"] - a["time"] for a, b in itertools.pairwise(steps))
    lines = {
        "steps": f"{len(steps)}, of {step_s:.2f} s; {len(rewards)} rewarded, {len(result.late)} of them late",
        "wrong rewards": len(wrong),
        "reports stored": f"{sum(result.stored.values())}; {len(result.swallowed)} lost for good by the link",
        "not recorded once": len(unrecorded),
        "verdicts": dict(collections.Counter(report["verdict"] for report in result.reports)),
        "steps in the outage": f"{len(during)}; {len(rewards) - len(before) - len(after)} rewarded",
        "first reward after it": f"for the step at {after[0]['time'] - up_s:.1f} s",
        **{name: "{:.1f} dB over random before, {:.1f} dB after".format(*db) for name, db in gains.items()},
        "steps on the page": f"{sum(s['tti'] in shown_ttis for s in after)} of {len(after)} after the outage",
    }
    print(*(f"  {name + ':':<24}{value}" for name, value in lines.items()), sep="\n", flush=True)
    recovered = all(after_db > RECOVERED_SHARE * before_db > 0 for before_db, after_db in gains.values())
    return not wrong and not unrecorded and recovered


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rewards", type=int, default=180, help="before the outage, and again after it")
    parser.add_argument("--outage-s", type=float, default=15)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--out", type=Path, help="keep the runs and the logs in this new folder")
    options, passed = vars(parser.parse_args()), []
    out = options.pop("out")
    for for_good in (False, True):
        print("Lost reports are gone:" if for_good else "Lost reports are sent again, as by TCP:", flush=True)
        with tempfile.TemporaryDirectory() as temporary:
            folder, shown_ttis = (out or Path(temporary)) / ("gone" if for_good else "resent"), set()
            folder.mkdir(parents=True)
            page = functools.partial(open_page, folder, shown_ttis)
            result = drive(folder, policies=POLICIES, for_good=for_good, watch=page, **options)
            passed.append(tell(result, shown_ttis))
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
