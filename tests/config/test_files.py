import contextlib
import json
import re

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import hil
from hil.bench.building import load_bench
from hil.campaign.manifest import new_manifest
from hil.campaign.plan import make_plan
from hil.config.bench_file import scenes
from hil.config.yaml_file import read_yaml
from hil.record.writer import to_json

CLEAN = """\
bench:
  extends: sim:phaser-walk
  world:
    frequency_hz: 10250000000
    snr_db: 12.5
policies:
  - random
  - {name: fixed, label: "off", arm: 3}
ttis: 2000
clock: virtual
mqtt: false
"""


def resolved(tmp_path, content):
    file = tmp_path / "experiment.yaml"
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    manifest = new_manifest("id", make_plan(file))
    policies = manifest["experiment"].pop("policies")
    return manifest["experiment"], manifest["bench"], [{k.lower(): v for k, v in p.items()} for p in policies]


@pytest.mark.parametrize(
    "variant",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace(" ", "\N{NO-BREAK SPACE}"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("  ", "\t").replace(": ", ":\t"),
        CLEAN.upper().replace("OFF", "off"),
        CLEAN.replace("10250000000", "10.25e9").replace("2000", "2e3"),
        CLEAN.replace("2000", "2_000").replace("false", "off").replace('"off"', "off"),
        CLEAN.replace("2000", "02000").replace("12.5", '"12.5"'),
        "---\n# comment\n\n" + CLEAN + "ttis: 2000\n",
        CLEAN.replace("snr_db: 12.5", "<<: {snr_db: 12.5}"),
    ],
)
def test_a_file_as_people_save_it_means_the_same(tmp_path, variant):
    clean = resolved(tmp_path, CLEAN)
    assert (clean[0]["ttis"], clean[1]["world"]["snr_db"], clean[2][1]["label"]) == (2000, 12.5, "off")
    assert resolved(tmp_path, variant) == clean


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  world:", "\tworld:", ":3: this line is indented with a tab and others with spaces"),
        ("ttis", "tttis", ":9: tttis: unknown key 'tttis'; did you mean 'ttis'?"),
        ("snr_db", "snr", ":5: bench.world.snr: unknown key 'snr'; did you mean 'snr_db'?"),
        ("- random", "- gp_ucb", ":7: policies[0]: unknown policy 'gp_ucb'; did you mean 'gp-ucb'?"),
        ("arm: 3", "arms: 3", ":8: policies[1].arms: fixed has no setting 'arms'; did you mean 'arm'?"),
        ("arm: 3", "seed: 3", ":8: policies[1].seed: a policy's seed comes from"),
        ("phaser-walk", "phaser_walk", ":2: bench.extends: unknown scene 'sim:phaser_walk'; did you mean"),
        ("sim:phaser-walk", "nowhere.yaml", ":2: bench.extends: there is no file"),
        ("10250000000", "10.25", ":4: bench.world.frequency_hz: 10.25 Hz is no radio carrier"),
        ("12.5", "12,5", ":5: bench.world.snr_db: should be a valid number with a decimal point"),
        ("2000", "0", ":9: ttis: should be greater than or equal to 1, but is 0"),
        ("2000", "2,000", ":9: ttis: should be a valid integer with no comma or space"),
        ("2000", "2.000", ":9: ttis: 2.000 is ambiguous"),
        ("arm: 3", "arm: 3,5", ":8: the comma before '5' ends a value"),
        ("12.5", "12.5 dB", ":5: bench.world.snr_db: should be a valid number in the unit of the key's name"),
        ("12.5", "\N{MINUS SIGN}3", ":5: bench.world.snr_db: should be a valid number with a plain '-'"),
        ("2000", "true", ":9: ttis: a number is needed"),
        ("2000", "2000\nttis: 3", ":10: 'ttis' is given twice"),
        ("2000", "2000\nTTIS: 3", ":10: TTIS: 'ttis' is given twice"),
        ('"off"', "random", ":8: policies[1]: two policies are labelled 'random'"),
        ('"off"', "TRUE", ":8: policies[1].label: true and false are switches; put the word in quotes"),
        ("virtual", "virtal", ":10: clock: unknown clock 'virtal'; did you mean 'virtual'?"),
        ("arm: 3}", "arm: 3", ":9: not valid YAML"),
        ("false", "mqtt://me:secret@127.0.0.1", ":11: mqtt: a password must not be written here"),
        ("false", "false\nvary: {bench.world.snr: [1, 2]}", ":12: bench.world.snr: unknown key"),
        (
            "false",
            "false\nvary: {policies.rnd.x: [1]}",
            ":12: vary.policies.rnd.x: no policy is labelled 'rnd'",
        ),
        (
            "  world:",
            "  measure: aray\n  world:",
            ":3: bench.measure: unknown device 'aray'; did you mean 'array'?",
        ),
        (
            "  world:",
            "  control: {array: steer}\n  world:",
            ":3: bench.control.array: unknown control 'steer'",
        ),
        ("  world:", "  name: a/b\n  world:", ":3: bench.name: it names an MQTT topic"),
        (
            "  world:",
            "  devices: {array: {driver: fazer}}\n  world:",
            ":3: bench.devices.array.driver: unknown driver",
        ),
    ],
)
def test_a_mistake_is_named_with_its_file_line_and_key(tmp_path, old, new, message):
    with pytest.raises(hil.BadInput, match=re.escape("experiment.yaml" + message)) as raised:
        resolved(tmp_path, CLEAN.replace(old, new))
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    "content",
    [
        "a: " + "[" * 100_000,
        "a: " + "[" * 30 + "]" * 30,
        "a: &a [*a]",
        "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)),
        "#" * 300_000,
    ],
    ids=["deep", "nested", "circular", "aliases", "large"],
)
def test_a_file_past_a_limit_is_refused(tmp_path, content):
    with pytest.raises(hil.BadInput, match="limit"):
        resolved(tmp_path, content)


