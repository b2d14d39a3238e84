"""Each command's wall time at a usual size and at ten times that, beside Python importing numpy."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import hil
from hil.twins import Twins

HIL = [sys.executable, "-P", "-m", "hil"]
POLICIES = [{"name": "gp-ucb", "window": 40}, "thompson", "sweep"]


def timed_s(folder, *command, **environment):
    began_s = time.perf_counter()
    subprocess.run(command, cwd=folder, env=os.environ | environment, check=True, capture_output=True)
    return time.perf_counter() - began_s


def write(file, content):
    file.write_text(json.dumps(content))
    return file.name


def sized(folder, scale):
    """Seconds by command, on a scene that nothing was tuned to."""
    bench = {"extends": "sim:phaser-walk", "devices": {"array": {"columns": 16, "beams": 181}}}
    experiment = {"bench": bench, "policies": POLICIES, "ttis": 2000, "trials": 5 * scale}
    file, run = write(folder / f"{scale}.yaml", experiment), f"run-{scale}"
    bench_file = write(folder / "bench.yaml", bench)
    commands = {
        "run --dry-run": ["run", file, "--dry-run"],
        "run (30,000 steps)": ["run", file, "--out", run],
        "report": ["report", run],
        "export": ["export", run],
        "record (100 sweeps)": [
            "record",
            bench_file,
            "--out",
            f"trace-{scale}",
            "--sweeps",
            str(100 * scale),
        ],
    }
    seconds = {f"hil {name}": timed_s(folder, *HIL, *arguments) for name, arguments in commands.items()}
    load = f"import hil; hil.load_run('{run}').steps"
    return seconds | {"hil.load_run().steps": timed_s(folder, sys.executable, "-P", "-c", load)}


def first_tti_s(folder):
    experiment = {"bench": "sim:phaser-walk", "policies": ["gp-ucb"], "ttis": 1, "clock": "wall"}
    began = time.time()
    timed_s(folder, *HIL, "run", write(folder / "first.yaml", experiment), "--out", "first", "--no-report")
    return next(hil.load_run(folder / "first").iter_steps())["time"] - began


def main():
    with tempfile.TemporaryDirectory() as scratch, Twins("phaser", world={"azimuth_deg": 0}) as twins:
        folder = Path(scratch)
        peer_s = min(timed_s(folder, sys.executable, "-c", "import numpy") for _ in range(3))
        twin = write(folder / "twin.yaml", twins.bench)
        single = {
            "hil demo, compiling": timed_s(folder, *HIL, "demo", NUMBA_CACHE_DIR=str(folder / "cache")),
            "hil demo": min(timed_s(folder, *HIL, "demo") for _ in range(2)),
            "hil --help": min(timed_s(folder, *HIL, "--help") for _ in range(3)),
            "hil list": timed_s(folder, *HIL, "list"),
            "hil init": timed_s(folder, *HIL, "init", "new"),
            "hil run, to its first TTI": first_tti_s(folder),
            "hil doctor, Phaser twin": timed_s(folder, *HIL, "doctor", twin),
            "hil calibrate, Phaser twin": timed_s(folder, *HIL, "calibrate", twin, "--out", "cal.json"),
            "hil safe, Phaser twin": timed_s(folder, *HIL, "safe", twin),
        }
        usual, large = sized(folder, 1), sized(folder, 10)
    print(f"Python importing numpy: {peer_s:.2f} s\n")
    print("| | Seconds | Times that | Seconds at ten times the size |\n|---|---|---|---|")
    for name, seconds in (single | usual).items():
        tenfold = f"{large[name]:.2f}" if name in large else ""
        print(f"| {name} | {seconds:.2f} | {seconds / peer_s:.1f} | {tenfold} |")


if __name__ == "__main__":
    main()
