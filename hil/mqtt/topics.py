"""The names of the MQTT topics under `hil/<bench name>/`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Topics:
    """The topics of one bench. Give `+` as a name to make a filter for every bench or run."""

    bench_name: str

    @property
    def status(self) -> str:
        """The latest run's state and health. Retained."""
        return f"hil/{self.bench_name}/status"

    @property
    def command(self) -> str:
        """Pause, resume, stop and mark, sent to the controller."""
        return f"hil/{self.bench_name}/command"

    def ue(self, ue_id: str, leaf: str) -> str:
        """One UE's topic, where `leaf` is report, ping or pong."""
        return f"hil/{self.bench_name}/ue/{ue_id}/{leaf}"

    def run(self, run_id: str, leaf: str) -> str:
        """One run's topic: arrays of `steps` or `events`, or its retained `manifest`, `arms` or `belief`."""
        return f"hil/{self.bench_name}/runs/{run_id}/{leaf}"
