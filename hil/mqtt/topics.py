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

    def manifest(self, run_id: str) -> str:
        """The run's manifest.json. Retained."""
        return f"hil/{self.bench_name}/runs/{run_id}/manifest"

    def steps(self, run_id: str) -> str:
        """Arrays of steps, as on disk."""
        return f"hil/{self.bench_name}/runs/{run_id}/steps"

    def events(self, run_id: str) -> str:
        """Arrays of lines from events.jsonl."""
        return f"hil/{self.bench_name}/runs/{run_id}/events"

    def arms(self, run_id: str) -> str:
        """What the present condition's arms mean. Retained."""
        return f"hil/{self.bench_name}/runs/{run_id}/arms"

    def belief(self, run_id: str) -> str:
        """Each policy's posterior over the arms. Retained."""
        return f"hil/{self.bench_name}/runs/{run_id}/belief"
