import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from hil.config.mqtt import MqttSettings
from hil.drivers.errors import SettingError
from hil.mqtt.publisher_handle import PublisherHandle


@pytest.mark.parametrize(
    ("written", "address"),
    [
        ("mqtt://broker.lab", ("broker.lab", 1883, False, None)),
        (" MQTTS://ada%40lab@Broker.lab/ ", ("broker.lab", 8883, True, "ada@lab")),
        ("mqtt://ada@[::1]:1884", ("::1", 1884, False, "ada")),
        (
            {"URL": "mqtts://broker.lab:1", "username": "ada", "ca_file": "ca.pem"},
            ("broker.lab", 1, True, "ada"),
        ),
    ],
)
def test_addresses(written, address):
    settings = MqttSettings.model_validate(written)
    assert settings.address == address
    assert MqttSettings.model_validate(settings.model_dump(mode="json")) == settings


def test_the_embedded_broker_is_the_default():
    assert MqttSettings.model_validate(MqttSettings().model_dump(mode="json")).url is None


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("broker.lab:1883", "mqtt://"),
        ("http://broker.lab", "mqtt://"),
        ("mqtt://broker.lab:99999", "mqtt://"),
        ("mqtt://broker..lab", "mqtt://"),
        ("mqtt://::1", "mqtt://"),
        ("mqtt://broker.lab?password=hunter2", "mqtt://"),
        ("ada:hunter2@broker.lab", "environment variable"),
        ({"url": "mqtt://ada@broker.lab", "Password": "hunter2"}, "environment variable"),
        ({"url": "mqtt://ada@broker.lab", "password_env": "hunter2!"}, "name of an environment variable"),
        ({"url": "mqtt://broker.lab", "ca_file": "ca.pem"}, "mqtts://"),
        ({"url": "mqtts://broker.lab", "key_file": "key.pem"}, "cert_file"),
        ({"url": "mqtt://broker.lab", "port": 1884}, "embedded"),
        ({"url": "mqtt://ada@broker.lab", "username": "bob"}, "another user"),
        ({"username": "ada"}, "needs the broker's 'url'"),
        ({"cafile": "ca.pem"}, "did you mean 'ca_file'"),
    ],
)
def test_mistakes_are_named_and_passwords_not_echoed(written, cause):
    with pytest.raises(ValidationError, match=cause) as refusal:
        MqttSettings.model_validate(written)
    assert "hunter2" not in str(refusal.value)


@given(st.text(":/@#?[]% a1"))
def test_no_password_passes_in_a_url(awkward):
    with pytest.raises(ValidationError, match="a password must not be written here") as refusal:
        MqttSettings.model_validate(f"mqtt://ada:hunter2{awkward}@broker.lab")
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("key", ["ca_file", "cert_file"])
def test_an_unreadable_certificate_is_refused_before_the_run(key, tmp_path):
    settings = MqttSettings.model_validate({"url": "mqtts://127.0.0.1", key: tmp_path / "absent.pem"})
    with pytest.raises(SettingError, match=r"absent\.pem") as refusal:
        PublisherHandle(settings, "lab", "r1", tmp_path)
    assert refusal.value.key == key
