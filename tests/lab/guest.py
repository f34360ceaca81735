#!/usr/bin/python3
"""Runs a command as root in a stock Debian kernel that has one Soft-RoCE device. See docs/testing.md."""
import argparse
import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE))  # also when imported as lab.guest
from kernels import METAPACKAGES, GuestError, cached_kernel, find_tool  # noqa: E402

ROOT = HERE.parent.parent
BUILD = Path(os.environ.get("CMWATCH_BUILD", ROOT / "build")).resolve()
KERNELS = list(METAPACKAGES)
GUEST_ADDRESS = "10.0.2.15"  # where forwarded connections arrive


class EmulatorFault(GuestError):
    """QEMU before 8.1 can go on running a breakpoint that the kernel set for a moment, while it patched itself."""

    # The breakpoint's byte, cc, would be just before the marked one.
    CONSOLE = re.compile(r"int3: 0000 .*?Code: [0-9a-f ]* (?!cc)[0-9a-f]{2} <", re.S)


class Machine:
    """A guest that is running its job."""

    def __init__(self, qemu: subprocess.Popen[bytes], control: Path) -> None:
        self._qemu = qemu
        self._control = control

    def running(self) -> bool:
        return self._qemu.poll() is None

    def log(self) -> str:
        """The job's standard output and error so far."""
        return (self._control / "log").read_text(errors="replace")

    def console(self) -> str:
        return (self._control / "console").read_text(errors="replace")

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
            error = EmulatorFault if EmulatorFault.CONSOLE.search(self.console()) else GuestError
            raise error(f"the guest stopped before its job ended. Console:\n{self.console()[-4000:]}")
        return int((self._control / "status").read_text())


def qemu_path(path: Path) -> str:
    return str(path).replace(",", ",,")


def export(tag: str, path: Path, writable: bool) -> list[str]:
    access = "" if writable else ",readonly=on"
    return ["-virtfs", f"local,path={qemu_path(path)},mount_tag={tag},security_model=none,multidevs=remap{access}"]


@dataclass
class Guest:
    """Host directories appear at their own paths. Everything else that the job writes is in memory."""

    kernel: str = KERNELS[0]
    readable: list[Path] = field(default_factory=list)  # besides /usr, /etc, the source and the build
    writable: list[Path] = field(default_factory=list)
    forwards: dict[int, int] = field(default_factory=dict)  # host loopback port: port on GUEST_ADDRESS
    system: Path | None = None  # a root directory to boot under its own systemd; the job then sees only that
    cpus: int = 2
    memory_mib: int = 3072

    def _shares(self) -> list[tuple[Path, bool]]:
        """(directory, writable), parents first, leaving out what a parent already shows."""
        wanted = {path.resolve(): False for path in [Path("/usr"), Path("/etc"), ROOT, *self.readable]}
        wanted |= {path.resolve(): False for path in (BUILD, self.system) if path and path.is_dir()}
        wanted |= {path.resolve(): True for path in self.writable}
        shares: list[tuple[Path, bool]] = []
        for path, writable in sorted(wanted.items()):
            if not path.is_dir():
                raise GuestError(f"cannot share {path}: it is not a directory")
            if writable or not any(path.is_relative_to(parent) for parent, _ in shares):
                shares.append((path, writable))
        return shares

    def _network(self) -> list[str]:
        if not self.forwards:
            return ["-nic", "none"]
        rules = "".join(f",hostfwd=tcp:127.0.0.1:{host}-{GUEST_ADDRESS}:{port}" for host, port in self.forwards.items())
        return ["-netdev", f"user,id=net,restrict=on,ipv6=off{rules}", "-device", "virtio-net-pci,netdev=net,romfile="]

    def _prepare(self, control: Path, script: str) -> list[str]:
        """Fills the control directory, and returns QEMU's command line."""
        kernel = cached_kernel(self.kernel)
        command = [find_tool("qemu-system-x86_64"), "-accel", "tcg,thread=multi", "-cpu", "max", "-nodefaults",
                   "-smp", str(self.cpus), "-m", str(self.memory_mib), "-display", "none", "-no-reboot",
                   "-chardev", f"file,id=console,path={qemu_path(control / 'console')}", "-serial", "chardev:console",
                   "-kernel", str(kernel.image), "-initrd", str(kernel.initramfs),
                   "-append", "console=ttyS0 loglevel=3 panic=-1 mitigations=off", *self._network(),
                   *export("control", control, True), *export("kernel", kernel.tree, False)]
        table = "kernel ro,cache=loose /kernel\n"
        for number, (path, writable) in enumerate(self._shares()):
            command += export(f"share{number}", path, writable)
            table += f"share{number} {'cache=none' if writable else 'ro,cache=loose'} {path}\n"
        (control / "shares").write_text(table)
        if self.system:
            (control / "system").write_text(str(self.system.resolve()))
        else:
            script = f"export CMWATCH_BUILD={shlex.quote(str(BUILD))}\ncd {shlex.quote(str(ROOT))}\n{script}"
        (control / "job").write_text(f"export CMWATCH_GUEST={self.kernel}\n{script}\n")
        shutil.copy(HERE / "boot/start", control / "start")
        for name in ["log", "console"] + (["forwards"] if self.forwards else []):
            (control / name).touch()
        return command

    @contextlib.contextmanager
    def start(self, script: str) -> Iterator[Machine]:
        """Boots and runs `script` in bash, from the top of the source tree. Leaving the block kills the guest."""
        with tempfile.TemporaryDirectory(prefix="cmwatch-guest-") as name:
            command = self._prepare(Path(name), script)
            # QEMU must not outlive us, however we die.
            with subprocess.Popen([find_tool("setpriv"), "--pdeathsig", "KILL", *command],
                                  stdin=subprocess.DEVNULL) as qemu:
                try:
                    yield Machine(qemu, Path(name))
                finally:
                    qemu.kill()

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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernel", choices=KERNELS, default=KERNELS[0])
    parser.add_argument("--read", type=Path, action="append", default=[], metavar="DIR", help="share, read-only")
    parser.add_argument("--write", type=Path, action="append", default=[], metavar="DIR", help="share, writable")
    parser.add_argument("--forward", type=port_pair, action="append", default=[], metavar="HOST:GUEST",
                        help=f"forward a TCP port from 127.0.0.1 to {GUEST_ADDRESS}")
    parser.add_argument("--timeout", type=float, default=600, metavar="SECONDS")
    parser.add_argument("--script", type=argparse.FileType(), metavar="FILE", help="a bash script; - is standard input")
    parser.add_argument("command", nargs="*", help="or a command, after --")
    options = parser.parse_args()
    if bool(options.script) == bool(options.command):
        parser.error("give either --script or a command")
    guest = Guest(options.kernel, options.read, options.write, dict(options.forward))
    return guest.run(options.script.read() if options.script else shlex.join(options.command), options.timeout)


if __name__ == "__main__":
    exit_with(main)
