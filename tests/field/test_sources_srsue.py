"""srsUE's files, written as srsUE writes them, on a clock that the test turns."""

import json
import os
import time

import pytest

from hil.drivers import DeviceFault, DeviceUnusable
from hil.drivers.ue_readers.logfile import FileTail
from hil.drivers.ue_readers.srsue import CsvMetrics, JsonMetrics
from support import shared_file

HEADER = "time;cc;earfcn;pci;rsrp;pl;cfo;pci_neigh;dl_snr;is_attached;cpu_0;cpu_1\n"


def row(time_ms, rsrp, cc=0, attached="1.0"):
    return f"{time_ms};{cc};3350;1;{rsrp};60;-12;n/a;27;{attached};3.0;4.0\n"


def json_object(timestamp, *carriers):
    listed = [{"carrier_container": carrier} for carrier in carriers]
    return json.dumps({"type": "metrics", "timestamp": timestamp, "carrier_list": listed}, indent=2) + "\n"


class Follower:
    def __init__(self, path):
        self.path, self.file, self.form = path, FileTail(path), CsvMetrics(0)

    def poll(self, now):
        batch = self.file.poll(lambda: now)
        found = self.form.read(batch)
        return [] if batch.old else found

    def sees(self, text, now, mode="a"):
        """What comes of text that is written between two looks just before `now`."""
        assert self.poll(now - 0.02) == []
        with self.path.open(mode) as file:
            file.write(text)
        os.utime(self.path, (time.time() + 60,) * 2)  # Or a pause of this test would widen the window.
        return self.poll(now)


@pytest.fixture
def follower(tmp_path):
    follower = Follower(tmp_path / "ue_metrics")
    follower.path.touch()
    yield follower
    follower.file.close()


def powers(found):
    return [measurement.level.rsrp_dbm for measurement in found]


def assert_brackets(measurement, start, end, slack_s):
    assert start - slack_s <= measurement.time - measurement.window_s <= start
    assert end <= measurement.time <= end + slack_s


@pytest.mark.parametrize("old_rows", [3, 5000])
def test_old_rows_are_not_reported(follower, old_rows):
    follower.path.write_text(HEADER + "".join(row(1000 * (n + 1), -60) for n in range(old_rows)))
    (found,) = follower.sees(
        row(1000 * old_rows + 1000, -80) + row(1000 * old_rows + 1000, -50, cc=1), 500.01
    )
    assert (found.level.rsrp_dbm, found.level.snr_db, found.level.unit) == (-80, 27, "dB")
    assert found.level.cell == "PCI 1 EARFCN 3350"
    assert_brackets(found, 499, 500, 0.05)


@pytest.mark.parametrize(("ending", "late_s"), [("", 0.0), ("51000;0;33", 1.002), ("#eof\n", 0.7)])
def test_a_buffered_burst_is_dated_by_when_it_was_measured(follower, ending, late_s):
    period_s = 1.002  # The file says 1000 ms.
    text = HEADER + "".join(row(1000 * n, -50 - n) for n in range(1, 51)) + ending
    found = follower.sees(text, 100 + 50 * period_s + late_s + 0.01)
    assert powers(found) == list(range(-51, -101, -1))
    for n, measurement in enumerate(found):
        assert_brackets(measurement, 100 + n * period_s, 100 + (n + 1) * period_s, 1.3 if ending else 0.3)


def test_a_row_in_pieces_is_read_whole_and_idle_rows_have_no_value(follower):
    whole = row(1000, -85)
    assert follower.sees(HEADER + whole[:16], 10) == []
    rest = whole[16:] + row(2000, "0.0") + row(3000, -70, attached="0.0") + row(4000, "-nan")
    assert powers(follower.sees(rest, 13)) == [-85, None, None, None]


@pytest.mark.parametrize("separator", ",\t")
def test_the_header_decides_the_separator(follower, separator):
    text = HEADER + row(1000, -66) + row(2000, -67)
    assert powers(follower.sees(text.replace(";", separator), 10)) == [-66, -67]


def test_a_comma_within_a_number_never_shifts_the_columns(follower):
    text = 'time,earfcn,rsrp\n1000,"2,850",-66\n2000,2850,-67\n3000,2,150,-68\n'
    assert powers(follower.sees(text, 10)) == [-66, -67]


def test_the_reported_file_with_commas(follower):
    assert set(powers(follower.sees(shared_file("cases/srsue-commas.csv").read_text(), 10))) == {-66}


@pytest.mark.parametrize("arfcn", ["368500", "0"])
def test_in_5g_sa_the_lte_state_does_not_void_a_row(follower, arfcn):
    text = HEADER + row(1000, 38, attached="0.0") + row(2000, "0.0", attached="0.0")
    assert powers(follower.sees(text.replace("3350", arfcn), 10)) == [38, None]


def test_truncation_appending_after_a_restart_and_rotation(follower):
    assert powers(follower.sees(HEADER + row(1000, -61), 10)) == [-61]
    assert powers(follower.sees(HEADER + row(1000, -62) + row(2000, -63), 20, "w")) == [-62, -63]
    (restarted,) = follower.sees(row(1000, -64), 30)
    assert_brackets(restarted, 29, 30, 0.05)
    assert powers(follower.sees("\0" * 300 + row(2000, -65), 31, "w")) == [-65]
    with follower.path.open("a") as old:
        follower.path.rename(follower.path.with_suffix(".1"))
        old.write(row(3000, -66))
    follower.path.write_text(HEADER + row(1000, -67))
    assert powers(follower.poll(32) + follower.poll(32.02)) == [-66, -67]


def test_an_old_file_that_is_moved_into_place_is_not_taken_for_fresh(follower):
    follower.poll(5000)
    old = follower.path.with_suffix(".old")
    old.write_text(HEADER + row(1000, -67))
    os.utime(old, (time.time() - 3600,) * 2)
    old.replace(follower.path)
    (found,) = follower.poll(5000.02)
    assert found.time - found.window_s < 1400


def test_json_objects_are_dated_by_their_own_stamps(follower):
    follower.form = JsonMetrics(0)
    carrier = {"earfcn": 3350, "pci": 1, "rsrp": -71.5, "dl_snr": 22.25}
    text = (
        json_object(100, carrier) + json_object(101, carrier, {"rsrp": -50}) + json_object(102.5, {"rsrp": 0})
    )
    text += json_object(103)
    follower.path.write_text(json_object(99, carrier)[30:] + text[:40])
    found = follower.sees(text[40:-9], 900) + follower.sees(text[-9:], 901)
    assert powers(found) == [-71.5, None, None]
    assert found[0].level.snr_db == 22.25
    assert_brackets(found[1], 101, 102.5, 0.05)


def test_a_missing_file_is_waited_for_and_a_folder_is_refused(tmp_path):
    with pytest.raises(DeviceFault, match="No such file"):
        FileTail(tmp_path / "later.csv").poll(time.time)
    with pytest.raises(DeviceUnusable, match="not a plain file"):
        FileTail(tmp_path).poll(time.time)
