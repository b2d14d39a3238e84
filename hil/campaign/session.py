"""A run's folder while this process owns it: the lock, the manifest's state, and the MQTT link."""

import contextlib
import threading
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import orjson

from hil.bench.bench import Bench
from hil.bench.units import unit_changes
from hil.campaign.addresses import adopt_addresses
from hil.campaign.manifest import changed, new_manifest, utc_now, versions
from hil.campaign.plan import Plan, Trial
from hil.config.node import ConfigNode
from hil.drivers.identity import serial_of
from hil.engine.run_control import RunControl
from hil.engine.step_recorder import Progress
from hil.errors import BadInput, DeviceFailed
from hil.mqtt.publisher_handle import PublisherHandle, PublishReport
from hil.mqtt.topics import Topics
from hil.record.folder import owning, refuse_to_overwrite
from hil.record.layout import RunLayout
from hil.record.run import LineCounter, Run
from hil.record.writer import (
    drop_torn_line,
    make_folder,
    replace_file,
    reserve,
    to_json,
    write_event,
    write_json,
    writing,
)
from hil.stop import Stop, run_to_end

if TYPE_CHECKING:
    from hil.mqtt.ue_subscriber import UeSubscriber

_CLOSING_BYTES = 4096  # Room for the reason that a run ends with.


def _link(plan: Plan, run_id: str, folder: Path, obey: Callable[[str, str], None]) -> PublisherHandle | None:
    if not plan.design.mqtt:
        return None
    with ConfigNode({}, "mqtt").locate_errors():
        name = plan.conditions[0].bench.file.name
        return PublisherHandle(plan.design.mqtt, name, run_id, folder, obey if plan.design.commands else None)


def _health(bench: Bench) -> dict[str, Any]:
    devices = dict(bench.health)
    if not bench.remote:
        return {"devices": devices}
    ues = bench.remote.health()
    name = next(name for name, device in bench.devices.items() if device is bench.remote)
    devices[name] = next((ue["state"] for ue in ues.values() if ue["state"] != "ok"), "ok")
    return {"devices": devices, "ues": ues}


def _uplink(
    plan: Plan, link: PublisherHandle | None, run_id: str, layout: RunLayout
) -> "UeSubscriber | None":
    """Joins the benches' UEs, if there are any, to the run's broker."""
    remotes = [condition.bench.remote for condition in plan.conditions if condition.bench.remote]
    if not (remotes and link and plan.design.mqtt):
        return None
    from hil.mqtt.ue_subscriber import UeSubscriber

    topics = Topics(plan.conditions[0].bench.file.name)
    uplink = UeSubscriber(
        link.settings, topics, run_id, layout.events_file, persistent=bool(plan.design.mqtt.url)
    )
    for remote in remotes:
        remote.post = uplink
    return uplink