values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(10**9), 10**9)
    | st.floats(-1e30, 1e30)
    | st.text("abc é:#", max_size=6),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text("abc", min_size=1), inner, max_size=3)
    ),
    max_leaves=12,
)


@given(values)
def test_reads_back_what_pyyaml_writes(tmp_path_factory, value):
    file = tmp_path_factory.getbasetemp() / "value.yaml"
    file.write_text(yaml.safe_dump({"key": value}))
    assert read_yaml(file) == {"key": value}


@given(st.sampled_from(["bench", "policies", "vary", "mqtt", "reference", "ttis", "mode"]), values)
def test_any_value_gives_a_plan_or_a_message(key, value):
    with contextlib.suppress(hil.BadInput):
        assert make_plan({"bench": "sim:phaser-walk", "policies": ["random"], key: value}).steps > 0


def test_relative_paths_start_at_the_file_that_holds_them(tmp_path, monkeypatch):
    (tmp_path / "a" / "b").mkdir(parents=True)
    (tmp_path / "a" / "experiment.yaml").write_text("bench: {extends: b/bench.yaml}\npolicies: [random]")
    (tmp_path / "a" / "b" / "bench.yaml").write_text(
        "devices: {t: {driver: replay, file: t.csv, unit: dB}}\ncontrol: {t: codebook}\nmeasure: t"
    )
    (tmp_path / "a" / "b" / "t.csv").write_text("-3.5,-1.5,-2.5\n-1.5,-2.5,-3.5\n" * 500)
    monkeypatch.chdir(tmp_path)
    assert make_plan("a/experiment.yaml").conditions[0].bench.arms.count == 3


@pytest.mark.parametrize("key", ["extends", "calibration"])
def test_a_path_that_cannot_be_looked_up_gets_a_message(key):
    with pytest.raises(hil.BadInput, match=r"too long|there is no file"):  # The latter on newer Pythons.
        load_bench({"extends": "sim:ris", key: "x" * 300})


