"""TTIs a second over a GP-UCB run: the `phaser` driver beside stock pyadi-iio calls, at 1 ms a round trip.

The twin has a process of its own. Both sides use the same policy, seed and tone meter. The stock side takes
its cheapest path: eight phases, two latches and one capture, with no gains and no read-back.
"""

import asyncio
import multiprocessing
import sys
import time

import adi
import numpy as np

from hil.drivers.meters import ToneMeter
from hil.drivers.radio.phaser import Phaser
from hil.policies import Sphere, make_policy
from hil.sims.twins.air import Air
from hil.sims.twins.radio import PhaserTwin
from hil.sims.world import World, WorldSettings

LATENCY_S = 0.001
FREQUENCY_HZ = 10.25e9


def serve(pipe):
    air = Air(World(WorldSettings(frequency_hz=FREQUENCY_HZ)))
    with PhaserTwin(air, "array", FREQUENCY_HZ, used=False) as twin:
        air.world.begin_trial(1, 0)
        twin.faults.latency_s = LATENCY_S
        pipe.send({key: value for key, value in twin.bench_entry().items() if key != "driver"})
        pipe.recv()


async def rates(step, beams, ttis):
    """TTIs a second under GP-UCB, the share of them with a new beam, and TTIs a second when every beam is new."""
    policy, arms = make_policy("gp-ucb", Sphere(beams.points, beams.weights), seed=1), []
    for tti in range(-3, ttis):
        if tti == 0:  # The first few may compile.
            began_s = time.perf_counter()
        arms.append(policy.select(tti + 3))
        policy.update(tti + 3, arms[-1], await step(arms[-1]))
    learnt_s = time.perf_counter()
    for tti in range(ttis):
        await step(tti % len(beams.points))
    return ttis / (learnt_s - began_s), np.mean(np.diff(arms) != 0), ttis / (time.perf_counter() - learnt_s)


async def with_driver(entry, ttis, **settings):
    phaser = Phaser(Phaser.Settings(**entry, **settings))
    beams = phaser.control("steering")

    async def step(arm):
        await phaser.apply(arm)
        return (await asyncio.gather(phaser.measure(), phaser.verify()))[0].reward_db

    try:
        if (await phaser.connect())["beam_memory"] != phaser.settings.beam_memory:
            sys.exit("beam memory failed its self-test")
        return await rates(step, beams, ttis)
    finally:
        await phaser.close()


async def with_stock_calls(entry, ttis):
    beams = Phaser(Phaser.Settings(**entry)).control("steering")
    steps_deg = np.degrees(np.angle(beams.weights[:, 1]))
    sdr = adi.ad9361(uri=entry["sdr_uri"])
    board = adi.CN0566(uri=entry["uri"], sdr=sdr)
    board.configure("rx")
    board.lo = FREQUENCY_HZ + 2.2e9 + 3e6
    for element in range(8):
        board.set_chan_gain(element, 127)
    sdr.gain_control_mode_chan0 = sdr.gain_control_mode_chan1 = "manual"
    board.set_rx_hardwaregain(6)
    sdr.rx_lo, sdr.sample_rate = 2_200_000_000, 30_000_000
    sdr._rxadc.set_kernel_buffers_count(1)
    meter = ToneMeter(30e6, 3e6, 2.5e6)

    async def step(arm):
        board.set_beam_phase_diff(steps_deg[arm])
        return meter.measure(sum(sdr.rx()) / 2048).power_db

    try:
        return await rates(step, beams, ttis)
    finally:
        sdr.rx_destroy_buffer()


def main(ttis=500):
    ours, theirs = multiprocessing.Pipe()
    twin = multiprocessing.get_context("spawn").Process(target=serve, args=(theirs,), daemon=True)
    twin.start()
    entry = ours.recv()
    results = {
        "stock pyadi-iio": asyncio.run(with_stock_calls(entry, ttis)),
        "phaser": asyncio.run(with_driver(entry, ttis)),
        "phaser, beam memory": asyncio.run(with_driver(entry, ttis, beam_memory=True)),
    }
    ours.send("stop")
    twin.join()
    stock, _, stock_sweep = results["stock pyadi-iio"]
    print(f"{'':22}{'GP-UCB TTI/s':>13}{'x stock':>9}{'new beams':>11}{'sweep TTI/s':>13}{'x stock':>9}")
    for name, (rate, changed, sweep) in results.items():
        print(
            f"{name:22}{rate:13.0f}{rate / stock:9.1f}{changed:11.0%}{sweep:13.0f}{sweep / stock_sweep:9.1f}"
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
