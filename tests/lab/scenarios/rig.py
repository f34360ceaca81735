"""The guest's network, and what the kernel itself says about it. conftest.py makes fixtures of these."""
import contextlib
import os
import re
import signal
import subprocess
from pathlib import Path

from support import BUILD, wait_for

DEVICE = os.environ.get("CMWATCH_DEVICE", "rxe0")
ADDRESS = os.environ.get("CMWATCH_ADDRESS", "192.0.2.1")
ADDRESS6 = "2001:db8::1"
PEER_ADDRESS = "192.0.2.2"  # guest B
DEAD_PEER = "192.0.2.9"  # resolves, and never answers
NO_SUCH_HOST = "192.0.2.77"  # does not resolve
NETDEV = "v0"
KERNEL = os.environ.get("CMWATCH_GUEST")  # "5.10", "6.1", "6.12" or "newest"; None outside the guest
PROGRAMS = BUILD / "tests/lab/programs"
ODD_USER = PROGRAMS / "odd_user"
TRACEFS = Path("/sys/kernel/tracing")


def succeeded(status, output):
    """Whether a program ended well. Every check of an exit status that may be rping's goes through this.

    When it is done, rping closes its event channel under its own thread, which may then exit with 255. rdma-core mends
    that in commit f3ae6534a, which Debian 12 lacks.
    """
    return status == 0 or (status == 255 and "rdma_get_cm_event: Bad file descriptor" in output)


def run(*command, status=0, timeout=120, **options):
    """Runs a command to its end, and returns its standard output and error together."""
    result = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
                            timeout=timeout, **options)
    assert status in (None, result.returncode) or (status == 0 and succeeded(result.returncode, result.stdout)), \
        f"{command}: status {result.returncode}\n{result.stdout}"
    return result.stdout


def ip(*lines, prefix=()):
    run(*prefix, "ip", "-batch", "-", input="".join(f"{line}\n" for line in lines))


class Background(subprocess.Popen):
    """A process in a group of its own, whose output goes to a file."""

    def __init__(self, log_path, command, **options):
        self.log_path = log_path
        with log_path.open("w") as log:
            defaults = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, "start_new_session": True}
            super().__init__(list(map(str, command)), **{**defaults, **options})

    def owner(self):
        """As cmwatch names a process."""
        return f"{Path(self.args[0]).name}[{self.pid}]"

    def output(self):
        return self.log_path.read_text(errors="replace")

    def wait_for_output(self, text, timeout=60):
        wait_for(lambda: text in self.output(), timeout, self.output)

    def kill_group(self):
        """Does not wait: a process whose destroy is stuck stays until the plug is pulled."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)


def cm_ids(state=None):
    """The kernel's ids that have a device, as lines of `rdma resource show cm_id`."""
    lines = run("rdma", "resource", "show", "cm_id").splitlines()
    return [line for line in lines if state is None or f" state {state} " in line]


def wait_for_listener(port):
    wait_for(lambda: any(f":{port} " in line + " " for line in cm_ids("LISTEN")), describe=cm_ids)


def cm_counter(group, message):
    """group is tx_msgs, tx_retries, rx_msgs or rx_duplicates; message is req, rep, rtu, rej, dreq and so on."""
    return int(Path(f"/sys/class/infiniband/{DEVICE}/ports/1/cm_{group}/{message}").read_text())


def cm_counters():
    """{(group, message): count}. They start again at zero when the device is added."""
    files = Path(f"/sys/class/infiniband/{DEVICE}/ports/1").glob("cm_*/*")
    return {(file.parent.name.removeprefix("cm_"), file.name): int(file.read_text()) for file in files}


def restore_link():
    """After either end of it was down, which costs the neighbours and the IPv6 address."""
    ip(f"link set {NETDEV} up", "link set v1 up", f"address replace {ADDRESS6}/64 dev {NETDEV} nodad",
       f"neighbour replace {DEAD_PEER} lladdr 02:00:00:00:00:09 dev {NETDEV} nud permanent")


class Plug:
    """A queue that holds every packet, so that the CM's sends never complete and its destroys hang."""

    def __init__(self):
        self.inserted = False

    def insert(self):
        run("tc", "qdisc", "add", "dev", NETDEV, "root", "plug", "limit", 10_000_000)
        self.inserted = True

    def release(self):
        if self.inserted:
            run("tc", "qdisc", "del", "dev", NETDEV, "root")
            self.inserted = False

    def held(self):
        """How many packets wait in the queue."""
        return int(re.search(r"backlog \S+ (\d+)p", run("tc", "-s", "qdisc", "show", "dev", NETDEV)).group(1))

    def hang_destroys(self, spawn, port, processes=8):
        """Returns killed processes, each stuck in a destroy of a connect to DEAD_PEER until release()."""
        self.insert()
        # Soft-RoCE completes about 64 sends before it stalls.
        clients = [spawn(ODD_USER, "flood", DEAD_PEER, port)]
        clients[0].wait_for_output("connecting")
        while len(clients) < processes:
            clients.append(spawn(ODD_USER, "connect-later", DEAD_PEER, port))
            clients[-1].wait_for_output("rdma_connect: 0")
        for client in clients:
            client.kill_group()
        return clients


class Device:
    """Removes and restores the Soft-RoCE device."""

    def __init__(self):
        self._removal = None

    def present(self):
        return Path("/sys/class/infiniband", DEVICE).exists()

    def begin_removal(self):
        """Returns the `rdma link delete` process, which ends once every user has closed the device."""
        self._removal = subprocess.Popen(["rdma", "link", "delete", DEVICE])
        return self._removal

    def remove(self):
        assert self.begin_removal().wait(60) == 0

    def restore(self):
        if self._removal is not None:
            self._removal.wait(60)
            self._removal = None
        if not self.present():
            run("modprobe", "-a", "rdma_rxe", "rdma_ucm")
            run("rdma", "link", "add", DEVICE, "type", "rxe", "netdev", NETDEV)


def define_probe(line):
    # Truncating this file would delete everyone's kprobes, and Python's append mode seeks, which it refuses.
    descriptor = os.open(TRACEFS / "kprobe_events", os.O_WRONLY | os.O_APPEND)
    try:
        os.write(descriptor, f"{line}\n".encode())
    finally:
        os.close(descriptor)


class KprobeCounter:
    """Counts calls of a kernel function with a kprobe and a tracefs instance that are not the product's."""

    def __init__(self, function):
        self._function = function
        self._name = f"lab_{function}"
        self._instance = TRACEFS / "instances" / self._name

    def __enter__(self):
        define_probe(f"p:lab/{self._name} {self._function}")
        self._instance.mkdir()
        (self._instance / f"events/lab/{self._name}/enable").write_text("1")
        return self

    def __exit__(self, *_):
        self._instance.rmdir()
        define_probe(f"-:lab/{self._name}")

    def __call__(self):
        return int(re.search(rf"{self._name}\s+(\d+)", (TRACEFS / "kprobe_profile").read_text()).group(1))
