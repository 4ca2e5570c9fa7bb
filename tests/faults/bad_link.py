"""A link that loses, reorders and copies datagrams, where the kernel may have no netem."""

from __future__ import annotations

import fcntl
import heapq
import os
import random
import select
import struct
import threading
import time
from collections import Counter
from pathlib import Path

from test_networks import run

TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x0001, 0x1000
DEVICE = "bad0"
LONGEST_DELAY = 0.03


class BadLink:
    """Carries all UDP of 127.0.0.1. It changes the routes, so make it only in a network of the test's own."""

    def __init__(self, chance: random.Random) -> None:
        self.rate = 0.0
        """The share of datagrams that are lost. As many are held back, and as many copied."""
        self.mtu = 1500
        """Larger packets vanish, and nobody is told."""
        self.counts: Counter[str] = Counter()
        self._chance = chance
        self._device = os.open("/dev/net/tun", os.O_RDWR)
        fcntl.ioctl(self._device, TUNSETIFF, struct.pack("16sH22x", DEVICE.encode(), IFF_TUN | IFF_NO_PI))
        for device, name, value in [
            (DEVICE, "accept_local", 1),
            (DEVICE, "route_localnet", 1),
            (DEVICE, "rp_filter", 0),
            ("all", "rp_filter", 0),
        ]:
            Path(f"/proc/sys/net/ipv4/conf/{device}/{name}").write_text(str(value))
        run("ip", f"link set {DEVICE} mtu {self.mtu} txqueuelen 4096 up")
        run("ip", f"route add 127.0.0.1 dev {DEVICE} src 127.0.0.1 table 7")
        # The rule for local addresses comes first, until it is moved behind ours.
        run("ip", "rule add pref 2 table local")
        run("ip", "rule add pref 1 iif lo ipproto udp table 7")
        run("ip", "rule del pref 0")
        self._is_closed = False
        self._thread = threading.Thread(target=self._carry, daemon=True)
        self._thread.start()

    def announce_mtu(self, mtu: int) -> None:
        """A change that the senders' kernel knows of."""
        run("ip", f"link set {DEVICE} mtu {mtu}")

    def close(self) -> None:
        self._is_closed = True
        self._thread.join()
        os.close(self._device)

    def _carry(self) -> None:
        on_the_way: list[tuple[float, bytes]] = []
        while not self._is_closed:
            wait = max(0, on_the_way[0][0] - time.monotonic()) if on_the_way else 0.1
            if select.select([self._device], [], [], wait)[0]:
                packet = os.read(self._device, 1 << 16)
                for delay in self._delays(packet):
                    heapq.heappush(on_the_way, (time.monotonic() + delay, packet))
            while on_the_way and on_the_way[0][0] <= time.monotonic():
                os.write(self._device, heapq.heappop(on_the_way)[1])

    def _delays(self, packet: bytes) -> list[float]:
        """One for each copy that arrives."""
        late = self._chance.uniform(0, LONGEST_DELAY)
        fates = {"lost": [], "reordered": [late], "copied": [0, late], "passed": [0]}
        fate = self._chance.choices(list(fates), [self.rate] * 3 + [1 - 3 * self.rate])[0]
        if len(packet) > self.mtu:
            fate = "too large"
        self.counts[fate] += 1
        if fate == "passed" and len(packet) > 1280:
            self.counts["large"] += 1
        return fates.get(fate, [])
