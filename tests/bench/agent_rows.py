"""The running agent under synthetic load: wire-ups, latency, idling, scrapes and the soak."""
import http.client
import os
import statistics
import subprocess
import time
import timeit
import zlib
from collections.abc import Iterator

from harness import (EVENTS_PER_CONNECTION, Figure, cpu_seconds, idle_percent, load, losses, memory_mib, output,
                     percentile, pid_of, running_agent, scratch, seconds, settled)
from support import Agent

POSSIBLE_CPUS = "/sys/devices/system/cpu/possible"
ROTATION = 1  # seconds from one chunk of a busy host's recording to the next


def wire_up(connections: int, duration: int, max_mib: int) -> Iterator[Figure]:
    total, name = 512 * connections, f"Wire-up of 512 x {connections} in {duration} s"
    with running_agent() as agent:
        output(load(512, connections, duration))
        metrics = settled(agent, "rdma_cm_disconnects_total", total)
        missing = 2 * total - metrics("rdma_cm_connects_total") - metrics("rdma_cm_disconnects_total")
        events = total * EVENTS_PER_CONNECTION
        yield Figure(f"{name}: lost", abs(missing) + losses(metrics), "events", at_most=0, detail=f"of {events}")
        yield Figure(f"{name}: peak RSS", memory_mib(pid_of(agent), "VmHWM"), "MiB", at_most=max_mib,
                     detail=f"{memory_mib(pid_of(agent), 'RssShmem'):.0f} MiB of it is LTTng's shared buffers")
        yield Figure(f"{name}: agent CPU an event", 1e6 * cpu_seconds(pid_of(agent)) / events, "us")


def wire_ups() -> Iterator[Figure]:
    small = list(wire_up(32, 2, 40))
    yield from small
    large = list(wire_up(320, 20, 128))
    yield from large
    yield Figure("Ten times the load: CPU an event, large over small", large[-1].value / small[-1].value, "x",
                 at_most=1.25, detail="1 is linear")


def latency() -> Iterator[Figure]:
    count = 100
    seen: list[float] = []
    with running_agent() as agent, \
            subprocess.Popen(load(1, count, 20, "--stamps"), stdout=subprocess.PIPE, text=True) as generator:
        while len(seen) < count:
            counted = agent.wait_until(lambda metrics: metrics("rdma_cm_connects_total") > len(seen))
            seen += [time.monotonic()] * (int(counted("rdma_cm_connects_total")) - len(seen))
        emitted = [int(line) / 1e9 for line in generator.communicate()[0].split()]
    delays = [end - start for start, end in zip(emitted, seen, strict=True)]
    p99 = percentile(delays, 99)
    yield Figure("A program to /metrics, p99, over a rotation", p99 / ROTATION, "x", at_most=2,
                 detail=f"{p99:.2f} s; median {statistics.median(delays):.2f} s, polled every 0.1 s")


def disk_bytes(agent: Agent) -> int:
    return int(output(["du", "--summarize", "--bytes", agent.state]).split()[0])


def idle_after_a_job(name: str, max_percent: float) -> Iterator[Figure]:
    with running_agent() as agent:
        output(load(1, 10, 0.1))  # so that the buffers exist
        settled(agent, "rdma_cm_disconnects_total", 10)
        time.sleep(3)
        before = disk_bytes(agent)
        yield Figure(f"{name}, daemons included", idle_percent(20), "% core", at_most=max_percent)
        yield Figure(f"{name}: disk growth in 20 s", disk_bytes(agent) - before, "bytes", at_most=0)


def idle() -> Iterator[Figure]:
    yield from idle_after_a_job("Idle", 0.3)
    with scratch() as directory:
        (directory / "possible").write_text("0-255\n")
        output(["mount", "--bind", directory / "possible", POSSIBLE_CPUS])  # in our own mount namespace
        try:
            yield from idle_after_a_job("Idle with 256 possible CPUs", 2)
        finally:
            output(["umount", "--lazy", POSSIBLE_CPUS])


def scrape_seconds(agent: Agent, encoding: str) -> float:
    connection = http.client.HTTPConnection(str(agent.url).removeprefix("http://"))
    start = time.perf_counter()
    connection.request("GET", "/metrics", headers={"Accept-Encoding": encoding})
    connection.getresponse().read()
    return time.perf_counter() - start


def scrape() -> Iterator[Figure]:
    with running_agent({"limits": {"owners": 64}}) as agent:
        output(load(100, 200, 2, "--failures", "--devices", 41, "--peers", 997))
        page = settled(agent, "rdma_cm_connects_total", 20_000).text
        if 'peer="other"' not in page or 'owner="other"' not in page:
            raise RuntimeError("the load did not reach the label caps")
        size = f"{sum(not line.startswith('#') for line in page.splitlines())} series, {len(page) // 1024} KiB"
        packing = min(timeit.repeat(lambda: zlib.compress(page.encode()), number=1))
        for encoding in ("identity", "gzip"):
            median = statistics.median(scrape_seconds(agent, encoding) for _ in range(50))
            yield Figure(f"Scrape at every cap, {encoding}, over zlib on its page", median / packing, "x", at_most=2,
                         detail=f"{1000 * median:.1f} ms and {1000 * packing:.1f} ms; {size}")


def soak() -> Iterator[Figure]:
    """Short jobs, good and bad, for 20 minutes. The recording is small, so that it is pruned all the time."""
    warm_up, duration = 5 * 60, 20 * 60
    memory: list[float] = []
    descriptors: list[float] = []
    attempts = 0
    with running_agent({"recording": {"max_mib": 16}}) as agent:
        pid, start = pid_of(agent), time.monotonic()
        while time.monotonic() - start < duration:
            seconds(load(4, 100, 2, "--peers", 997))  # which ends the faults
            seconds(load(4, 50, 2, "--failures", "--timeouts", "--peers", 997))
            attempts += 600
            metrics = settled(agent, "rdma_cm_connects_total", attempts)
            if time.monotonic() - start > warm_up:
                memory.append(memory_mib(pid, "VmRSS"))
                descriptors.append(len(os.listdir(f"/proc/{pid}/fd")))
    yield Figure("Soak: lost", abs(attempts - metrics("rdma_cm_connects_total")) + losses(metrics), "events", at_most=0,
                 detail=f"{attempts} attempts, {metrics('cmwatch_chunks_pruned_total'):.0f} chunks pruned, "
                        f"{metrics('rdma_cm_faults_total'):.0f} faults, {metrics('rdma_cm_faults_active'):.0f} lasting")
    # A sample may catch a scrape's socket or a chunk that is being read.
    for name, samples, unit, limit in (("RSS", memory, "MiB", 1), ("descriptors", descriptors, "", 2)):
        first, last = statistics.median(samples[:15]), statistics.median(samples[-15:])
        yield Figure(f"Soak: growth of {name} from minute 5 to 20", last - first, unit, at_most=limit,
                     detail=f"{first:.4g} to {last:.4g}")
    late = memory[len(memory) * 2 // 3:]
    yield Figure("Soak: growth of RSS from minute 15, with a full store",
                 statistics.median(late[-15:]) - statistics.median(late[:15]), "MiB", at_most=1)
