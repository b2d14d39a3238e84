"""300 trials of 5 policies over 500 TTIs through `hil run`, on one core and on all."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EXPERIMENT = """
bench: sim:sphere
policies: [gp-ucb, {name: gp-ucb, label: windowed, window: 200}, ucb1, thompson, sweep]
ttis: 500
trials: %d
"""


def run_s(folder, name, trials, workers):
    (folder / f"{name}.yaml").write_text(EXPERIMENT % trials)
    command = [
        sys.executable,
        "-P",
        "-m",
        "hil",
        "run",
        f"{name}.yaml",
        "--out",
        name,
        "--workers",
        str(workers),
    ]
    began_s = time.perf_counter()
    subprocess.run([*command, *sys.argv[1:]], cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - began_s


def main():
    cores = os.cpu_count()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        run_s(folder, "warm-up", 1, 1)
        one_s, all_s = run_s(folder, "one", 300, 1), run_s(folder, "all", 300, cores)
        files = [
            [file.read_bytes() for file in sorted(folder.glob(f"{name}/steps/*"))] for name in ("one", "all")
        ]
    print(f"1 worker {one_s:.1f} s; {cores} workers {all_s:.1f} s; {one_s / all_s:.2f}x")
    print("the steps are identical" if files[0] == files[1] else "THE STEPS DIFFER")


if __name__ == "__main__":
    main()
