"""The rows that need a real CM. They run inside the lab's guest, where every time is emulated."""
import contextlib
import ctypes
import errno
import os
import re
import signal
import socket
import statistics
import struct
import subprocess
import time
from collections.abc import Iterator

from harness import PROGRAMS, Command, Figure, idle_percent, output, percentile, running_agent
from support import CMWATCH, wait_for

ADDRESS = "192.0.2.1"
PORT = 7471
CONNECTIONS = 100
RDMA_PS_TCP = 0x106
CMTIME_SERVER = ["cmtime", "-p", PORT, "-c", CONNECTIONS]
CMTIME_CLIENT = ["cmtime", "-s", ADDRESS, "-p", PORT, "-c", CONNECTIONS]


@contextlib.contextmanager
def listening(command: Command) -> Iterator[None]:
    def ids() -> str:
        return output(["rdma", "resource", "show", "cm_id"])

    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, start_new_session=True) as server:
        try:
            wait_for(lambda: "LISTEN" in ids())
            yield
        finally:
            os.killpg(server.pid, signal.SIGKILL)
    wait_for(lambda: not ids().strip())


def cmtime_seconds(*prefix: str) -> float:
    """The sum of the steps that cmtime times itself."""
    with listening([*prefix, *CMTIME_SERVER]):
        report = output([*prefix, *CMTIME_CLIENT], stderr=subprocess.STDOUT)
    steps = re.findall(r"^[a-z ]+: +([\d.]+) +[\d.]+ +[\d.]+ +[\d.]+$", report, re.M)
    if not steps:
        raise RuntimeError(f"cmtime printed no times:\n{report}")
    return sum(map(float, steps)) / 1000


def paired(what: str, ratios: list[float], at_most: float | None = None, at_least: float | None = None) -> Figure:
    return Figure(f"{what} (emulated)", statistics.median(ratios), "x", at_most, at_least,
                  f"{len(ratios)} pairs, {min(ratios):.2f} to {max(ratios):.2f}")


def typical_cmtime_seconds(*prefix: str) -> float:
    cmtime_seconds(*prefix)  # the emulator translates the code, and LTTng makes the user's buffers
    return statistics.median(cmtime_seconds(*prefix) for _ in range(3))


def cmtime() -> Iterator[Figure]:
    kernel_probe, all_probes = [], []
    for _ in range(3):
        bare = typical_cmtime_seconds()
        with running_agent(kernel=True):
            kernel_probe.append(typical_cmtime_seconds() / bare)
            all_probes.append(typical_cmtime_seconds(CMWATCH, "run", "--") / bare)
    yield paired("cmtime: time with the kernel probe over none", kernel_probe)
    yield paired("cmtime: time with all probes over none", all_probes, at_most=1.03)


def engine_seconds(queue_depth: int) -> float:
    server = [PROGRAMS / "engine_rate", PORT, queue_depth]
    with listening(server):
        return float(output([*server, ADDRESS, CONNECTIONS]))


def engine() -> Iterator[Figure]:
    rounds = [(cmtime_seconds(), engine_seconds(1), engine_seconds(16)) for _ in range(12)][1:]
    yield paired("Engine's rate over cmtime's, same queues", [raw / same for raw, same, _ in rounds], at_least=1)
    yield paired("Engine's rate over cmtime's, 16-deep queues", [raw / deep for raw, _, deep in rounds])


def be_rejected(librdmacm: ctypes.CDLL) -> float:
    """Connects to a port that has no listener. Returns when it did so."""
    cm_id = ctypes.c_void_p()
    peer = struct.pack("=H", socket.AF_INET) + struct.pack("!H4s8x", PORT, socket.inet_aton(ADDRESS))
    if (librdmacm.rdma_create_id(None, ctypes.byref(cm_id), None, RDMA_PS_TCP)
            or librdmacm.rdma_resolve_addr(cm_id, None, peer, 2000) or librdmacm.rdma_resolve_route(cm_id, 2000)):
        raise OSError(ctypes.get_errno(), "cannot resolve our own address")
    start = time.monotonic()
    parameters = struct.pack("PB7xI4x", 0, 0, 0x1234)  # rdma_conn_param with only a QP number
    if librdmacm.rdma_connect(cm_id, parameters) == 0 or ctypes.get_errno() != errno.ECONNREFUSED:
        raise OSError(ctypes.get_errno(), "the connect was not rejected")
    librdmacm.rdma_destroy_id(cm_id)
    return start


def kernel_latency() -> Iterator[Figure]:
    librdmacm = ctypes.CDLL("librdmacm.so.1", use_errno=True)
    delays: list[float] = []
    with running_agent(kernel=True) as agent:
        for count in range(1, 101):
            time.sleep(count % 10 / 100)  # out of step with the probe's timer
            start = be_rejected(librdmacm)
            while agent.metrics()("rdma_cm_rejects_total") < count:
                if time.monotonic() - start > 15:
                    raise RuntimeError(f"reject {count} was never counted")
            delays.append(1000 * (time.monotonic() - start))
        yield Figure("Event to /metrics from the kernel, p99 (emulated)", percentile(delays, 99), "ms", at_most=250,
                     detail=f"median {statistics.median(delays):.0f} ms")
        time.sleep(3)
        yield Figure("Idle with the kernel probe (emulated)", idle_percent(10), "% core")
