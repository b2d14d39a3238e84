"""Calibrate Phaser twins with random hidden errors, and judge the results by those errors.

Also times the search for the source against the stock scan, on one twin. Exits with status 1 on a missed target.
"""

import argparse
import asyncio
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from hil.bench.building import load_uncalibrated
from hil.calibrating import calibrate
from hil.calibration.source import find_source
from hil.drivers.radio.board import LO_SETTLE_S
from hil.drivers.radio.phaser import Phaser

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.calibrating import faulty_phaser, shortfall, true_responses

FIRST_SEED = 1000
TARGETS = {
    "phase error (degrees rms)": 2.0,
    "gain error (dB rms)": 0.3,
    "beam below ideal (dB)": 0.2,
    "captures for gain and phase": 200,
    "captures in all, counted by the twin": None,
}
SPEED_TARGET = 2.0
STOCK_WAIT_S = 0.1


def one_bench(seed: int, snr_db: float, out: Path) -> list[float]:
    with faulty_phaser(seed, snr_db=snr_db) as twins:
        counts = calibrate(twins.bench, out, plot=False).array.captures
        served = len(twins.air.captures)
        for_elements = sum(counts.values()) - counts["search"] - counts["pattern"]
        return [*shortfall(true_responses(twins, out)), for_elements, served]


async def stock_scan(phaser: Phaser) -> None:
    """A reconstruction of ADI's: 71 steps of 10 MHz, each with a wait of 0.1 s and one spectrum."""
    for frequency_hz in np.linspace(10.0e9, 10.7e9, 71):
        await phaser.retune(frequency_hz)
        await asyncio.sleep(STOCK_WAIT_S - LO_SETTLE_S)  # The driver has waited the rest.
        np.abs(np.fft.fft((await phaser.capture()).streams.sum(axis=0))).max()


async def search_times_s(bench_file: dict) -> list[float]:
    bench, times_s = load_uncalibrated(bench_file), []
    async with bench.connected():
        for search in (stock_scan, find_source):
            began_s = time.perf_counter()
            await search(bench.meter)
            times_s.append(time.perf_counter() - began_s)
    return times_s


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=50)
    parser.add_argument("--snr-db", type=float, default=20.0, help="of an element of gain 1, over the band")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        seeds = range(FIRST_SEED, FIRST_SEED + arguments.seeds)
        rows = np.array([one_bench(seed, arguments.snr_db, Path(folder, "cal.json")) for seed in seeds])
    met = True
    print(f"{len(rows)} benches{'':<28}    median     worst  target")
    for (name, target), column in zip(TARGETS.items(), rows.T, strict=True):
        print(f"{name:<38}{np.median(column):10.3g}{column.max():10.3g}{target or '':>8}")
        met &= target is None or column.max() <= target

    with faulty_phaser(FIRST_SEED) as twins:
        stock_s, ours_s = asyncio.run(search_times_s(twins.bench))
    ratio = stock_s / ours_s
    print(
        f"search {ours_s:.2f} s, stock scan {stock_s:.2f} s: {ratio:.1f} times as fast (target {SPEED_TARGET:g})"
    )
    return 0 if met and ratio >= SPEED_TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
