"""A real broker on loopback, and a subscriber that collects what it is sent."""

import getpass
import json
import signal
import socket
import subprocess
import threading
import time
import uuid
from urllib.parse import urlsplit

import paho.mqtt.client as paho

from support import require_program


def wait_until(condition, what="the condition", timeout_s=60):
    """The condition's first true value."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.005)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Mosquitto:
    """`with Mosquitto(tmp_path) as broker:` runs one at `broker.url`, which can be stopped and started again.

    `persistence` keeps sessions and retained messages over a `stop`, though not over a `kill`.
    `users` maps names to passwords and shuts out everyone else. `config` is more lines for mosquitto.conf.
    """

    def __init__(self, folder, *, persistence=True, users=None, config=()):
        self._program = require_program("mosquitto")
        self.port = free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self._process = None
        home = folder / f"mosquitto-{self.port}"
        home.mkdir(parents=True)
        self._config, self._log = home / "mosquitto.conf", home / "log"
        lines = [
            f"user {getpass.getuser()}",
            f"listener {self.port} 127.0.0.1",
            f"allow_anonymous {str(not users).lower()}",
            f"persistence {str(persistence).lower()}",
            f"persistence_location {home}/",
            *config,
        ]
        if users:
            passwords = home / "passwords"
            passwords.touch(0o600)
            for name, password in users.items():
                command = [require_program("mosquitto_passwd", "mosquitto"), "-b", passwords, name, password]
                subprocess.run(command, check=True)
            lines.append(f"password_file {passwords}")
        self._config.write_text("\n".join(lines) + "\n")

    def start(self):
        with self._log.open("w") as log:
            self._process = subprocess.Popen([self._program, "-c", self._config], stdout=log, stderr=log)
        wait_until(
            lambda: " running" in self._log.read_text() or self._process.poll() is not None, "mosquitto"
        )
        assert self._process.poll() is None, self._log.read_text()
        return self

    def stop(self):
        self.thaw()
        self._process.terminate()
        self._process.wait()

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def restart(self):
        self.stop()
        self.start()

    def freeze(self):
        """Keep every connection open, and answer none."""
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()


class Subscriber:
    """`with Subscriber(url) as subscriber:` has subscribed on entry, and reconnects by itself.

    It is plain paho, and shares no code with the product. Entering again resumes the same session.
    """

    def __init__(self, url, topic="hil/#", *, persistent=True, retry_s=0.05, password=None, tls=None):
        self.messages = []  # (topic, payload bytes), in order of arrival
        self._address, self._topic, self._retry_s = urlsplit(url), topic, retry_s
        self._password, self._tls = password, tls
        self._session = {"client_id": uuid.uuid4().hex, "clean_session": not persistent}

    def payloads(self, leaf):
        """The parsed messages on topics that end in `leaf`, such as "status" or "manifest"."""
        return [json.loads(payload) for topic, payload in self.messages[:] if topic.endswith(f"/{leaf}")]

    def steps(self):
        """Every step received, with any repeats."""
        return [step for batch in self.payloads("steps") for step in batch]

    def distinct_steps(self):
        """Every step once, in order of first arrival."""
        return list({json.dumps(step): step for step in self.steps()}.values())

    def wait_for_state(self, state):
        """The latest status, once it has this state. A state that ends a run follows its last step."""

        def latest():
            return [status for status in self.payloads("status")[-1:] if status["state"] == state]

        return wait_until(latest, f"the status to be {state}")[0]

    def __enter__(self):
        subscribed = threading.Event()
        self.client = paho.Client(paho.CallbackAPIVersion.VERSION2, **self._session)
        self.client.reconnect_delay_set(self._retry_s, self._retry_s)
        self.client.username_pw_set(self._address.username, self._password)
        if self._tls:
            self.client.tls_set_context(self._tls)
        self.client.on_connect = lambda client, *_: client.subscribe(self._topic, qos=1)
        self.client.on_subscribe = lambda *_: subscribed.set()
        self.client.on_message = lambda _, __, message: self.messages.append((message.topic, message.payload))
        self.client.connect(self._address.hostname, self._address.port)
        self.client.loop_start()
        assert subscribed.wait(60), "the broker did not accept the subscription"
        return self

    def __exit__(self, *_):
        self.client.disconnect()
        self.client.loop_stop()
        del self.client  # paho closes its wake-up sockets only when its last reference goes.
