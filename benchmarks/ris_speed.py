"""Time a pattern update on the Open Source RIS twin, against its wire time and against bare pyserial.

The twin runs in another process. Exits with status 1 if the median update misses its target.
"""

import argparse
import asyncio
import multiprocessing
import sys
import time
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import serial

from hil.drivers.serial.open_source_ris import OpenSourceRis
from hil.sims.twins.air import Air
from hil.sims.twins.serial.open_source_ris import OpenSourceRisTwin
from hil.sims.world import World, WorldSettings

WIRE_MS = 6.3  # 68 bytes out and 4 back at 115200 baud, and the latch.
TARGET = 1.10
ROUNDS = 5


def serve(parent: Connection) -> None:
    with OpenSourceRisTwin(Air(World(WorldSettings())), "surface") as twin:
        parent.send(twin.bench_entry())
        parent.recv()


async def time_driver(entry: dict[str, Any], patterns: np.ndarray) -> list[tuple[float, float]]:
    """Seconds for each update, and for its read-back."""
    surface = OpenSourceRis(OpenSourceRis.Settings(port=entry["port"], frequency_hz=entry["frequency_hz"]))
    surface.control("cells")
    spans_s = []
    try:
        await surface.connect()
        for pattern in patterns:
            start_s = time.perf_counter()
            await surface.apply(pattern)
            applied_s = time.perf_counter()
            await surface.verify()
            spans_s.append((applied_s - start_s, time.perf_counter() - applied_s))
    finally:
        await surface.close()
    return spans_s


def time_pyserial(entry: dict[str, Any], patterns: np.ndarray) -> list[float]:
    spans_s = []
    with serial.Serial(entry["port"], 115_200, timeout=5) as port:
        for pattern in patterns:
            start_s = time.perf_counter()
            port.write(b"!0x" + np.packbits(pattern).tobytes().hex().encode() + b"\n")
            if port.readline() != b"#OK\n":
                raise RuntimeError("the twin did not acknowledge a pattern")
            spans_s.append(time.perf_counter() - start_s)
    return spans_s


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=500)
    patterns = np.random.default_rng(0).integers(2, size=(max(parser.parse_args().updates, ROUNDS), 256))
    ours, theirs = multiprocessing.Pipe()
    twin = multiprocessing.Process(target=serve, args=(theirs,), daemon=True)
    twin.start()
    theirs.close()
    entry = ours.recv()
    driver_s, bare_s = [], []
    try:
        for share in np.array_split(patterns, ROUNDS):  # In turns, so that both meet the same load.
            driver_s += asyncio.run(time_driver(entry, share))
            bare_s += time_pyserial(entry, share)
    finally:
        ours.send(None)
        twin.join()

    update_s, read_back_s = np.array(driver_s).T
    for label, spans_s in (("update", update_s), ("bare pyserial", bare_s), ("read-back", read_back_s)):
        median_ms, slow_ms = np.percentile(spans_s, [50, 99]) * 1e3
        print(f"{label:14} median {median_ms:6.2f} ms   99th percentile {slow_ms:6.2f} ms")
    of_wire, of_bare = np.median(update_s) * 1e3 / WIRE_MS, np.median(update_s) / np.median(bare_s)
    print(f"an update takes {of_wire:.3f} of wire time (target {TARGET:.2f}), {of_bare:.3f} of bare pyserial")
    return int(of_wire > TARGET)


if __name__ == "__main__":
    sys.exit(main())
