"""Sessions that a user records with plain lttng."""
import os
import pty
import re
import subprocess

import pytest
from emitter import ESTABLISHED
from reports import LOGS, analyze
from support import CMWATCH, wait_for


def lttng(*arguments):
    return subprocess.run(["lttng", *map(str, arguments)], capture_output=True, text=True, check=True,
                          timeout=120).stdout


@pytest.fixture
def record(tmp_path, monkeypatch):
    """record(subbuffer_size) starts a session of every provider, and returns its directory."""
    monkeypatch.setenv("LTTNG_HOME", str(tmp_path))

    def start(subbuffer_size):
        subprocess.run(["lttng-sessiond", "--daemonize", "--no-kernel"], check=True)
        lttng("create", "mine", "--output", tmp_path / "session")
        lttng("enable-channel", "--userspace", "--subbuf-size", subbuffer_size, "--num-subbuf", 2, "channel")
        lttng("enable-event", "--userspace", "--all", "--channel", "channel")
        lttng("start")
        return tmp_path / "session"
    return start


def test_connections_that_span_rotations(record, start_emitter):
    session = record("4M")
    emitter = start_emitter()
    for _ in range(3):
        emitter.emit("connect_begin", count=5000)
        lttng("rotate")
        emitter.emit("connect", code=ESTABLISHED, value=2_000_000, count=5000)
        emitter.emit("disconnect", count=5000)
    lttng("destroy")
    report = analyze(session)
    assert report["totals"]["attempts"]["active"] == {"established": 15000}
    assert report["totals"]["disconnects"] == {"clean": 15000}
    assert report["latency"]["handshake"]["p99"] == 0.002
    assert (report["warnings"], report["losses"]["events"]) == ([], {})


def test_percentiles(record, start_emitter):
    session = record("1M")
    emitter = start_emitter()
    for milliseconds in range(1, 201):
        emitter.emit("connect_begin", id=milliseconds)
        emitter.emit("connect", id=milliseconds, code=ESTABLISHED, value=milliseconds * 1_000_000)
    lttng("destroy")
    assert analyze(session)["latency"]["handshake"] == pytest.approx(
        {"count": 200, "min": 0.001, "p50": 0.1, "p90": 0.18, "p99": 0.198, "max": 0.2}, rel=0.01)


def test_discarded_events_are_counted_across_chunks(record, start_emitter):
    session = record("4k")
    emitter = start_emitter()
    for _ in range(2):
        emitter.emit("connect_begin", count=100_000)
        lttng("rotate")
    lttng("stop")
    discarded = int(re.search(r"Discarded events: (\d+)", lttng("list", "mine")).group(1))
    lttng("destroy")
    assert discarded > 0
    assert analyze(session)["losses"]["events"] == {"lttng": discarded}


def test_a_long_run_shows_progress_on_a_terminal():
    screen, terminal = pty.openpty()
    os.set_blocking(screen, False)
    with subprocess.Popen([CMWATCH, "analyze", "-"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL,
                          stderr=terminal) as process, open(screen, "rb", 0) as shown, open(terminal, "wb"):
        def feed_and_look():
            process.stdin.write((LOGS / "storm.dmesg").read_bytes() * 100)
            return b"cmwatch: read " in (shown.read() or b"")
        wait_for(feed_and_look)
    assert process.returncode == 0
