"""What the benchmarks share: a row of results, timing, the synthetic load and a private agent."""
import contextlib
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from support import BUILD, Agent

PROGRAMS = BUILD / "tests/bench"
PRELOAD = BUILD / "probes/preload/libcmwatch-preload.so"
EVENTS_PER_CONNECTION = 14  # of synthetic_load
Command = Sequence[object]


@dataclass
class Figure:
    what: str
    value: float
    unit: str
    at_most: float | None = None
    at_least: float | None = None
    detail: str = ""

    def __str__(self) -> str:
        target = verdict = ""
        if self.at_most is not None:
            target, verdict = f"<= {self.at_most:g}", "met" if self.value <= self.at_most else "MISSED"
        if self.at_least is not None:
            target, verdict = f">= {self.at_least:g}", "met" if self.value >= self.at_least else "MISSED"
        return f"{self.what:<52} {self.value:>8.4g} {self.unit:<6} {target:<8} {verdict:<6} {self.detail}".rstrip()


def output(command: Command, **options: Any) -> str:
    return str(subprocess.check_output(list(map(str, command)), text=True, timeout=600, **options))


def seconds(command: Command, **options: Any) -> float:
    """No timeout: with one, Python polls for the exit, which blurs short runs."""
    arguments = list(map(str, command))
    start = time.perf_counter()
    subprocess.run(arguments, check=True, stdout=subprocess.DEVNULL, **options)
    return time.perf_counter() - start


def side_by_side(commands: Sequence[Command], rounds: int, **options: Any) -> list[float]:
    """Each command's median time. They take turns, so that a drifting machine affects all alike."""
    times = [[seconds(command, **options) for command in commands] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times)]


def percentile(values: Sequence[float], percent: int) -> float:
    return statistics.quantiles(values, n=100, method="inclusive")[percent - 1]


def load(processes: int, connections: int, duration: float, *flags: object) -> list[str]:
    return list(map(str, [PROGRAMS / "synthetic_load", "--processes", processes, "--connections", connections,
                          "--seconds", duration, *flags]))


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="cmwatch-bench-") as name:
        Path(name).chmod(0o755)  # the agent drops root
        yield Path(name)


@contextlib.contextmanager
def running_agent(config: dict[str, Any] | None = None, kernel: bool = False) -> Iterator[Agent]:
    with scratch() as directory, Agent(directory, *([] if kernel else ["--no-kernel"]), config=config) as agent:
        sources = ["lttng", "tracefs", "kprobe"] if kernel else ["lttng"]
        agent.wait_until(lambda metrics: all(metrics("cmwatch_source_up", source=source) for source in sources))
        yield agent


def settled(agent: Agent, metric: str, expected: int) -> Any:
    """The page once `metric` has reached `expected`, or once the agent admits a loss."""
    return agent.wait_until(lambda metrics: metrics(metric) >= expected or losses(metrics), 120)


def losses(metrics: Any) -> float:
    return float(metrics("cmwatch_events_lost_total") + metrics("cmwatch_source_gaps_total"))


def pid_of(agent: Agent) -> int:
    assert agent.process is not None
    return int(agent.process.pid)


def memory_mib(pid: int, field: str) -> float:
    """`field` is a line of /proc/PID/status."""
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def cpu_seconds(pid: int) -> float:
    """Of all its threads, those that have ended too."""
    return time.clock_gettime((~pid << 3) | 2)  # the id that clock_getcpuclockid(3) returns


def daemons_cpu_seconds() -> float:
    """Of every cmwatch and LTTng process in this pid namespace."""
    total = 0.0
    for path in Path("/proc").glob("[0-9]*/comm"):
        with contextlib.suppress(OSError):
            if path.read_text().startswith(("cmwatch", "lttng")):
                total += cpu_seconds(int(path.parent.name))
    return total


def idle_percent(duration: float) -> float:
    before = daemons_cpu_seconds()
    time.sleep(duration)
    return 100 * (daemons_cpu_seconds() - before) / duration
