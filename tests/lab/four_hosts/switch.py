"""An Ethernet switch between the guests' network cards, which can lose RoCE packets."""
import contextlib
import random
import socket
import threading
import time
from collections.abc import Iterable
from pathlib import Path

from guest import cable

ROCE_PORT = (4791).to_bytes(2, "big")


def is_roce(frame: bytes) -> bool:
    """Over IPv4."""
    return frame[12:14] == b"\x08\x00" and frame[23] == socket.IPPROTO_UDP and frame[36:38] == ROCE_PORT


class Switch:
    """The last byte of a card's MAC address is its guest's number."""

    def __init__(self, path: Path, guests: Iterable[int]) -> None:
        self.loss: dict[int, float] = {}  # the share of the RoCE packets to each guest that is dropped
        self._path = path
        self._dice = random.Random(0)
        self._inward = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._inward.bind(str(path))
        self._outward = {guest: socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) for guest in guests}
        self._thread = threading.Thread(target=self._forward, daemon=True)
        self._thread.start()

    def port(self, guest: int) -> str:
        return cable(Path(f"{self._path}{guest}"), self._path)

    def _forward(self) -> None:
        while frame := self._inward.recv(65536):
            for guest, outward in self._outward.items():
                is_addressed = guest != frame[11] if frame[0] & 1 else guest == frame[5]
                if is_addressed and not (is_roce(frame) and self._dice.random() < self.loss.get(guest, 0)):
                    self._send(outward, frame, guest)

    def _send(self, outward: socket.socket, frame: bytes, guest: int) -> None:
        # A Unix socket queues few datagrams, so a busy guest is waited for, but not for long. One may also be off.
        for _ in range(200):
            try:
                outward.sendto(frame, socket.MSG_DONTWAIT, f"{self._path}{guest}")
                return
            except BlockingIOError:
                time.sleep(0.001)
            except (ConnectionRefusedError, FileNotFoundError):
                return

    def close(self) -> None:
        with contextlib.closing(self._inward):
            self._inward.shutdown(socket.SHUT_RD)
            self._thread.join()
        for outward in self._outward.values():
            outward.close()
