"""The rows that need a real CM. They run inside the lab's guest, where every time is emulated."""
import ctypes
import errno
import socket
import statistics
import struct
import time
import timeit
from collections.abc import Iterator

from harness import Figure, idle_percent, percentile, running_agent

ADDRESS = "192.0.2.1"
PORT = 7471
HOLD_BACK = 20  # ms for which the probe waits for other CPUs' records
RDMA_PS_TCP = 0x106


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
        scrape, p99 = 1000 * timeit.timeit(agent.metrics, number=50) / 50, percentile(delays, 99)
        yield Figure("Kernel to /metrics, p99, over hold-back and a scrape", p99 / (HOLD_BACK + scrape), "x", at_most=5,
                     detail=f"{p99:.0f} ms, emulated; median {statistics.median(delays):.0f} ms")
        time.sleep(3)
        yield Figure("Idle with the kernel probe (emulated)", idle_percent(10), "% core")
