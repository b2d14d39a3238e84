"""`hil run` on each DeepSense 6G drive, ten TTIs to a row, through mosquitto.

Exits with status 1 if a subscriber's steps are not those on disk.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import yaml

import hil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.mosquitto import Mosquitto, Subscriber

DRIVES = "scenario*_pwr_60ghz_*.npy"
TTIS_PER_ROW = 10
TRIALS = 3
POLICIES = [
    {"name": "gp-ucb", "label": "gp-ucb", "window": 25},
    "ucb1",
    *({"name": "sweep", "label": f"sweep {period}", "period": period} for period in (25, 50, 100, 200)),
]


def drive(file, folder, url):
    power_db = 10 * np.log10(np.load(file))
    best_fixed = {"name": "fixed", "label": "best fixed", "arm": int(power_db.mean(axis=0).argmax())}
    trace = {"driver": "replay", "file": str(file), "unit": "linear", "azimuth_deg": [-45, 45]}
    bench = {"devices": {"trace": trace | {"ttis_per_row": TTIS_PER_ROW}}, "control": {"trace": "steering"}}
    experiment = {
        "bench": bench | {"name": folder.name, "measure": "trace"},
        "policies": [*POLICIES, best_fixed],
        "ttis": len(power_db) * TTIS_PER_ROW,
        "trials": TRIALS,
        "mqtt": url,
    }
    folder.mkdir()
    (folder / "drive.yaml").write_text(yaml.safe_dump(experiment))
    with Subscriber(url, f"hil/{folder.name}/#") as subscriber:
        command = [sys.executable, "-P", "-m", "hil", "run", "drive.yaml", "--out", "run", "--no-report"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        subscriber.wait_for_state("done")
        received = sorted(subscriber.steps(), key=lambda step: step["trial"])
    run = hil.load_run(folder / "run")
    same, summary = received == list(run.iter_steps()), run.summary
    return {label: row["mean_loss_db"] for label, row in summary["policies"].items()}, len(received), same


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help=f"holds {DRIVES}")
    files = sorted(parser.parse_args().folder.resolve().glob(DRIVES))
    if not files:
        parser.error(f"that folder holds no {DRIVES}")
    all_same = True
    with tempfile.TemporaryDirectory() as scratch, Mosquitto(Path(scratch)) as broker:
        for file in files:
            name = file.name.split("_")[0]
            losses_db, steps, same = drive(file, Path(scratch, name), broker.url)
            print(name, *(f"{label}: {loss_db:.2f} dB" for label, loss_db in losses_db.items()), sep="  ")
            print(f"  the subscriber received {steps:,} steps: {'exactly' if same else 'NOT'} those on disk")
            all_same &= same
    sys.exit(not all_same)


if __name__ == "__main__":
    main()