class RunSession:
    """Nothing is written until the first bench has connected, so a wrong cable costs no folder."""

    def __init__(self, plan: Plan, layout: RunLayout, run_id: str, resumed: Run | None = None) -> None:
        self.plan, self.layout = plan, layout
        self.manifest = resumed.manifest if resumed else new_manifest(run_id, plan)
        self.progress = Progress()
        self.link = _link(plan, run_id, layout.folder, self._obey)
        self.run_control = RunControl(self.publish_status, self.link.set_belief if self.link else None)
        self.stop = Stop()
        self.manifest["broker"] = self.link and self.link.url
        self.is_open = False
        self._uplink = _uplink(plan, self.link, run_id, layout)
        self._resumed = resumed
        self._bench = plan.conditions[0].bench
        self._held = contextlib.ExitStack()
        self._finished_before: list[Trial] = []
        self._finished_count = 0
        self._publishing = threading.Lock()  # Or one thread's older status could replace another's.

    def unfinished_trials(self) -> list[Trial]:
        """Also counts the steps that are on record."""
        unfinished: list[Trial] = []
        for trial in self.plan.trials():
            steps = self._recorded_steps(trial) if self._resumed else 0
            self.progress.steps += steps
            reduced = self.plan.design.keep == "steps" or self.layout.curves_file(trial.index).exists()
            (self._finished_before if steps >= self.plan.steps_per_trial and reduced else unfinished).append(
                trial
            )
        return unfinished

    @property
    def all_finished(self) -> bool:
        return self._finished_count == self.plan.design.trials * len(self.plan.conditions)

    def identify(self, condition: int) -> None:
        """Note which devices answered for a condition, and refuse any that the run did not begin with."""
        bench, conditions = self.plan.conditions[condition].bench, self.manifest["conditions"]
        stored, identities = conditions[condition], orjson.loads(to_json(bench.identities))
        if not bench.simulated:
            if changes := unit_changes(self.manifest, stored | {"devices": identities}):
                raise BadInput(
                    f"{self.layout.folder}: {'; '.join(changes)}. Connect the unit that the run began with "
                    "(if it has a new address, resume with --bench FILE), or start a new run"
                )
            # An older release's record may lack a serial that the driver now reads.
            known = {n: each for n, each in (stored.get("devices") or {}).items() if serial_of(each)}
            stored["devices"] = identities | known
        elif stored.get("devices") is None:
            stored["devices"] = identities
        elif self._resumed and stored["devices"] != identities:
            raise changed(self._resumed, "the trace or the simulated bench")

    def connected(self, condition: int) -> None:
        """Turn to a condition whose bench has connected. The first opens the run's folder."""
        self._bench = bench = self.plan.conditions[condition].bench
        if self.link:
            self.link.set_arms(bench.arms.describe())
        if not bench.simulated:
            self.identify(condition)
        if not self.is_open:
            self.open()
        if not bench.simulated:
            self._write_manifest()
            write_event(self.layout.events_file, "connected", condition=condition, devices=bench.identities)

    def hearing(self, bench: Bench) -> contextlib.AbstractAsyncContextManager[None]:
        """Inside, the reports of the bench's UEs arrive and are recorded."""
        return (
            self._uplink.serving(bench.remote) if self._uplink and bench.remote else contextlib.nullcontext()
        )

    def finished(self, trial: Trial) -> None:
        self._finished_count += 1
        if self.link:
            self.link.finished(self.layout.steps_file(trial.index).name)

    def publish_status(self) -> None:
        """Also asks the loop for the policies' beliefs, which only its own thread may read."""
        if not self.link:
            return
        with self._publishing:
            state = "paused" if self.run_control.paused else self.manifest["state"]
            health = {**_health(self._bench), "planned_steps": self.plan.steps}
            self.link.set_status({"state": state, **asdict(self.progress), **health})
        self.run_control.wants_belief = True

    def close(self, state: str, reason: str | None) -> PublishReport | None:
        with self._held:
            if not self.is_open:
                if self.link:
                    self.link.close()
                return None
            self.manifest |= {"state": state, "ended": utc_now(), "reason": reason}
            try:
                content = to_json(self.manifest, indent=True)
                replace_file(self.layout.manifest_file, content, draft=self.layout.spare_file)
                if state != "done":
                    write_event(self.layout.events_file, state, reason=reason, steps=self.progress.steps)
            except DeviceFailed:
                if state != "failed":  # Otherwise the disk is what failed, and that is being reported.
                    raise
            finally:
                self.publish_status()
                report = self.link.close() if self.link else None
            if self._uplink and state == "done":
                run_to_end(self._uplink.leave())
            return report

    def open(self) -> None:
        if self._resumed:
            self._mark_gap()
        else:
            self._create()
        self.is_open = True
        if self.link:
            self.link.start()
        for trial in self._finished_before:
            self.finished(trial)
        self.publish_status()

    def _obey(self, command: str, note: str) -> None:
        if command == "stop":
            self.stop.request()
        elif command == "mark":
            with contextlib.suppress(DeviceFailed):  # The loop meets the same full disk, and reports it.
                write_event(self.layout.events_file, "mark", note=note, steps=self.progress.steps)
        else:
            self.run_control.wants_pause = command == "pause"

    def _create(self) -> None:
        layout = self.layout
        make_folder(layout.folder)
        self._held.enter_context(owning(layout))
        refuse_to_overwrite(layout.folder)
        self._write_manifest()
        self._lay_out()

    def _write_manifest(self) -> None:
        content = to_json(self.manifest, indent=True)
        reserve(self.layout.spare_file, len(content) + _CLOSING_BYTES)
        replace_file(self.layout.manifest_file, content)

    def _lay_out(self) -> None:
        layout, before = self.layout, None
        with writing(layout.folder):
            for name in ("steps", "arms", self.plan.design.keep):
                (layout.folder / name).mkdir(exist_ok=True)
            layout.events_file.touch()
        for index, condition in enumerate(self.plan.conditions):
            if (arms := condition.bench.arms.describe()) != before:
                write_json(layout.space_file(index), before := arms, indent=False)

    def _mark_gap(self) -> None:
        self._lay_out()  # The run may have been killed before it had.
        drop_torn_line(self.layout.events_file)
        written: list[Path] = [self.layout.manifest_file, *self.layout.folder.glob("*/*.jsonl")]
        gap: dict[str, Any] = {
            "gap_s": round(time.time() - max(file.stat().st_mtime for file in written), 3),
            "steps": self.progress.steps,
            "after": "crash" if self.manifest["state"] == "running" else self.manifest["state"],
        }
        if moves := adopt_addresses(self.manifest, self.plan):
            gap["addresses"] = moves
        write_event(self.layout.events_file, "resume", **gap, versions=versions())
        self.manifest |= {"state": "running", "ended": None, "reason": None}
        self._write_manifest()

    def _recorded_steps(self, trial: Trial) -> int:
        if self.layout.curves_file(trial.index).exists():
            return self.plan.steps_per_trial
        return LineCounter(self.layout.steps_file(trial.index, self.plan.design.keep)).count()
