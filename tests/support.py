"""What the pipeline and lab tests share: the binaries, waiting, metrics and a running agent."""
import json
import os
import re
import signal
import subprocess
import time
import urllib.request
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("CMWATCH_BUILD", ROOT / "build")).resolve()
CMWATCH = str(BUILD / "agent/cli/cmwatch")
DATA = ROOT / "tests/data"
VERSION = re.findall(r"^  version: '(.*)',", (ROOT / "meson.build").read_text(), re.M)[0]
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
PATIENCE = int(os.environ.get("CMWATCH_PATIENCE", 60))  # seconds that a condition may take


def blocks(page, language):
    """The blocks of code in that language on a page, by its path in the project."""
    fenced = re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)
    return [text for its_language, text in fenced if its_language == language]


def documented(page, start):
    """The shell commands of that page of the manual which begin so."""
    return next(block for block in blocks(f"docs/{page}", "sh") if block.startswith(start))


def wait_for(condition, timeout=PATIENCE, describe=lambda: ""):
    """Returns the first true result of condition(), or fails with describe()."""
    deadline = time.monotonic() + timeout
    while True:
        began = time.monotonic()
        try:
            if result := condition():
                return result
        except FileNotFoundError:  # an agent moves and prunes its files while a condition looks through them
            if began >= deadline:
                raise
        now = time.monotonic()
        assert now < deadline, f"still false after {timeout} s\n{describe()}"
        time.sleep(min(max(0.1, 2 * (now - began)), 1))  # in a guest, asking takes the processor from what is awaited


def cmwatch(*arguments, status=0, **options):
    result = subprocess.run([CMWATCH, *map(str, arguments)], capture_output=True, text=True, timeout=180, **options)
    assert status is None or result.returncode == status, result.stdout + result.stderr
    return result


def recipes():
    """The blocks of code in the manual's recipes for babeltrace2."""
    section = (ROOT / "docs/analyze.md").read_text().partition("## Recipes for babeltrace2")[2]
    return re.findall(r"```(?:sh|python)\n(.*?)```", section, re.S)


def kernel_recipes(traces):
    """The lines that list requests, the ends of attempts, and destroy timeouts."""
    return [subprocess.run(command, shell=True, env={**os.environ, "TRACES": str(traces)}, stdout=subprocess.PIPE,
                           text=True, timeout=120).stdout.splitlines() for command in recipes()[0].splitlines()]


class Metrics:
    """A Prometheus page. metrics("name", label=value) sums the matching series."""

    def __init__(self, text):
        self.text = text
        self._parsed = {}

    def series(self, name):
        """[(labels, value)]. Parsed on demand, because Python is slow in the guest."""
        if name not in self._parsed:
            lines = re.findall(rf"^{name}(?:{{(.*)}})? (\S+)$", self.text, re.M)
            self._parsed[name] = [(dict(re.findall(r'(\w+)="((?:[^"\\]|\\.)*)"', labels)), float(value))
                                  for labels, value in lines]
        return self._parsed[name]

    def __call__(self, name, **labels):
        return sum(value for have, value in self.series(name) if labels.items() <= have.items())

    def by(self, name, *labels):
        """The non-zero sums, by the given labels: {("active", "established"): 3}."""
        sums = {}
        for have, value in self.series(name):
            key = have[labels[0]] if len(labels) == 1 else tuple(have[label] for label in labels)
            if value:
                sums[key] = sums.get(key, 0) + value
        return sums

    def counters(self):
        """Every non-zero rdma_cm counter and histogram count."""
        lines = re.findall(r"^(rdma_cm_\w+_(?:total|count)(?:{.*})?) (\S+)$", self.text, re.M)
        return {series: float(value) for series, value in lines if float(value)}


class Agent:
    """`cmwatch agent` on a free port. Its state, configuration and log are under `directory`."""

    def __init__(self, directory, *flags, config=None, log_format="json"):
        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        self.state = self.directory / "state"
        self.log_path = self.directory / "agent.log"
        (self.directory / "config.json").write_text(json.dumps(config or {}))
        self.command = [CMWATCH, "agent", "--config", str(self.directory / "config.json"), "--state-dir",
                        str(self.state), "--listen", "127.0.0.1:0", "--log-format", log_format, *flags]
        self.process = None
        self.url = None

    def start(self):
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen(self.command, stderr=log)
        wait_for(lambda: "watching" in self.log() or self.process.poll() is not None, describe=self.log)
        assert self.process.poll() is None, self.log()
        self.url = re.search(r"(https?://\S+)/metrics", self.log()).group(1)
        return self

    def stop(self):
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGTERM)
            assert self.process.wait(60) == 0, self.log()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
        cmwatch("agent", "--cleanup", "--state-dir", self.state)

    def spooled_streams(self):
        return [file for file in (self.state / "run/spool").glob("*-apps-*/**/cm_*[0-9]") if file.stat().st_size]

    def corrupt_unread_chunk(self):
        for stream in wait_for(self.spooled_streams):
            with stream.open("r+b") as file:
                file.write(b"\xff" * 64)

    def get(self, path):
        with DIRECT.open(self.url + path, timeout=30) as reply:
            return reply.read().decode()

    def metrics(self):
        return Metrics(self.get("/metrics"))

    def wait_until(self, condition, timeout=PATIENCE):
        """Returns the first page on which condition(metrics) holds."""
        def page():
            metrics = self.metrics()
            return metrics if condition(metrics) else None

        def describe():
            shown = re.findall(r"^rdma_cm_(?!\w+_(?:bucket|sum)\b).* (?!0$)\S+$", self.get("/metrics"), re.M)
            return "\n".join([*shown, self.log()[-4000:]])
        return wait_for(page, timeout, describe)

    def expect(self, name, labels, expected, timeout=PATIENCE):
        """Waits until metrics.by(name, *labels.split()) == expected."""
        return self.wait_until(lambda metrics: metrics.by(name, *labels.split()) == expected, timeout)

    def log(self):
        return self.log_path.read_text()

    def findings(self, kind):
        lines = (json.loads(line) for line in self.log().split("\n")[:-1] if line.startswith("{"))
        return [line for line in lines if line["kind"] == kind]

    def status(self):
        return json.loads(cmwatch("status", "--state-dir", self.state, "--format", "json").stdout)

    def doctor(self, status):
        return cmwatch("doctor", "--state-dir", self.state, status=status).stdout

    def replay(self):
        """Stops the agent, and returns what its recording gives offline."""
        self.stop()
        return Metrics(cmwatch("analyze", "--format", "prometheus", self.state / "traces").stdout)
