"""Fixtures for scenarios on a real kernel CM. Each one undoes its changes, because scenarios share a boot."""
import contextlib
import itertools
import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

import rig
from peer import Peer
from siw import BUILDABLE
from support import Agent
from whole_host import watching
from witness import DestroyClock

SCENARIO_SECONDS = 400
MARKERS = {
    "kernel_dependent": "CI also runs it on the newest kernel",
    "matrix_only": "too long for CI",
    "threaded": "the tsan stage runs it",
    "lengthy": "starts early",
    "together": "the file's scenarios that have this mark run in order, in one guest",
    "alone": "no other guest runs meanwhile",
    "spoils_guest": "the next scenario gets a new guest",
    "iwarp": "needs siw, and so a kernel for which it can be built",
    "only_on(*kernels)": "the others cannot be made to do this",
    "any_device": "harms nothing and needs only DEVICE and ADDRESS",
}
ports = itertools.count(20100)


def pytest_configure(config):
    for name, meaning in MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")
    if rig.KERNEL is None and "CMWATCH_DEVICE" not in os.environ:
        raise pytest.UsageError("these scenarios change the kernel's state: run them with tests/lab/run")


def pytest_collection_modifyitems(config, items):
    def possible(item):
        if rig.KERNEL is None:
            return item.get_closest_marker("any_device")
        if (mark := item.get_closest_marker("only_on")) and rig.KERNEL not in mark.args:
            return False
        return rig.KERNEL in BUILDABLE or not item.get_closest_marker("iwarp")

    config.hook.pytest_deselected(items=[item for item in items if not possible(item)])
    items[:] = filter(possible, items)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call():
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail(f"the scenario took over {SCENARIO_SECONDS} s"))
    signal.alarm(SCENARIO_SECONDS)
    yield
    signal.alarm(0)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    if report.skipped:
        report.outcome, report.longrepr = "failed", f"a scenario may not be skipped: {report.longrepr}"
    elif report.when == "call":
        # The guest's files go when it does. With -rP, pytest shows the agents' logs of what passed too.
        logs = {agent.log_path for agent in item.funcargs.values() if isinstance(agent, Agent)}
        if directory := item.funcargs.get("tmp_path"):
            logs |= {*directory.glob("*/agent.log"), *sorted(directory.glob("*.log"))[:6 * report.failed]}
        for log in sorted(logs):
            report.sections.append((f"Captured log {log}", log.read_text(errors="replace")[-12000:]))


@contextlib.contextmanager
def open_directory():
    """Unlike pytest's own: short enough for socket paths, and open to the user that the agent becomes."""
    directory = Path(tempfile.mkdtemp(prefix="lab-"))
    directory.chmod(0o755)
    yield directory
    shutil.rmtree(directory, ignore_errors=True)


@pytest.fixture
def tmp_path():
    with open_directory() as directory:
        yield directory


@pytest.fixture
def start_agent(tmp_path):
    """start_agent(*flags, config=..., log_format=...) returns a running Agent with fresh state."""
    numbers = itertools.count()
    with contextlib.ExitStack() as agents:
        def start(*flags, **options):
            return agents.enter_context(Agent(tmp_path / f"agent{next(numbers)}", *flags, **options))
        yield start


@pytest.fixture
def agent(start_agent):
    return start_agent()


@pytest.fixture(scope="module")
def shared_agent():
    """One agent for the scenarios that are marked `together`: to start and stop one takes longer than many do."""
    with open_directory() as directory, Agent(directory) as shared:
        yield watching(shared)


@pytest.fixture
def faults():
    """Faults that hold processes up. They end before spawn waits for its processes, whatever the fixtures' order."""
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def spawn(tmp_path, faults):
    """spawn(*command, **popen_options) returns a rig.Background, which is killed when the scenario ends."""
    processes = []

    def start(*command, **options):
        log_path = tmp_path / f"{len(processes):03}-{Path(command[0]).name}.log"
        processes.append(rig.Background(log_path, command, **options))
        return processes[-1]

    yield start
    for process in processes:
        process.kill_group()
    faults.close()
    for process in processes:
        process.wait(90)


@pytest.fixture
def new_port():
    """new_port() returns a CM port that nothing in this boot has used."""
    return lambda: next(ports)


@pytest.fixture
def port(new_port):
    return new_port()


@pytest.fixture
def plug(faults):
    plug = rig.Plug()
    faults.callback(plug.release)
    return plug


@pytest.fixture
def device(faults):
    device = rig.Device()
    faults.callback(device.restore)
    return device


@pytest.fixture
def peer(faults):
    """Guest B, running. It stays on for the next scenario, without the processes that this one spawned."""
    peer = Peer()
    peer.power_on()
    faults.callback(peer.kill_spawned)
    return peer


@pytest.fixture
def kernel_timeouts():
    """kernel_timeouts() is how many destroy timeouts there have been during this scenario.

    That is the kernel's own count where its period is 10 s, and otherwise each 10 s that it has spent in a destroy.
    """
    with DestroyClock() if rig.KERNEL == "newest" else rig.KprobeCounter("cm_destroy_id_wait_timeout") as counter:
        yield counter
