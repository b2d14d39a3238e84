import json
import tempfile
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from hil.mqtt import backlog as backlog_module
from hil.mqtt.backlog import Backlog


def drain(tail, limit_bytes=1000):
    lines = []
    while batch := tail.read(limit_bytes):
        lines += json.loads(batch.payload)
        tail.acknowledge(batch)
    return lines


@given(
    texts=st.lists(st.text(), max_size=20),
    writes=st.lists(st.tuples(st.integers(0, 2), st.integers(1, 90), st.booleans()), max_size=20),
    limit_bytes=st.integers(1, 200),
)
def test_each_line_is_read_once_however_writes_are_torn_or_resumed(texts, writes, limit_bytes):
    expected = [[[file, text] for text in texts] for file in range(3)]
    unwritten = ["".join(json.dumps(line, ensure_ascii=False) + "\n" for line in file) for file in expected]
    unwritten = [text.encode() for text in unwritten]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        backlog, received = Backlog(folder), []
        (folder / "steps").mkdir()
        for file, size, resume in [*writes, *[(file, 10**6, False) for file in range(3)]]:
            with (folder / "steps" / f"{file}.jsonl").open("ab") as out:
                out.write(unwritten[file][:size])
            unwritten[file] = unwritten[file][size:]
            received += drain(backlog.steps, limit_bytes)
            if resume:
                backlog.save()
                backlog = Backlog(folder)
        assert backlog.steps.count() == (len(received), 3 * len(texts) - len(received))
        received += drain(backlog.steps, limit_bytes)
    assert [[line for line in received if line[0] == file] for file in range(3)] == expected


def test_finished_files_are_left_alone_until_the_end(run):
    tail = Backlog(run.folder).steps
    run.write(2)
    tail.finish("0000.jsonl")
    assert len(drain(tail)) == 2
    run.write(1)
    assert drain(tail) == []
    tail.rescan()
    assert drain(tail) == run.steps[2:]


def test_a_resting_file_that_grows_is_found(run, monkeypatch):
    monkeypatch.setattr(backlog_module, "IDLE_S", -1)
    monkeypatch.setattr(backlog_module, "RESCAN_S", 0)
    tail = Backlog(run.folder).steps
    for _ in range(3):
        run.write(1)
        assert drain(tail) == run.steps[-1:]


def test_rewinding_goes_back_only_so_far(run, monkeypatch):
    tail = Backlog(run.folder).steps
    monkeypatch.setattr(backlog_module, "REPEAT_S", 0)
    for _ in range(3):
        run.write(2)
        drain(tail)
    tail.rewind()
    assert tail.count() == (4, 2)
    assert drain(tail) == run.steps[4:]


def test_offsets_spoiled_by_a_power_cut_repeat_rather_than_skip(run):
    run.write(5)
    backlog = Backlog(run.folder)
    drain(backlog.steps)
    backlog.save()
    (run.folder / "steps" / "0000.jsonl").write_text('{"tti":0}\n')
    assert drain(Backlog(run.folder).steps) == [{"tti": 0}]
    (run.folder / "mqtt-offsets.json").write_bytes(b"")
    assert drain(Backlog(run.folder).steps) == [{"tti": 0}]
