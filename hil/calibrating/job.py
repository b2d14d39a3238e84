"""`hil calibrate`, from the bench file to the calibration file."""

import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from hil.bench.bench import Bench
from hil.bench.building import build_bench
from hil.bench.calibration import AppliedCalibration, read_calibration, takers
from hil.calibrating.measuring import Measuring, Options
from hil.calibration.adi import import_adi
from hil.calibration.file import FORMAT_VERSION, Calibration
from hil.calibration.procedure import ProgressCallback
from hil.config.bench_file import BenchSource, read_bench_file
from hil.config.node import ConfigNode
from hil.errors import BadInput, DeviceFailed
from hil.record.writer import make_folder, write_json
from hil.stop import Stop, run_to_end

_log = logging.getLogger("hil")
_NOT_OURS = (".yaml", ".yml", ".pkl", ".png", ".py")


def load_uncalibrated(source: BenchSource) -> Bench:
    """The bench without its calibration file, which may be missing or stale."""
    node = read_bench_file(source)
    rest = {key: value for key, value in node.value.items() if str(key).lower() != "calibration"}
    return build_bench(replace(node, value=rest))


def plot_file(out: Path) -> Path:
    return out.with_name(f"{out.name}.png" if out.suffix.lower() != ".json" else f"{out.stem}.png")


def calibrate(
    bench: BenchSource,
    out: str | os.PathLike[str],
    *,
    plot: bool = True,
    show: ProgressCallback | None = None,
    **options: Any,
) -> Calibration:
    """Measure a bench, write `out` and a plot beside it, and return what was written.

    `options` are the command's: `source_azimuth_deg`, `level_dbm`, `only`, `tile`, `direct_path` and
    `import_adi`. `show` hears each stage and its captures so far. If it fails, `out` stays as it was.
    """
    out, asked = Path(os.path.expanduser(out)), ConfigNode(options, "").read(Options)
    if out.is_dir() or out.suffix.lower() in _NOT_OURS:
        raise BadInput(f"{out}: --out names the JSON file to write, such as cal.json")
    if isinstance(bench, str | os.PathLike) and Path(os.path.expanduser(bench)).resolve() == out.resolve():
        raise BadInput(f"{out} is the bench file; --out names the file to write, such as cal.json")
    rig = load_uncalibrated(bench)
    measuring = Measuring(rig, asked, show)
    content = _starting_point(measuring, out)
    make_folder(out.parent)
    if not os.access(out.parent, os.W_OK):
        raise BadInput(f"cannot write in {out.parent}: permission denied")

    stop = Stop()
    with stop.on_signals():
        if measuring.kinds:
            run_to_end(stop.guard(measuring.run(content)))
        if not stop.requested:
            result = Calibration.model_validate(content)
            write_json(out, result.model_dump(mode="json", exclude_none=True))
    stop.raise_if_signalled()
    if plot and {"array", "surface"} & set(measuring.kinds):
        from hil.calibrating.plot import write_plot

        try:
            write_plot(plot_file(out), result, measuring)
        except DeviceFailed as error:  # The calibration itself is written, and is good.
            _log.warning("%s", error)
    return result


def _starting_point(measuring: Measuring, out: Path) -> dict[str, Any]:
    """The fields that are not measured now: those imported, or those that `only` keeps of the old file."""
    bench, options = measuring.bench, measuring.options
    content: dict[str, Any] = {"format_version": FORMAT_VERSION}
    if options.only and out.exists():
        old = read_calibration(out)
        content = dict(old.content)
        replaced = {*measuring.kinds, *(["array"] if options.import_adi else [])}
        if "array" in replaced:
            content |= {"phase_deg": None, "gain": None}
            if content["power"] and "power" not in replaced and measuring.array_measures:
                _log.warning("the old absolute power held for the old array calibration only, and is dropped")
                replaced.add("power")
        content |= dict.fromkeys(replaced)
        if any(content[key] for key in ("gain", "surface", "power")):
            # What is kept must fit this bench too. It is tried on a copy, so that the measuring starts clean.
            copy = load_uncalibrated(bench.resolved)
            kept = replace(old, content=Calibration.model_validate(content))
            applied = AppliedCalibration(kept, copy.devices, copy.resolved["devices"], measuring.meter_name)
            bench.check_identities = applied.check_identities
        else:
            content["frequency_hz"] = None
    if options.import_adi:
        if not (names := takers("array", bench.devices, measuring.meter_name)):
            raise BadInput("--import-adi: the bench has no Phaser")
        with ConfigNode(None, "--import-adi").locate_errors():
            imported = import_adi(options.import_adi)
        content |= {key: getattr(imported, key) for key in ("frequency_hz", "phase_deg", "gain")}
        content["array"] = measuring.stamped(imported.parts()["array"], measuring.one_of(names, "array"), {})
    return content
