"""Guest B of a pair, as guest A or the host drives it: through files in a directory that all three share."""
import os
import shlex
import time
import uuid
from collections.abc import Callable
from pathlib import Path

HOSTNAME = "lab-b"


def await_condition(condition: Callable[[], object], seconds: float, what: str) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"no {what} after {seconds:g} s")
        time.sleep(0.1)


class Command:
    """A bash script that B runs in a process group of its own. boot/serve is the other end."""

    def __init__(self, peer: "Peer", script: str) -> None:
        self._peer = peer
        self._path = peer.directory / "commands" / uuid.uuid4().hex
        self._path.with_suffix(".log").touch()
        self._path.write_text(script)
        self._path.rename(self._path.with_suffix(".waiting"))
        peer.wake()

    def _number(self, suffix: str) -> int | None:
        path = self._path.with_suffix(suffix)
        text = path.read_text() if path.exists() else ""
        return int(text) if text.endswith("\n") else None

    def output(self) -> str:
        return self._path.with_suffix(".log").read_text(errors="replace")

    def wait_for_output(self, text: str, timeout: float = 60) -> None:
        await_condition(lambda: text in self.output() or self.poll() is not None, timeout, repr(text))
        assert text in self.output(), self.output()

    def poll(self) -> int | None:
        return self._number(".status")

    def wait(self, timeout: float = 120) -> int | None:
        await_condition(lambda: self.poll() is not None, timeout, "end of a command")
        return self.poll()

    def signal(self, name: str) -> None:
        """To its whole group."""
        await_condition(lambda: self._number(".pid"), 60, "start of a command")
        self._peer.run("kill", "-s", name, "--", f"-{self._number('.pid')}", status=None)


class Peer:
    """B is off at first. In guest A, Peer() finds the directory by itself."""

    def __init__(self, directory: Path | None = None) -> None:
        self.directory = directory or Path(os.environ["CMWATCH_PAIR"])
        self.shared = self.directory / "shared"  # for the caller's own files, at this path everywhere
        self._switch = self.directory / "on"
        self._ready = self.directory / "ready"
        self._spawned: list[Command] = []

    def wake(self) -> None:
        """A command is waiting. Guest B polls for those."""

    def power_on(self, wait: bool = True) -> None:
        self._switch.touch()
        if wait:
            await_condition(self._ready.exists, 180, "end of the boot")

    def power_off(self) -> None:
        """At once, and without a word to anyone."""
        self._switch.unlink(missing_ok=True)
        await_condition(lambda: not self._ready.exists(), 60, "power cut")
        self._spawned.clear()

    def spawn(self, *command: object) -> Command:
        self._spawned.append(Command(self, f"exec {shlex.join(map(str, command))}\n"))
        return self._spawned[-1]

    def run(self, *command: object, status: int | None = 0, timeout: float = 120) -> str:
        """Runs a command to its end, and returns its standard output and error together."""
        running = Command(self, f"{shlex.join(map(str, command))}\n")
        result = running.wait(timeout)
        assert status is None or result == status, f"{command}: status {result}\n{running.output()}"
        return running.output()

    def kill_spawned(self) -> None:
        while self._spawned:
            command = self._spawned.pop()
            if command.poll() is None:
                command.signal("KILL")
                command.wait()
