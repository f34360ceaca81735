"""Four guests, n1 to n4, each with rxe0 at 192.0.2.N, an agent and slurmd. The host drives them.

Slurm and the agents talk over a network of their own, so a fault of the fabric leaves them alone.
"""
import contextlib
import itertools
import os
import shlex
import socket
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from four_hosts.switch import Switch
from guest import BUILD, KERNELS, Guest, power_supply, qemu_path
from peer import Command, Peer, await_condition

NUMBERS = range(1, 5)
RANK = BUILD / "tests/lab/programs/rank"
CMWATCH = Path(os.environ.get("CMWATCH_PROGRAM", BUILD / "agent/cli/cmwatch")).resolve()


class Host(Peer):
    def __init__(self, number: int, directory: Path) -> None:
        super().__init__(directory)
        self.number = number
        self.name = f"n{number}"

    def wake(self) -> None:
        with socket.socket(socket.AF_UNIX) as serial:
            serial.connect(str(self.directory / "serial"))
            serial.sendall(b"\n")
            # QEMU drops what it has not read when the socket closes, and closes its end once it has read all.
            serial.shutdown(socket.SHUT_WR)
            serial.recv(1)

    def plug_cable(self, is_in: bool) -> None:
        with socket.socket(socket.AF_UNIX) as monitor, monitor.makefile("rb") as replies:
            monitor.connect(str(self.directory / "control/monitor"))
            monitor.sendall(f"set_link fabric {'on' if is_in else 'off'}\ninfo status\n".encode())
            assert any(b"VM status" in line for line in replies)

    def agent_log(self) -> str:
        return (self.directory / "agent.log").read_text(errors="replace")


def on_each(hosts: Iterable[Host], script: str) -> None:
    """All at once."""
    for command in [Command(host, script) for host in hosts]:
        assert command.wait(180) == 0, command.output()


class Cluster:
    def __init__(self, hosts: dict[int, Host], fabric: Switch, shared: Path) -> None:
        self.hosts = hosts
        self.fabric = fabric
        self.shared = shared  # all can write there
        self.controller = hosts[1]
        self._jobs = itertools.count()

    def start(self, *hosts: Host) -> None:
        for host in hosts:
            host.power_on(wait=False)
        for host in hosts:
            host.power_on()
        on_each(hosts, "tests/lab/four_hosts/join")
        self.await_idle()

    def await_idle(self) -> None:
        on_each([self.controller], "until [[ $(sinfo -h -o %t) == idle ]]; do sleep 0.3; done")

    def submit(self, **options: object) -> "Job":
        """The options are those of programs/rank.cpp."""
        directory = self.shared / f"job{next(self._jobs)}"
        directory.mkdir()
        return Job(self, directory, [f"{key}={value}" for key, value in options.items()])


class Job:
    """Rank N runs on host N + 1."""

    def __init__(self, cluster: Cluster, directory: Path, options: list[str]) -> None:
        self._cluster = cluster
        self._directory = directory
        self.srun = cluster.controller.spawn("srun", "--job-name", directory.name, "--nodes", len(NUMBERS), RANK,
                                             directory, *options)

    def await_running(self) -> "Job":
        """Until every rank has passed messages."""
        await_condition(lambda: len([*self._directory.glob("*.running")]) == len(NUMBERS) or self.has_ended(), 90,
                        "start of a job")
        assert not self.has_ended(), self.srun.output()
        return self

    def has_ended(self) -> bool:
        return self.srun.poll() is not None

    def pid_on(self, host: Host) -> int:
        return int((self._directory / f"{host.number - 1}.running").read_text().split()[0])

    def number(self) -> str:
        return self._cluster.controller.run("squeue", "--noheader", "--format=%i", "--name",
                                            self._directory.name).strip()

    def record(self) -> tuple[str, str]:
        """Its number and its state, from Slurm, once it has ended."""
        ask = f"squeue --noheader --states=all --format='%i %T' --name {self._directory.name}"
        number, state = self._cluster.controller.run(
            "bash", "-c", f"until {ask} | grep -Ev 'RUNNING|COMPLETING'; do sleep 0.5; done").split()
        return number, state

    def cancel(self, *options: str) -> None:
        self._cluster.controller.run("scancel", *options, "--name", self._directory.name)


@contextlib.contextmanager
def running_cluster(kernel: str = KERNELS[0]) -> Iterator[Cluster]:
    with contextlib.ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cmwatch-cluster-"))).resolve()
        switches = {name: stack.enter_context(contextlib.closing(Switch(root / name, NUMBERS)))
                    for name in ("fabric", "management")}
        hosts = {number: Host(number, root / f"n{number}") for number in NUMBERS}
        (root / "shared").mkdir()
        for number, host in hosts.items():
            for needed in "commands", "control":
                (host.directory / needed).mkdir(parents=True)
            # With one processor, a guest cannot meet an EmulatorFault.
            guest = Guest(kernel, [CMWATCH.parents[2]], [root], cpus=1, memory_mib=1024, name=host.name,
                          cards={name: switch.port(number) for name, switch in switches.items()})
            script = (f"PATH=$PATH:{shlex.quote(str(CMWATCH.parent))} CMWATCH_PAIR={shlex.quote(str(host.directory))} "
                      "tests/lab/boot/serve /dev/ttyS1")
            command = [*guest.prepare(host.directory / "control", script, host.directory, number),
                       "-serial", f"unix:{qemu_path(host.directory / 'serial')},server=on,wait=off"]
            stack.enter_context(power_supply(host.directory, command))
        cluster = Cluster(hosts, switches["fabric"], root / "shared")
        cluster.start(*hosts.values())
        yield cluster
