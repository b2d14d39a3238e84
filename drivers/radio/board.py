"""The Phaser's own board, behind its Raspberry Pi: two ADAR1000 beamformers, the LO and some pins.

Each element has a connection, and so has each chip. A new beam is then two waits, for the phases and for
the latches, and all of it is read back while the capture is on its way.
"""

import asyncio
from collections.abc import Iterable

from hil.drivers.arms import Floats, Integers
from hil.drivers.errors import DeviceFault
from hil.drivers.radio.connection import Attribute
from hil.drivers.radio.link import IioLink, Write, together
from hil.drivers.radio.muting import CHIPS, mute_board, pin

ELEMENTS = 8
FULL_GAIN_CODE = 127
PHASE_STEPS = 128
PHASE_STEP_DEG = 360 / PHASE_STEPS
MEMORY_SLOTS = 121
LO_DIVIDER = 4
LO_SETTLE_S = 0.06
PLL = "adf4159"
CHIP_INPUTS = (2, 3, 0, 1)  # Of its four elements, in their order along the array.
CHIP_MODES = {
    "sequencer_enable": 0,
    "bias_mem_enable": 0,
    "pol": 0,
    "sw_drv_en_pol": 0,
    "tr_source": 0,
    "tr_spi": 0,
    "sw_drv_en_tr": 1,
    "sw_drv_tr_state": 1,
    "tx_en": 0,
    "rx_en": 1,
    "rx_vga_enable": 1,
    "rx_vm_enable": 1,
    "rx_lna_enable": 1,
    "bias_current_rx_lna": 8,
    "bias_current_rx": 22,
    "lna_bias_out_enable": 0,
}
ENABLE_ALL_INPUTS = "0x2e 0x7f"
# The kernel trims the chip's regulators only when it probes it, and closing resets the chip.
LDO_TRIM = ("0x401 0x02", "0x400 0x55")
IDLE_PINS = ("DIV_MR", "DIV_S0", "DIV_S1", "DIV_S2", "RX_LOAD", "TR", "TX_SW")
MEMORY_SWITCHES = ("beam_mem_enable", "common_mem_enable")
SLOT = "static_rx_beam_pos_load"


