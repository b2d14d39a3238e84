"""The three IIO devices of an AD936x, with their queued blocks, automatic gain and 12 bits."""

import bisect
import collections
import errno
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hil.drivers.arms import Complexes
from hil.sims.twins.radio.quirks import RadioQuirks
from hil.sims.twins.radio.sysfs import Scan, SysfsDevice, attributes, number, refusal

MUTED_DB = -89.75
GAIN_MODES = ("manual", "slow_attack", "fast_attack", "hybrid")
GAIN_TABLE_EDGES_HZ, GAIN_TABLES_DB = (1.3e9, 4e9), ((-1, 73), (-3, 71), (-10, 62))
TOP_RATES_HZ = {1: 61_440_000, 2: 30_720_000}  # By chains, which share the port to the FPGA.
INTERPOLATION = 8
MAX_QUEUED_SAMPLES = 1 << 23  # Stands for the memory that the kernel has for buffers.
DAC_RATE = "OUTPUT voltage0 sampling_frequency"
RX_LO, TX_LO = "OUTPUT altvoltage0", "OUTPUT altvoltage1"


class Emission(NamedTuple):
    """One period of a signal about `centre_hz`. A tone has a period of one sample."""

    centre_hz: float
    cycle: Complexes
    rate_hz: float = 1.0


