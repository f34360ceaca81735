#!/usr/bin/python3
"""Runs a command as root in a stock Debian kernel that has one Soft-RoCE device. See docs/testing.md.

The device is rxe0 on v0, with 192.0.2.1 and 2001:db8::1. In a pair, v1 is bridged to the cable of guest B, which has
192.0.2.2 and 2001:db8::2. 192.0.2.9 resolves and never answers, and 192.0.2.77 does not resolve. There is no way out
of that network.

/usr, /etc, the source and the build are the host's, read-only and at their own paths. All else is in memory.
"""
import argparse
import contextlib
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE))  # also when imported as lab.guest
import peer  # noqa: E402
from kernels import SERIES, cached_kernel  # noqa: E402
from siw import add_siw  # noqa: E402
from tools import GuestError, find_tool  # noqa: E402

ROOT = HERE.parent.parent
BUILD = Path(os.environ.get("CMWATCH_BUILD", ROOT / "build")).resolve()
KERNELS = [name for name, series in SERIES.items() if series.architecture == "amd64"]
GUEST_ADDRESS = "10.0.2.15"  # where forwarded connections arrive
BOOT_OPTIONS = "loglevel=3 panic=-1 mitigations=off"


class EmulatorFault(GuestError):
    """QEMU before 8.1 can go on running a breakpoint that the kernel set for a moment, while it patched itself."""

    # The breakpoint's byte, cc, would be just before the marked one.
    CONSOLE = re.compile(r"int3: 0000 .*?Code: [0-9a-f ]* (?!cc)[0-9a-f]{2} <", re.S)
    # In QEMU's log of interrupts: a breakpoint's address, and the registers.
    BREAKPOINT = re.compile(r" v=03 .* IP=(.*\n(?:R.*\n){4})")


class Machine:
    """A guest that is running its job."""

    def __init__(self, qemu: subprocess.Popen[bytes], control: Path) -> None:
        self._qemu = qemu
        self._control = control
        self._interrupts_read = 0
        self.peer = peer.Peer(control / "pair")  # if the guest is one of a pair

    def running(self) -> bool:
        return self._qemu.poll() is None

    def log(self) -> str:
        """The job's standard output and error so far."""
        return (self._control / "log").read_text(errors="replace")

    def console(self) -> str:
        return (self._control / "console").read_text(errors="replace")

    def failure(self) -> GuestError:
        """Why it is no longer running."""
        error = EmulatorFault if EmulatorFault.CONSOLE.search(self.console()) else GuestError
        return error(f"the guest stopped early. Log:\n{self.log()[-2000:]}\nConsole:\n{self.console()[-4000:]}")

    def check_emulator(self) -> None:
        """Old kernels do not panic at a stale breakpoint: they run it again for ever, and say nothing."""
        try:
            with socket.socket(socket.AF_UNIX) as monitor, monitor.makefile("rb") as replies:
                monitor.settimeout(30)
                monitor.connect(str(self._control / "monitor"))
                for command in b"log int", b"log none":
                    monitor.sendall(command + b"\ninfo status\n")
                    if not any(b"VM status" in line for line in replies):
                        return
                    time.sleep(0.05)
        except OSError:  # it has just stopped, which running() tells
            return
        with (self._control / "interrupts").open() as log:
            log.seek(self._interrupts_read)
            hits = Counter(EmulatorFault.BREAKPOINT.findall(log.read()))
            self._interrupts_read = log.tell()
        if max(hits.values(), default=0) > 200:
            raise EmulatorFault("the guest runs a stale breakpoint again and again")

    def wait(self, timeout: float, echo: BinaryIO | None = None) -> int:
        """Returns the job's exit status, copying its output to `echo` as it comes."""
        deadline = time.monotonic() + timeout
        with (self._control / "log").open("rb") as log:
            while True:
                ended = not self.running()
                if echo is not None:
                    echo.write(log.read())
                    echo.flush()
                if ended:
                    break
                if time.monotonic() > deadline:
                    raise GuestError(f"the job did not end in {timeout:g} s. Console:\n{self.console()[-4000:]}")
                time.sleep(0.2)
        if not (self._control / "status").exists():
            raise self.failure()
        return int((self._control / "status").read_text())


def qemu_path(path: Path) -> str:
    return str(path).replace(",", ",,")


def export(tag: str, path: Path, writable: bool) -> list[str]:
    access = "" if writable else ",readonly=on"
    return ["-virtfs", f"local,path={qemu_path(path)},mount_tag={tag},security_model=none,multidevs=remap{access}"]


def cable(here: Path, there: Path) -> str:
    """QEMU's back end for a network card whose frames are datagrams between two Unix sockets."""
    return f"dgram,local.type=unix,local.path={qemu_path(here)},remote.type=unix,remote.path={qemu_path(there)}"


