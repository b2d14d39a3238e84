"""What a Phaser can learn about itself from the signal when it starts. Either signal will do."""

from collections.abc import Awaitable, Callable

import numpy as np

from hil.drivers.arms import Floats
from hil.drivers.radio.board import ELEMENTS, FULL_GAIN_CODE, PhaserBoard
from hil.drivers.radio.sdr import Sdr

CLEAR_RATIO = 4.0  # Of powers: more than noise or a spur can make of it.
MEMORY_PROBES = 16
MEMORY_TOLERANCE = 0.1  # Of the strongest probe's amplitude.


async def _powers(sdr: Sdr) -> Floats:
    """In each receiver and in their sum, without DC."""
    streams = (await sdr.capture()).streams
    return np.asarray(np.vstack([streams, streams.sum(axis=0)]).var(axis=1) + 1e-12)


async def find_cables(board: PhaserBoard, sdr: Sdr) -> str:
    """`straight`, `swapped` or, with too weak a signal, `unknown`. One element at each end is on in turn."""
    powers = []
    for element in (0, ELEMENTS - 1):
        codes = np.where(np.arange(ELEMENTS) == element, FULL_GAIN_CODE, 0)
        await board.set_elements(np.zeros(ELEMENTS, np.int64), codes)
        powers.append(await _powers(sdr))
    # Each receiver is compared with itself, so their imbalance drops out.
    first_over_last = powers[0] / powers[1]
    if first_over_last[1] > CLEAR_RATIO * first_over_last[0]:
        return "straight"
    return "swapped" if first_over_last[0] > CLEAR_RATIO * first_over_last[1] else "unknown"


async def memory_matches(play: Callable[[int, bool], Awaitable[None]], sdr: Sdr, arms: int) -> bool:
    """Whether recalled beams read as written ones do, among beams that differ enough to tell."""

    async def amplitudes(probes: list[int], from_memory: bool) -> Floats:
        powers = []
        for arm in probes:
            await play(arm, from_memory)
            powers.append(await _powers(sdr))
        return np.sqrt(powers)

    probes = np.unique(np.linspace(0, arms - 1, MEMORY_PROBES).round().astype(int))
    written = await amplitudes(probes.tolist(), False)
    # Weak and strong by turns, so that a chip that is one beam behind cannot pass.
    ranked = written[:, -1].argsort()
    order = np.column_stack([ranked, ranked[::-1]]).ravel()[: len(ranked)]
    recalled = await amplitudes(probes[order].tolist(), True)
    strongest, weakest = written[:, -1].max(), written[:, -1].min()
    agree = np.abs(recalled - written[order]).max() <= MEMORY_TOLERANCE * strongest
    return bool(agree and strongest**2 > CLEAR_RATIO * weakest**2)
