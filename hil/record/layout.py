"""Where things lie in a run's folder."""

from dataclasses import dataclass
from pathlib import Path


@dataclass
class RunLayout:
    folder: Path

    @property
    def manifest_file(self) -> Path:
        return self.folder / "manifest.json"

    @property
    def events_file(self) -> Path:
        return self.folder / "events.jsonl"

    @property
    def summary_file(self) -> Path:
        return self.folder / "summary.json"

    @property
    def lock_file(self) -> Path:
        return self.folder / ".lock"

    @property
    def spare_file(self) -> Path:
        """Holds room for the closing manifest, so that a run can say why it ended on a full disk."""
        return self.folder / ".manifest.spare"

    def steps_file(self, index: int, keep: str = "steps") -> Path:
        """Trial `index`, counted over all conditions. With `keep: curves` it goes when the trial ends."""
        return self.folder / keep / f"{index:06d}.jsonl"

    def curves_file(self, index: int) -> Path:
        return self.folder / "curves" / f"{index:06d}.json"

    def space_file(self, condition: int) -> Path:
        """What the arms mean, for a condition whose arms differ from those of the one before."""
        return self.folder / "arms" / f"{condition:03d}.json"