@contextlib.contextmanager
def running_qemu(command: list[str]) -> Iterator[subprocess.Popen[bytes]]:
    # QEMU must not outlive us, however we die.
    with subprocess.Popen([find_tool("setpriv"), "--pdeathsig", "KILL", *command], stdin=subprocess.DEVNULL) as qemu:
        try:
            yield qemu
        finally:
            qemu.kill()


@contextlib.contextmanager
def power_supply(pair: Path, command: list[str]) -> Iterator[None]:
    """Runs guest B for as long as peer.py has it switched on."""
    def supply() -> None:
        while not over.wait(0.05):
            if (pair / "on").exists():
                with running_qemu(command):
                    while (pair / "on").exists() and not over.wait(0.05):
                        pass
                (pair / "ready").unlink(missing_ok=True)

    over = threading.Event()
    thread = threading.Thread(target=supply)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


@dataclass
class Guest:
    """Host directories appear at their own paths. Everything else that the job writes is in memory.

    A test on the host boots one with `Guest(pair=True).start(script)`. Guest B, the machine's `peer`, is off until
    `power_on()`. The host and both guests can write to `peer.shared`.
    """

    kernel: str = KERNELS[0]
    readable: list[Path] = field(default_factory=list)  # besides /usr, /etc, the source and the build
    writable: list[Path] = field(default_factory=list)
    forwards: dict[int, int] = field(default_factory=dict)  # host loopback port: port on GUEST_ADDRESS
    system: Path | None = None  # a root directory to boot under its own systemd; the job then sees only that
    userland: Path = Path("/")  # whose usr and etc the guest gets; the arm64 kernel needs its own
    pair: bool = False  # adds a cable to guest B, which peer.py drives
    iwarp: bool = False  # makes `modprobe siw` work
    count_instructions: bool = False  # one processor, whose clock advances a nanosecond for each instruction
    cpus: int = 2
    name: str = "lab"
    cards: dict[str, str] = field(default_factory=dict)  # further ones, as _cards() gives them
    memory_mib: int = 3072

    def _shares(self, also_writable: list[Path]) -> list[tuple[Path, bool]]:
        """(directory, writable), parents first, leaving out what a parent already shows."""
        wanted = {path.resolve(): False for path in [ROOT, *self.readable]}
        wanted |= {path.resolve(): False for path in (BUILD, self.system) if path and path.is_dir()}
        wanted |= {path.resolve(): True for path in self.writable + also_writable}
        shares: list[tuple[Path, bool]] = []
        for path, writable in sorted(wanted.items()):
            if not path.is_dir():
                raise GuestError(f"cannot share {path}: it is not a directory")
            if writable or not any(path.is_relative_to(parent) for parent, _ in shares):
                shares.append((path, writable))
        return shares

    def _emulator(self) -> tuple[list[str], str]:
        """The command, and the kernel's console."""
        if SERIES[self.kernel].architecture == "arm64":
            return [find_tool("qemu-system-aarch64"), "-machine", "virt", "-cpu", "cortex-a57"], "ttyAMA0"
        return [find_tool("qemu-system-x86_64"), "-cpu", "max"], "ttyS0"

    def _processors(self) -> list[str]:
        if self.count_instructions:
            return ["-accel", "tcg", "-smp", "1", "-icount", "shift=0,sleep=off"]
        return ["-accel", "tcg,thread=multi", "-smp", str(self.cpus)]

    def _cards(self, pair: Path, node: int) -> dict[str, str]:
        """{name in boot/start: QEMU's back end}"""
        cards = dict(self.cards)
        if self.forwards:
            cards["forwards"] = "user,restrict=on,ipv6=off" + "".join(
                f",hostfwd=tcp:127.0.0.1:{host}-{GUEST_ADDRESS}:{port}" for host, port in self.forwards.items())
        if self.pair:
            cards["cable"] = cable(pair / f"cable{node}", pair / f"cable{3 - node}")
        return cards

    def prepare(self, control: Path, script: str, pair: Path, node: int) -> list[str]:
        """Fills the control directory, and returns QEMU's command line. A is node 1, and B node 2."""
        kernel = cached_kernel(self.kernel)
        if self.iwarp:
            add_siw(self.kernel)
        emulator, console = self._emulator()
        # 5.10 would read its time from the emulated HPET, which slows everything down.
        options = f"console={console} {BOOT_OPTIONS}" + (" tsc=reliable" if self.kernel == "5.10" else "")
        command = [*emulator, *self._processors(), "-nodefaults",
                   "-m", str(self.memory_mib), "-display", "none", "-no-reboot", "-serial", "chardev:console",
                   "-chardev", f"file,id=console,path={qemu_path(control / 'console')}",
                   "-monitor", f"unix:{qemu_path(control / 'monitor')},server=on,wait=off",
                   "-D", str(control / "interrupts"),
                   "-kernel", str(kernel.image), "-initrd", str(kernel.initramfs), "-append", options,
                   *export("control", control, True), *export("kernel", kernel.tree, False)]
        machine = f"name={self.name} node={node}\n"
        for number, (name, back_end) in enumerate(self._cards(pair, node).items(), 1):
            mac = f"02:00:00:00:0{number}:0{node}"
            command += ["-netdev", f"{back_end},id={name}",
                        "-device", f"virtio-net-pci,netdev={name},mac={mac},romfile="]
            machine += f"{name}={mac}\n"
        (control / "machine").write_text(machine)
        table = "kernel ro,cache=loose /kernel\n"
        for name in "usr", "etc":
            command += export(name, self.userland / name, False)
            table += f"{name} ro,cache=loose /{name}\n"
        for number, (path, writable) in enumerate(self._shares([pair] if self.pair else [])):
            command += export(f"share{number}", path, writable)
            table += f"share{number} {'cache=none' if writable else 'ro,cache=loose'} {path}\n"
        (control / "shares").write_text(table)
        if self.system:
            (control / "system").write_text(str(self.system.resolve()))
        else:
            script = f"export CMWATCH_BUILD={shlex.quote(str(BUILD))}\ncd {shlex.quote(str(ROOT))}\n{script}"
        if self.pair:
            script = f"export CMWATCH_PAIR={shlex.quote(str(pair))} CMWATCH_ADDRESS=192.0.2.{node}\n{script}"
        (control / "job").write_text(f"export CMWATCH_GUEST={self.kernel}\n{script}\n")
        shutil.copy(HERE / "boot/start", control / "start")
        for name in "log", "console":
            (control / name).touch()
        return command

    @contextlib.contextmanager
    def start(self, script: str) -> Iterator[Machine]:
        """Boots and runs `script` in bash, from the top of the source tree. Leaving the block kills the guest."""
        with contextlib.ExitStack() as stack:
            control = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cmwatch-guest-"))).resolve()
            pair = control / "pair"
            if self.pair:
                for needed in "commands", "shared", "control":
                    (pair / needed).mkdir(parents=True)
                # With one processor, B cannot meet an EmulatorFault.
                b = replace(self, forwards={}, system=None, cpus=1, memory_mib=1024, name=peer.HOSTNAME)
                stack.enter_context(power_supply(pair, b.prepare(pair / "control", "tests/lab/boot/serve", pair, 2)))
            yield Machine(stack.enter_context(running_qemu(self.prepare(control, script, pair, 1))), control)

    def run(self, script: str, timeout: float) -> int:
        """Runs `script` to its end, with its output on ours."""
        with self.start(script) as machine:
            return machine.wait(timeout, sys.stdout.buffer)


