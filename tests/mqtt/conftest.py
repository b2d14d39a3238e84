import json

import pytest

from hil.config.mqtt import MqttSettings
from hil.mqtt.publisher_handle import PublisherHandle


class Run:
    """A run's folder, written as the record writes it."""

    def __init__(self, folder):
        self.folder = folder
        self.steps = []
        self.links = []
        (folder / "steps").mkdir(parents=True)
        self.write_manifest("running")

    def write_manifest(self, state):
        draft = self.folder / "draft"
        draft.write_text(json.dumps({"run_id": "r1", "state": state}))
        draft.replace(self.folder / "manifest.json")

    def write(self, count, trial=0, **more):
        first = len(self.steps)
        steps = [{"trial": trial, "policy": "ü", "tti": first + n, **more} for n in range(count)]
        with (self.folder / "steps" / f"{trial:04}.jsonl").open("a") as file:
            file.writelines(json.dumps(step) + "\n" for step in steps)
        self.steps += steps

    def link(self, **settings):
        # Ample patience, so that a loaded machine is not taken for a stalled broker.
        self.links.append(
            PublisherHandle(MqttSettings(**{"drain_s": 20} | settings), "lab", "r1", self.folder)
        )
        self.links[-1].start()
        return self.links[-1]

    def end(self):
        self.write_manifest("done")
        self.links[-1].set_status({"state": "done"})
        return self.links[-1].close()


@pytest.fixture
def run(tmp_path):
    run = Run(tmp_path / "run")
    yield run
    for link in run.links:
        link.close()
