"""`hil calibrate`, from the bench file to the calibration file."""

import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from hil.bench.bench import Bench
from hil.bench.building import build_bench
from hil.bench.calibration import BenchCalibration, read_calibration
from hil.calibrating.measuring import CalibrationOptions, Calibrator
from hil.calibration.adi import import_adi
from hil.calibration.file import FORMAT_VERSION, Calibration
from hil.calibration.procedure import ProgressCallback
from hil.config.bench_file import BenchSource, read_bench_file
from hil.config.node import ConfigNode
from hil.config.yaml_file import MAX_BYTES
from hil.errors import BadInput, DeviceFailed
from hil.record.writer import make_folder, replace_file, to_json
from hil.stop import Stop, run_to_end

_log = logging.getLogger("hil")
_NOT_OURS = (".yaml", ".yml", ".pkl", ".png", ".py")


def load_uncalibrated(source: BenchSource) -> Bench:
    """The bench without its calibration file, which may be missing or stale."""
    node = read_bench_file(source)
    rest = {key: value for key, value in node.value.items() if str(key).lower() != "calibration"}
    return build_bench(replace(node, value=rest))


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
    `import_adi`. `show` is given each stage and its captures so far. If it fails, `out` stays as it was.
    """
    out, asked = Path(os.path.expanduser(out)), ConfigNode(options, "").read(CalibrationOptions)
    if out.is_dir() or out.suffix.lower() in _NOT_OURS:
        raise BadInput(f"{out}: --out names the JSON file to write, such as cal.json")
    if isinstance(bench, str | os.PathLike) and Path(os.path.expanduser(bench)).resolve() == out.resolve():
        raise BadInput(f"{out} is the bench file; --out names the file to write, such as cal.json")
    calibrator = Calibrator(load_uncalibrated(bench), asked, show)
    content = _starting_point(calibrator, out)
    make_folder(out.parent)
    if not os.access(out.parent, os.W_OK):
        raise BadInput(f"cannot write in {out.parent}: permission denied")

    stop = Stop()
    with stop.on_signals():
        if calibrator.kinds:
            run_to_end(stop.guard(calibrator.run(content)))
        if not stop.requested:
            result = Calibration.model_validate(content)
            text = to_json(result.model_dump(mode="json", exclude_none=True), True)
            if len(text) > MAX_BYTES:
                raise DeviceFailed(
                    f"the result is over the {MAX_BYTES // 1024} KiB that a run reads, and is not written"
                )
            replace_file(out, text)
    stop.raise_if_signalled()
    drawn = {kind: names[0] for kind, names in calibrator.kinds.items() if kind in ("array", "surface")}
    if plot and drawn:
        from hil.calibrating.plot import write_plot

        picture = out.with_name(f"{out.stem if out.suffix.lower() == '.json' else out.name}.png")
        try:
            write_plot(picture, result, drawn, calibrator.bench.devices)
        except DeviceFailed as error:  # The calibration itself is written, and is good.
            _log.warning("%s", error)
    return result


def _starting_point(calibrator: Calibrator, out: Path) -> dict[str, Any]:
    """The fields that are not measured now: those imported, or those that `only` keeps of the old file."""
    bench, options = calibrator.bench, calibrator.options
    content: dict[str, Any] = {"format_version": FORMAT_VERSION}
    if options.only and out.exists():
        old = read_calibration(out)
        content = dict(old.content)
        replaced = dict(calibrator.kinds)
        if options.import_adi:
            replaced["array"] = [calibrator.device_for("array")]
        if "array" in replaced:
            content |= {"phase_deg": None, "gain": None}
        corrected = [*replaced.get("array", ()), *replaced.get("drivers", ())]
        if content["power"] and "power" not in replaced and bench.meter_name in corrected:
            _log.warning("the old absolute power held for the meter's old calibration only, and is dropped")
            content["power"] = None
        content |= dict.fromkeys(replaced)
        if not (keeps_any := any(content[key] for key in ("gain", "surface", "power"))):
            content["frequency_hz"] = None
        if keeps_any or content["drivers"]:  # What is kept must fit this bench too.
            file = replace(old, content=Calibration.model_validate(content))
            kept = BenchCalibration(file, bench.devices, bench.resolved["devices"], bench.meter_name)
            kept.apply_driver_parts()
            bench.check_identities = kept.check_identities
    if options.import_adi:
        name = calibrator.device_for("array")
        with ConfigNode(None, "--import-adi").locate_errors():
            imported = import_adi(options.import_adi, bench.devices[name])
        content |= {key: getattr(imported, key) for key in ("frequency_hz", "phase_deg", "gain")}
        content["array"] = calibrator.stamped(imported.parts()["array",], name, {})
    return content