def test_benches_that_extend_each_other_are_refused(tmp_path):
    (tmp_path / "a.yaml").write_text("extends: a.yaml")
    with pytest.raises(hil.BadInput, match="circle"):
        load_bench(tmp_path / "a.yaml")


@pytest.mark.parametrize("scene", scenes())
def test_a_resolved_bench_reads_back_as_itself(scene):
    once = load_bench(scene).resolved
    assert load_bench(once).resolved == once


@pytest.mark.parametrize("text", ["1.10", "007", "1e3", "no", "+3", "2024_01", "5.", "-0"])
def test_text_stays_as_typed(tmp_path, text):
    name = text.lstrip("+")
    (tmp_path / "e.yaml").write_text(f"""
bench:
  name: {name}
  devices:
    surface: {{driver: open-source-ris, port: /dev/null, frequency_hz: 5.50e9}}
    {text}: {{driver: ue, id: {name}, cell: {text}}}
  control: {{surface: cells}}
  measure: {text}
policies: [random, {{name: random, label: {text}}}]
expect: {{ahead: {{policy: {text}, of: random}}}}
vary: {{prompt: [{text}], bench.reconnect_s: [1.50]}}
""")
    manifest = json.loads(to_json(new_manifest("id", make_plan(tmp_path / "e.yaml"))))
    bench, experiment = manifest["bench"], manifest["experiment"]
    assert (bench["name"], bench["devices"][text]["id"], bench["devices"][text]["cell"]) == (
        name,
        [name],
        text,
    )
    assert experiment["policies"][1]["label"] == experiment["expect"]["ahead"][0]["policy"] == text
    assert manifest["conditions"][0]["values"] == {"prompt": text, "bench.reconnect_s": 1.5}
    assert bench["devices"]["surface"]["frequency_hz"] == 5.5e9


def test_varying_one_control_of_a_pair_keeps_the_other():
    devices = {
        "array": {"driver": "sim-array"},
        "surface": {"driver": "sim-surface", "rows": 2, "columns": 2},
    }
    bench = {"devices": devices, "control": {"array": "steering", "surface": "cells"}, "measure": "array"}
    plan = make_plan({"bench": bench, "policies": "random", "vary": {"bench.control.array": ["phases"]}})
    assert list(plan.conditions[0].bench.file.control.items()) == [("array", "phases"), ("surface", "cells")]


@pytest.mark.parametrize(
    ("line", "key"),
    [
        ("block_ttis: 2.000", "block_ttis"),
        ("reference: {every_ttis: 2.000}", "every_ttis"),
        ("policies: {name: gp-ucb, Window: 2.000}", "Window"),
        ("policies: gp-ucb\nvary: {policies.gp-ucb.window: [5, 2.000]}", "window"),
    ],
)
def test_no_integer_takes_a_thousands_point(tmp_path, line, key):
    with pytest.raises(hil.BadInput, match=rf"yaml:\d: .*{key}: 2\.000 is ambiguous"):
        resolved(tmp_path, f"bench: sim:phaser-walk\n{line}")


def test_other_numbers_may_have_three_decimals(tmp_path):
    text = "bench: sim:phaser-walk\ntti_ms: 2.000\npolicies: {name: ucb1, exploration: 2.000}"
    design, _, (policy,) = resolved(tmp_path, text)
    assert (design["tti_ms"], policy["exploration"]) == (2, 2)


@pytest.mark.parametrize(
    "text",
    [
        "bench: ~nouser/x",
        "bench: {extends: 'sim:phaser-walk', calibration: ~nouser/x}",
        "bench: sim:phaser-walk\npolicies: ~nouser/x.py",
    ],
)
def test_the_home_of_an_unknown_user_is_a_missing_file(tmp_path, text):
    with pytest.raises(hil.BadInput, match="~nouser/x"):
        resolved(tmp_path, text)
