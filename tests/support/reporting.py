"""A bare publisher of UE reports, and a surface that tells it what is in force."""

import itertools
import json
import threading
import time

from hil.drivers import DeviceFault, Indexed, Settings
from support.mosquitto import Subscriber


def surface_class():
    """A driver whose class keeps `switches`: when each arm came into force, with None while it changes."""

    class Surface:
        class Settings(Settings):
            loses_pattern_on: int | None = None

        switches = [(0.0, None)]  # noqa: RUF012
        settle_s = 0.0

        def __init__(self, settings):
            self.settings, self.checks = settings, 0

        def control(self, mode):
            return Indexed(8)

        async def connect(self):
            return {}

        async def close(self):
            pass

        async def apply(self, arm):
            self.switches.append((time.time(), arm))

        async def verify(self):
            self.checks += 1
            if self.checks == self.settings.loses_pattern_on:
                raise DeviceFault("reset", "it restarted")

    return Surface


class Reporter:
    """Publishes `-60 - arm` dBm every 20 ms, or -40 for a window that saw a switch. `sent` lists them."""

    WINDOW_S = 0.02

    def __init__(self, broker, switches, delay_s=lambda arm: 0.0, **more):
        self.sent = []
        login = {"url": broker} if isinstance(broker, str) else broker
        self._link = Subscriber(**login, topic="unused", persistent=False)
        self._switches, self._delay_s, self._more = switches, delay_s, more
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._report)

    def _report(self):
        held = []
        for seq in itertools.count():
            if self._ended.wait(self.WINDOW_S):
                return
            now_s = time.time()
            since_s, arm = self._switches[-1]
            clean = arm is not None and since_s <= now_s - self.WINDOW_S
            report = {"seq": seq, "time": now_s, "window_s": self.WINDOW_S}
            held.append((now_s + self._delay_s(arm), report | {"rsrp_dbm": -60 - arm if clean else -40}))
            for item in [item for item in held if item[0] <= now_s]:
                held.remove(item)
                self.sent.append(item[1])
                for _ in range(2):
                    self._link.client.publish(
                        "hil/yard/ue/ue1/report", json.dumps(item[1] | self._more), qos=1
                    )

    def __enter__(self):
        self._link.__enter__()
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._ended.set()
        self._thread.join()
        self._link.__exit__()