def exit_with(main: Callable[[], int]) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        sys.exit(main())
    except GuestError as error:
        print(f"lab: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def port_pair(text: str) -> tuple[int, int]:
    host, guest = text.split(":")
    return int(host), int(guest)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kernel", choices=KERNELS, default=KERNELS[0])
    parser.add_argument("--read", type=Path, action="append", default=[], metavar="DIR", help="share, read-only")
    parser.add_argument("--write", type=Path, action="append", default=[], metavar="DIR", help="share, writable")
    parser.add_argument("--forward", type=port_pair, action="append", default=[], metavar="HOST:GUEST",
                        help=f"forward a TCP port from 127.0.0.1 to {GUEST_ADDRESS}")
    parser.add_argument("--pair", action="store_true", help="add a cable to a second guest")
    parser.add_argument("--iwarp", action="store_true", help="build the siw module")
    parser.add_argument("--count-instructions", action="store_true", help="a nanosecond is one instruction")
    parser.add_argument("--timeout", type=float, default=600, metavar="SECONDS")
    parser.add_argument("--script", type=argparse.FileType(), metavar="FILE", help="a bash script; - is standard input")
    parser.add_argument("command", nargs="*", help="or a command, after --")
    options = parser.parse_args()
    if bool(options.script) == bool(options.command):
        parser.error("give either --script or a command")
    guest = Guest(options.kernel, options.read, options.write, dict(options.forward), pair=options.pair,
                  iwarp=options.iwarp, count_instructions=options.count_instructions)
    return guest.run(options.script.read() if options.script else shlex.join(options.command), options.timeout)


if __name__ == "__main__":
    exit_with(main)
