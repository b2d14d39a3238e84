"""Topic names."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Topics:
    """The topics of one bench. Give `+` as a name to make a filter for every bench or run."""

    bench_name: str

    @property
    def status(self) -> str:
        return f"hil/{self.bench_name}/status"

    @property
    def command(self) -> str:
        return f"hil/{self.bench_name}/command"

    def ue(self, ue_id: str, leaf: str) -> str:
        """`leaf` is report, ping or pong."""
        return f"hil/{self.bench_name}/ue/{ue_id}/{leaf}"

    def manifest(self, run_id: str) -> str:
        return self._of_run(run_id, "manifest")

    def steps(self, run_id: str) -> str:
        return self._of_run(run_id, "steps")

    def events(self, run_id: str) -> str:
        return self._of_run(run_id, "events")

    def arms(self, run_id: str) -> str:
        return self._of_run(run_id, "arms")

    def belief(self, run_id: str) -> str:
        return self._of_run(run_id, "belief")

    def _of_run(self, run_id: str, leaf: str) -> str:
        return f"hil/{self.bench_name}/runs/{run_id}/{leaf}"
