"""What a connection costs in instructions. These run in a guest whose clock counts them, so they repeat."""
import contextlib
import itertools
import os
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness import PRELOAD, PROGRAMS, Figure, losses, output, running_agent, scratch
from support import CMWATCH, wait_for

ADDRESS = "192.0.2.1"
CONNECTIONS = 500
FEW = 10
ROTATION = 35  # seconds, by which the agent has filed what it recorded
EVENTS = Path("/sys/kernel/tracing/instances/cmwatch/events")
OPTIONAL_SIGNALS = {"sends": ["ib_mad/*"], "destroy timing": ["cmwatch/cmwatch_destroy_*"],
                    "address errors' owners": ["cmwatch/cmwatch_resolve*"], "QPs": ["cmwatch/cmwatch_qp_*"]}
ports = itertools.count(7000)


def instructions() -> int:
    (line,) = (line for line in Path("/proc/schedstat").read_text().splitlines() if line.startswith("cpu0"))
    return int(line.split()[7])


def instructions_of(pattern: str) -> int:
    """Of the live threads of the processes whose command lines match."""
    pids = subprocess.run(["pgrep", "-f", pattern], capture_output=True, text=True).stdout.split()
    threads = (thread for pid in pids for thread in Path(f"/proc/{pid}/task").iterdir())
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads)


def shares(mode: str = "raw", prefix: Sequence[str] = (), settle: int = 1, address: str = ADDRESS,
           parts: Sequence[str] = ()) -> list[float]:
    """For a connection: the whole host, then each of `parts`. Starting and idling cancel out between two runs."""
    command = [*prefix, str(PROGRAMS / "churn"), mode, address, str(next(ports))]

    def run(count: int) -> list[int]:
        theirs, before = [instructions_of(part) for part in parts], instructions()
        subprocess.run([*command, str(count)], check=True)
        time.sleep(settle)
        return [instructions() - before, *(instructions_of(part) - was for part, was in zip(parts, theirs))]

    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as server:
        try:
            assert server.stdout is not None and server.stdout.readline()
            run(FEW)  # loads the files
            return [(many - few) / CONNECTIONS for many, few in zip(run(FEW + CONNECTIONS), run(FEW))]
        finally:
            os.killpg(server.pid, signal.SIGKILL)


def per_connection(mode: str = "raw", prefix: Sequence[str] = (), settle: int = 1, address: str = ADDRESS) -> float:
    return shares(mode, prefix, settle, address)[0]


@contextlib.contextmanager
def trace_cmd() -> Iterator[None]:
    events = [f"-e{system}" for system in ("rdma_cma", "ib_cma", "ib_mad")]
    with scratch() as directory, subprocess.Popen(["trace-cmd", "record", "-B", "bench", *events], cwd=directory,
                                                  stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as recorder:
        wait_for(lambda: list(directory.glob("trace.dat*cpu0")))
        try:
            yield
        finally:
            recorder.send_signal(signal.SIGINT)


@contextlib.contextmanager
def ours_stopped() -> Iterator[None]:
    """But for the session daemon, with which a traced program has to register."""
    output(["pkill", "-STOP", "^(cmwatch|lttng-consumerd)"])
    try:
        yield
    finally:
        output(["pkill", "-CONT", "^(cmwatch|lttng-consumerd)"])


@contextlib.contextmanager
def without(patterns: Sequence[str]) -> Iterator[None]:
    armed = [file for pattern in patterns for file in EVENTS.glob(f"{pattern}/enable") if file.read_text() == "1\n"]
    for file in armed:
        file.write_text("0")
    yield
    for file in armed:
        file.write_text("1")


def connection() -> Iterator[Figure]:
    def over_bare(what: str, cost: float, at_most: float | None = None) -> Figure:
        return Figure(what, cost / bare, "x", at_most, detail=f"{cost:,.0f} instructions; {bare:,.0f} without us")

    bare = per_connection()
    with trace_cmd():
        yield over_bare("trace-cmd record of rdma_cma, ib_cma and ib_mad", per_connection(settle=2))
    with running_agent(kernel=True) as agent:
        whole, probe, rest = shares(settle=ROTATION, parts=["cmwatch kernel-probe", "cmwatch agent|lttng-"])
        yield over_bare("The whole host, for each connection", whole, 1.3)
        yield Figure("  of which the probe", probe / 1000, "k", 45)
        yield Figure("  of which the agent, with its recording", rest / 1000, "k", 95)
        if losses(agent.metrics()):
            raise RuntimeError("events were lost")
        traced = per_connection(prefix=[CMWATCH, "run", "--"], settle=ROTATION)
        yield over_bare("The whole host, under cmwatch run", traced)
        with ours_stopped():
            in_job = per_connection()
            yield over_bare("Inside the job's own calls", in_job, 1.1)
            preloaded = per_connection(prefix=["env", f"LD_PRELOAD={PRELOAD}"])
            for name, patterns in OPTIONAL_SIGNALS.items():
                with without(patterns):
                    yield Figure(f"  of which {name}", 100 * (in_job - per_connection()) / bare, "%")
        yield Figure("The same with the preload probe, over that", preloaded / in_job, "x", 1.06)


def long_addresses() -> Iterator[Figure]:
    """The recording has them as text, which LTTng copies a byte at a time."""
    addresses = "198.51.100.201", "2001:db8:1234:5678:9abc:def0:1234:5678"
    for address in addresses:
        output(["ip", "address", "add", address, "dev", "v0", *(["nodad"] if ":" in address else [])])
    bare = [per_connection(address=address) for address in addresses]
    with running_agent(kernel=True):
        for address, without_us in zip(addresses, bare):
            cost = per_connection(settle=ROTATION, address=address)
            yield Figure(f"The whole host, with IPv{6 if ':' in address else 4} addresses of full length",
                         cost / without_us, "x", detail=f"{cost:,.0f} instructions; {without_us:,.0f} without us")


def engine() -> Iterator[Figure]:
    ours, raw = per_connection("engine"), per_connection("ready")
    yield Figure("The engine, over raw librdmacm that does the same", ours / raw, "x", 1.1,
                 detail=f"{ours:,.0f} and {raw:,.0f} instructions")


def forks() -> Iterator[Figure]:
    """While another process holds a connection, so that exits are being watched for."""
    def per_process() -> float:
        def run(count: int) -> int:
            before = instructions()
            subprocess.run(["bash", "-c", f"for ((i = 0; i < {count}; i++)); do (:); done"], check=True)
            time.sleep(1)
            return instructions() - before
        return (run(FEW + CONNECTIONS) - run(FEW)) / CONNECTIONS

    bare = per_process()
    with running_agent(kernel=True) as agent, contextlib.ExitStack() as stack:
        for side in "-s", "-c":
            process = subprocess.Popen(["rping", side, "-a", ADDRESS], start_new_session=True)
            stack.callback(os.killpg, process.pid, signal.SIGKILL)
            agent.wait_until(lambda metrics: metrics("rdma_cm_connections", state="listening"))
        agent.wait_until(lambda metrics: metrics("rdma_cm_connections", state="established") == 2)
        output(["pkill", "-STOP", "^rping"])
        cost = per_process()
    yield Figure("A fork and an exit, with the agent over without", cost / bare, "x",
                 detail=f"{cost:,.0f} and {bare:,.0f} instructions")
