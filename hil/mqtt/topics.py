"""The names of the MQTT topics under `hil/<bench name>/`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Topics:
    """The topics of one bench. Give `+` as a name to make a filter for every bench or run."""

    bench_name: str

    def bench(self, leaf: str) -> str:
        """The latest run's retained `status`, or the `command` topic that its controller listens on."""
        return f"hil/{self.bench_name}/{leaf}"

    def ue(self, ue_id: str, leaf: str) -> str:
        """One UE's topic, where `leaf` is report, ping or pong."""
        return f"hil/{self.bench_name}/ue/{ue_id}/{leaf}"

    def run(self, run_id: str, leaf: str) -> str:
        """One run's topic: arrays of `steps` or `events`, or its retained `manifest`, `arms` or `belief`."""
        return f"hil/{self.bench_name}/runs/{run_id}/{leaf}"