def _element(index: int, name: str) -> Attribute:
    return Attribute(CHIPS[index // 4], name, f"voltage{CHIP_INPUTS[index % 4]}")


def _element_lane(index: int) -> int:
    return len(CHIPS) + index  # The chips' own lanes come first.


def _phase_text(phase_deg: float) -> str:
    """The nearest step, wrapped and to six decimals: the kernel mishandles negatives, 360 and short fractions."""
    return f"{round(phase_deg / PHASE_STEP_DEG) % PHASE_STEPS * PHASE_STEP_DEG:.6f}"


def _pll(name: str) -> Attribute:
    return Attribute(PLL, name, "altvoltage0", output=True)


class PhaserBoard:
    """Sets the beamformers and the LO over one link to the Pi."""

    def __init__(self, link: IioLink) -> None:
        self._link = link
        self._pins: dict[str, Attribute] = {}
        self._unchecked: dict[int, Attribute] = {}  # Written since the last check, by lane.
        self._uses_memory = False
        self._latched = False

    @property
    def has_memory(self) -> bool:
        """Whether the Pi's kernel offers the chips' beam memory."""
        needed = [Attribute(chip, name) for chip in CHIPS for name in (SLOT, *MEMORY_SWITCHES)]
        return all(map(self._link.has, [*needed, _element(0, "beam_pos_save")]))

    async def mute(self) -> None:
        """Reconnect, and take the LO from the transmit mixer."""
        self._pins = await mute_board(self._link)

    async def set_up(self, lo_hz: float) -> None:
        """On a link that has just been muted."""
        link = self._link
        link.require([PLL, *CHIPS], "load the rpi-cn0566 overlay")
        self._unchecked.clear()
        self._latched = False
        await link.widen(_element_lane(ELEMENTS), enough=1)
        await link.set(pin(self._pins, label, 0) for label in IDLE_PINS)
        await together(self._set_up_chip(0), self._set_up_chip(1))
        await self._use_memory(False)
        await self.tune(lo_hz)

    async def tune(self, lo_hz: float) -> None:
        """Set the board's LO, and wait for it to lock if it has moved."""
        link = self._link
        writes = [
            pin(self._pins, "VCTRL_1", 1),
            Write(_pll("ramp_mode"), "disabled"),
            Write(_pll("frequency"), str(round(lo_hz / LO_DIVIDER)), 10),
            Write(_pll("powerdown"), "0"),  # Last, because it makes the chip take the rest.
        ]
        was_there = [link.holds(one) or one.agrees_with(await link.read(one.attribute)) for one in writes]
        await link.set(writes)
        if not all(was_there):
            await asyncio.sleep(LO_SETTLE_S)

    async def feed_transmit_mixer(self) -> None:
        """Give the LO to the transmit mixer, which undoes `mute`."""
        await self._link.set([pin(self._pins, "VCTRL_2", 1)])

    async def set_elements(self, phases_deg: Floats, gain_codes: Integers) -> None:
        """Writes only what has changed. A gain code of 0 also engages the element's attenuator."""
        if self._uses_memory:
            await self._use_memory(False)
        gains, phases = [], []
        for index, (phase_deg, code) in enumerate(zip(phases_deg.tolist(), gain_codes.tolist(), strict=True)):
            gains += [(index // 4, Write(_element(index, "hardwaregain"), str(code), alias=-code / 1000))]
            gains += [(index // 4, Write(_element(index, "attenuation"), "1" if code else "0"))]
            phase = Write(_element(index, "phase"), _phase_text(phase_deg), PHASE_STEP_DEG / 2)
            phases += [(_element_lane(index), phase)]
        # Gains are read from the chip itself, whose driver cannot take two such reads at once.
        if gains := [(chip, write) for chip, write in gains if not self._link.holds(write)]:
            self._latched = False
            await together(*(self._link.set([w for at, w in gains if at == chip], chip) for chip in (0, 1)))
        staged = await self._stage(phases)
        self._unchecked |= staged
        await self._latch()

    async def store(self, beams_deg: Floats, gain_codes: Integers) -> None:
        """Put (K, 8) phases in the first K slots of the beam memory."""

        async def store_element(index: int) -> None:
            code = int(gain_codes[index])
            for slot, phase_deg in enumerate(beams_deg[:, index].tolist()):
                text = f"{slot}, {int(code > 0)}, {code}, {_phase_text(phase_deg)}"
                await self._link.write(Write(_element(index, "beam_pos_save"), text, None), index // 4)

        for index in range(4):
            await together(store_element(index), store_element(index + 4))

    async def recall(self, slot: int) -> None:
        """Latch the beam that `store` put in this slot."""
        if not self._uses_memory:
            await self._use_memory(True)
        # On the lane of each chip's first element, which is idle now.
        slots = await self._stage(
            (_element_lane(4 * number), Write(Attribute(chip, SLOT), str(slot)))
            for number, chip in enumerate(CHIPS)
        )
        # A slot too is read from the chip itself, so it cannot wait for `check`. A latch only writes.
        await together(self._latch(), *(self._link.check(written, lane) for lane, written in slots.items()))

    async def check(self) -> None:
        """One wait. Reads back the last change, and a register of each chip that a restart would clear."""
        unchecked, self._unchecked = self._unchecked, {}
        checks = [self._link.check(written, lane) for lane, written in unchecked.items()]
        checks += [self._link.check(_element(4 * chip, "attenuation"), chip, "reset") for chip in (0, 1)]
        await together(*checks)

    async def temperature_c(self) -> float | None:
        """From the board's AD7291, if the Pi offers it."""
        raw, scale = (Attribute("ad7291", name, "temp0") for name in ("mean_raw", "scale"))
        if not (self._link.has(raw) and self._link.has(scale)):
            return None
        try:
            return float(await self._link.read(raw)) * float(await self._link.read(scale)) / 1000
        except ValueError:
            raise DeviceFault("corrupted", f"{self._link.uri} gave a temperature that is no number") from None

    async def _set_up_chip(self, number: int) -> None:
        writes = [Write(Attribute(CHIPS[number], name), str(value)) for name, value in CHIP_MODES.items()]
        writes += [Write(_element(4 * number + index, "powerdown"), "0") for index in range(4)]
        if self._link.has(register := Attribute(CHIPS[number], "direct_reg_access", debug=True)):
            writes = [Write(register, text, None) for text in LDO_TRIM] + writes
            writes += [Write(register, ENABLE_ALL_INPUTS, None)]  # As ADI's code does, on top of the above.
        for write in writes:
            await self._link.write(write, number)

    async def _use_memory(self, on: bool) -> None:
        switches = [Attribute(chip, name) for chip in CHIPS for name in MEMORY_SWITCHES]
        self._latched = False
        for switch in filter(self._link.has, switches):
            await self._link.write(Write(switch, str(int(on))))
        self._uses_memory = on

    async def _stage(self, writes: Iterable[tuple[int, Write]]) -> dict[int, Attribute]:
        """Returns those that changed, by lane."""
        link = self._link
        if changes := {lane: write for lane, write in writes if not link.holds(write)}:
            self._latched = False
            await together(*(link.write(write, lane) for lane, write in changes.items()))
        return {lane: write.attribute for lane, write in changes.items()}

    async def _latch(self) -> None:
        if not self._latched:
            latches = (Write(Attribute(chip, "rx_load_spi"), "1", None) for chip in CHIPS)
            await together(*(self._link.write(latch, lane) for lane, latch in enumerate(latches)))
            self._latched = True