class Phy(SysfsDevice):
    """The transceiver's LOs, gains, rates and filters."""

    def __init__(self, chains: int, quirks: RadioQuirks) -> None:
        self._chains, self._quirks = chains, quirks
        inputs = [f"INPUT voltage{chain}" for chain in range(chains)]
        outputs = [f"OUTPUT voltage{chain}" for chain in range(chains)]
        defaults = {
            **attributes(inputs, gain_control_mode="slow_attack", hardwaregain="71.000000 dB"),
            **attributes(inputs, quadrature_tracking_en=1),
            **attributes(outputs, hardwaregain="-10.000000 dB"),
            **attributes(inputs + outputs, sampling_frequency=30_720_000, rf_bandwidth=18_000_000),
            **attributes([RX_LO, TX_LO], frequency=2_400_000_000, powerdown=0),
            **attributes(["DEBUG"], initialize=0, loopback=0),
            "INPUT out voltage_filter_fir_en": "0",
            "filter_fir_config": "FIR Rx: 0,0 Tx: 0,0",
            "tx_path_rates": "BBPLL:983040000 DAC:122880000 T2:122880000 T1:61440000 TF:30720000 TXSAMP:30720000",
            "DEBUG adi,frequency-division-duplex-mode-enable": "1",
            "DEBUG adi,ensm-enable-txnrx-control-enable": "0",
        }
        super().__init__("ad9361-phy", defaults)
        self.channel_names = {"altvoltage0": "RX_LO", "altvoltage1": "TX_LO"}
        self.values[f"{RX_LO} powerdown"] = str(int(quirks.used))

    @property
    def receiving(self) -> bool:
        """With its receive LO powered down, it gives noise alone."""
        return not self.value(f"{RX_LO} powerdown")

    @property
    def rate_hz(self) -> float:
        """The nominal sample rate, of both directions."""
        return self.value("INPUT voltage0 sampling_frequency")

    def store(self, key: str, text: str) -> None:
        match key.split():
            case ["DEBUG", "initialize"]:
                self.restart()
            case ["INPUT", channel, "hardwaregain"]:
                band = bisect.bisect_left(GAIN_TABLE_EDGES_HZ, self.value(f"{RX_LO} frequency"))
                gain_db = round(number(text, *GAIN_TABLES_DB[band]))
                if self.values[f"INPUT {channel} gain_control_mode"] == "manual":
                    self.values[key] = f"{gain_db:.6f} dB"
            case ["OUTPUT", _, "hardwaregain"]:
                self.values[key] = f"{round(4 * number(text, MUTED_DB, 0)) / 4:.6f} dB"
            case [_, _, "gain_control_mode"] if text not in GAIN_MODES:
                raise refusal()
            case [_, _, "frequency"]:
                band_hz = (325e6, 3.8e9) if self._quirks.stock_range else (70e6, 6e9)
                self.values[key] = str(int(number(text, *band_hz)) // 2 * 2)
            case [_, _, "sampling_frequency"]:
                self.store_all("sampling_frequency", int(number(text, 520_833, TOP_RATES_HZ[self._chains])))
            case [_, _, "rf_bandwidth"]:
                self.values[key] = str(int(min(max(number(text, 0, 1e9), 200e3), 56e6)))
            case ["filter_fir_config"]:
                if not text.startswith(("RX", "TX", "#")):
                    raise refusal()
            case _:
                super().store(key, text)


class Adc(SysfsDevice):
    """The receive buffer. `sample(count)` gives (chains, count) with 1.0 at full scale."""

    def __init__(self, chains: int, quirks: RadioQuirks, sample: Callable[[int], Complexes]) -> None:
        self.scan = Scan("INPUT", 2 * chains, "le:S12/16>>0")
        self._quirks, self._sample = quirks, sample
        super().__init__("cf-ad9361-lpc", {})

    def restart(self) -> None:
        super().restart()
        self._blocks = 4

    def set_blocks(self, count: int) -> None:
        if self.is_open or not count:
            raise refusal(errno.EBUSY if self.is_open else errno.EINVAL)
        self._blocks = count

    def read_buffer(self) -> bytes:
        """All blocks fill when the buffer opens. One that has been read is filled again only at the next read."""
        if len(self._filled) < self._depth:
            self._filled.append(self._capture())
        return self._filled.popleft()

    def _start(self, samples: int, channels: list[int], cyclic: bool) -> None:
        if samples * self._blocks > MAX_QUEUED_SAMPLES:
            raise refusal(errno.ENOMEM)
        self._samples, self._channels = samples, channels
        self._depth = self._blocks + self._quirks.stale_blocks
        self._filled = collections.deque(self._capture() for _ in range(self._depth))

    def _capture(self) -> bytes:
        words = np.ascontiguousarray(self._sample(self._samples).T).view(np.float64)[:, self._channels]
        return bytes(np.clip(np.rint(words * 2048), -2048, 2047).astype("<i2").tobytes())


class Dac(SysfsDevice):
    """Plays its buffer while one is open, and falls back to its tone generators when it closes."""

    def __init__(self, chains: int, phy: Phy, quirks: RadioQuirks) -> None:
        self.scan = Scan("OUTPUT", 2 * chains, "le:S16/16>>0")
        self._chains, self._phy = chains, phy
        generators = [f"altvoltage{index}" for index in range(4 * chains)]
        prefixes = [f"OUTPUT {generator}" for generator in generators]
        defaults = attributes(prefixes, frequency=9_279_985, phase=0, scale="0.000000", raw=1)
        super().__init__("cf-ad9361-dds-core-lpc", defaults | {DAC_RATE: ""})
        self._interpolation = INTERPOLATION if quirks.used else 1
        names = [
            f"TX{chain + 1}_{part}_F{tone}" for chain in range(chains) for part in "IQ" for tone in (1, 2)
        ]
        self.channel_names = dict(zip(generators, names, strict=True))

    def restart(self) -> None:
        super().restart()
        self._interpolation = 1

    @property
    def silent(self) -> bool:
        """Whether it has no open buffer, and every tone generator is at scale 0."""
        return not self.is_open and not any(self.value(key) for key in self.values if key.endswith("scale"))

    def read(self, key: str) -> str:
        return str(int(self._phy.rate_hz) // self._interpolation) if key == DAC_RATE else super().read(key)

    def store(self, key: str, text: str) -> None:
        if key == DAC_RATE:
            factor = round(self._phy.rate_hz / number(text, 1, 1e9))
            if factor not in (1, INTERPOLATION):
                raise refusal()
            self._interpolation = factor
        elif key.endswith("scale"):
            self.values[key] = f"{number(text, 0, 1):.6f}"
        elif key.endswith("raw"):
            self.store_all("raw", int(number(text, 0, 1)))
        else:
            super().store(key, text)

    def set_blocks(self, count: int) -> None:
        """Any count is taken: a cyclic buffer needs only one block."""

    def write_buffer(self, data: bytes) -> None:
        if not data or len(data) % (2 * len(self._channels)):
            raise refusal()
        if self._cyclic:  # Otherwise it is over before any capture.
            given = np.frombuffer(data, "<i2").reshape(-1, len(self._channels))
            words = np.zeros((len(given), 2 * self._chains))
            words[:, self._channels] = given / 32768
            self._cycles: Complexes = words.view(np.complex128)

    def baseband(self, chain: int, rate_hz: float) -> list[Emission]:
        """What one chain plays, about the transmit LO."""
        if self.is_open:
            cycle = self._cycles[:, chain]
            return [Emission(0.0, cycle, rate_hz / self._interpolation)] if cycle.any() else []
        lines: dict[float, complex] = collections.defaultdict(complex)
        for index, axis in enumerate((1, 1, 1j, 1j), start=4 * chain):
            frequency_hz, phase_millideg, scale, on = (
                self.value(f"OUTPUT altvoltage{index} {name}")
                for name in ("frequency", "phase", "scale", "raw")
            )
            for sign in (1, -1) if scale and on else ():  # A sine is two lines.
                turn = np.exp(sign * 1j * np.radians(phase_millideg / 1000))
                lines[sign * frequency_hz] += sign * axis * scale * turn / 2j
        return [Emission(at_hz, np.array([line])) for at_hz, line in lines.items() if abs(line) > 1e-6]

    def _start(self, samples: int, channels: list[int], cyclic: bool) -> None:
        self._channels, self._cyclic, self._cycles = channels, cyclic, np.zeros((1, self._chains), complex)
