"""After each fault the agent is serving, has recovered unaided, and has lost nothing or says that it has."""
import contextlib
import fcntl
import json
import os
import re
import shutil
import signal
import struct
import subprocess
import time
from pathlib import Path

import pytest

from emitter import CONNECTS, REJECTED, UNREACHABLE
from support import PATIENCE, cmwatch, wait_for

GAPS = "cmwatch_source_gaps_total"
PROCESSOR = str(min(os.sched_getaffinity(0)))


def signal_daemon(name, how):
    subprocess.run(["pkill", f"-{how}", "--exact", name], check=True)


def pin(pid):
    subprocess.run(["taskset", "--all-tasks", "--pid", "--cpu-list", PROCESSOR, pid], check=True)


def assert_recovers_and_says_so(agent, start_emitter):
    agent.wait_until(lambda metrics: metrics(GAPS, source="lttng") > 0 and metrics("cmwatch_source_up", source="lttng"))
    start_emitter().connect(UNREACHABLE, -110, count=2)
    agent.wait_until(lambda metrics: metrics(CONNECTS, outcome="unreachable") == 2)


@pytest.mark.parametrize("during_rotation", [False, True])
def test_agent_killed(agent, start_emitter, during_rotation):
    app = start_emitter()
    if during_rotation:
        agent.process.send_signal(signal.SIGSTOP)
        app.connect(REJECTED, 8, count=3)
        (session,) = (agent.state / "run/spool").glob("*-apps-*")
        rotate = subprocess.run(["lttng", "rotate", "--no-wait", session.name], capture_output=True, text=True)
        assert rotate.returncode == 0 or "already pending" in rotate.stderr
    agent.process.kill()
    agent.process.wait()
    app.connect(count=4, id=10)
    expected = {"established": 4, "rejected": 3} if during_rotation else {"established": 4}
    assert agent.start().expect(CONNECTS, "outcome", expected)(GAPS) == 0


def test_agent_killed_inside_a_chunk_counts_nothing_again_that_it_has_shown(start_agent, start_emitter):
    agent, total = start_agent(config={"recording": {"buffer_kib": 65536}}), 200_000
    app = start_emitter()
    agent.process.send_signal(signal.SIGSTOP)
    app.emit("connect", code=REJECTED, status=8, count=total)
    agent.process.send_signal(signal.SIGCONT)
    deadline = time.monotonic() + PATIENCE
    while not (shown := agent.metrics()(CONNECTS)):
        assert time.monotonic() < deadline
    agent.process.kill()
    agent.process.wait()
    app.connect()
    after = agent.start().wait_until(lambda metrics: metrics(CONNECTS, outcome="established"))
    assert shown + after(CONNECTS, outcome="rejected") <= total


def test_daemon_killed(agent, start_emitter):
    start_emitter().connect()
    agent.expect(CONNECTS, "outcome", {"established": 1})
    signal_daemon("lttng-sessiond", "KILL")
    assert_recovers_and_says_so(agent, start_emitter)


def test_consumer_killed(agent, start_emitter):
    start_emitter().connect()
    agent.expect(CONNECTS, "outcome", {"established": 1})
    # On one processor, and ahead of the agent, the daemon refuses each command before its body is sent.
    for pid in [str(agent.process.pid), *subprocess.check_output(["pgrep", "--exact", "lttng-sessiond"]).split()]:
        pin(pid)
    subprocess.run(["chrt", "--all-tasks", "--idle", "--pid", "0", str(agent.process.pid)], check=True)
    signal_daemon("lttng-consumerd", "KILL")
    assert_recovers_and_says_so(agent, start_emitter)
    assert "Broken pipe" not in agent.log()


def test_daemon_stopped(agent, start_emitter):
    app = start_emitter()
    signal_daemon("lttng-sessiond", "STOP")
    app.connect()
    agent.wait_until(lambda metrics: metrics("cmwatch_source_up", source="lttng") == 0)
    assert agent.get("/healthz")
    signal_daemon("lttng-sessiond", "CONT")
    assert_recovers_and_says_so(agent, start_emitter)
    assert agent.metrics()(CONNECTS, outcome="established") == 1


def test_doctor_tells_a_stopped_agent_from_none(agent):
    agent.process.send_signal(signal.SIGSTOP)
    try:
        said = cmwatch("doctor", "--state-dir", agent.state, status=1).stdout
    finally:
        agent.process.send_signal(signal.SIGCONT)
    assert "it runs, and does not answer" in said and "none is within reach" not in said


def test_session_destroyed_by_a_user(agent, start_emitter):
    start_emitter().connect()
    subprocess.run(["lttng", "destroy", "--all"], check=True)
    assert_recovers_and_says_so(agent, start_emitter)
    assert agent.metrics()(CONNECTS, outcome="established") == 1


def test_application_killed_inside_a_tracepoint(agent, start_emitter):
    # About one kill in two lands inside, so twenty all but always do; the gap below proves that one did.
    for _ in range(20):
        app = start_emitter()
        app.emit("destroy_end", count=0, wait=False)
        time.sleep(0.003)
        app.kill()
    agent.wait_until(lambda _: "inside a tracepoint" in agent.log())
    assert_recovers_and_says_so(agent, start_emitter)


@contextlib.contextmanager
def starved(pid):
    """Meanwhile the process could run, but next to never does."""
    pin(pid)
    with subprocess.Popen(["taskset", "--cpu-list", PROCESSOR, "chrt", "--fifo", "1", "sh", "-c",
                           "echo; while :; do :; done"], stdout=subprocess.PIPE) as rival:
        try:
            rival.stdout.readline()
            yield
        finally:
            rival.kill()


@pytest.mark.parametrize("busy_host", [False, True])
def test_application_exits_while_its_buffers_are_made(start_agent, start_emitter, busy_host):
    agent = start_agent(config={"recording": {"buffer_kib": 65536}})
    daemon = subprocess.check_output(["pgrep", "--oldest", "--exact", "lttng-sessiond"], text=True).strip()
    with starved(daemon) if busy_host else contextlib.nullcontext():
        app = start_emitter("env", "LTTNG_UST_REGISTER_TIMEOUT=20")
        app.connect(REJECTED, 8)
        descriptors = Path(f"/proc/{app.process.pid}/fd")
        wait_for(lambda: any(each.is_socket() for each in descriptors.iterdir() if int(each.name) > 2))
        app.process.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            app.process.wait(0.1)  # a program that does not wait for the daemon is gone by now
    assert app.process.wait(PATIENCE) == 0
    assert agent.expect(CONNECTS, "outcome", {"rejected": 1})(GAPS) == 0


def test_overflow_is_counted_exactly_across_chunks(start_agent, start_emitter):
    agent = start_agent(config={"recording": {"buffer_kib": 32}})
    app = start_emitter()
    for turn in range(1, 4):
        app.emit("connect", code=REJECTED, status=8, count=40_000)
        metrics = agent.wait_until(lambda m: m(CONNECTS) + m("cmwatch_events_lost_total") == 40_000 * turn)
    assert metrics("cmwatch_events_lost_total", source="lttng") > 0
    assert agent.replay()("cmwatch_events_lost_total") == metrics("cmwatch_events_lost_total")


@pytest.mark.parametrize("wrapper", [
    "setpriv --reuid=1234 --regid=1234 --clear-groups --inh-caps=+dac_read_search --ambient-caps=+dac_read_search",
    "unshare --pid --fork --kill-child",
    "unshare --time --monotonic=100000 --fork --kill-child",
], ids=["uid", "pid-namespace", "time-namespace"])
def test_other_users_and_namespaces(agent, start_emitter, wrapper):
    native, foreign = start_emitter(), start_emitter(*wrapper.split())
    foreign.connect(count=2)
    native.connect()
    agent.expect("rdma_cm_connections", "state", {"established": 3})
    foreign.kill()
    metrics = agent.expect("rdma_cm_connections", "state", {"established": 1})
    assert (metrics(CONNECTS), metrics(GAPS)) == (3, 0)


def test_full_disk(start_agent, start_emitter):
    disk = Path("/run/small")
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=48m", "small", disk], check=True)
    agent = start_agent(Path("/run/full-disk"))
    agent.stop()
    agent.command[agent.command.index("--state-dir") + 1] = agent.state = disk
    agent.start()
    app = start_emitter()
    subprocess.run(["dd", "if=/dev/zero", f"of={disk}/filler", "bs=64k", "status=none"], check=False)
    app.connect(count=1000)
    agent.wait_until(lambda metrics: metrics("cmwatch_source_up", source="lttng") == 0)
    (disk / "filler").unlink()
    assert_recovers_and_says_so(agent, start_emitter)


def test_corrupt_chunk(agent, start_emitter):
    agent.stop()
    start_emitter().connect(count=50)
    agent.corrupt_unread_chunk()
    assert_recovers_and_says_so(agent.start(), start_emitter)
    assert list((agent.state / "run/quarantine").iterdir())
    agent.stop()
    subprocess.run(["babeltrace2", "-o", "dummy", agent.state / "traces"], check=True)


@pytest.mark.parametrize("with_events", [False, True])
def test_undescribed_packets_are_a_gap_only_if_they_hold_events(agent, start_emitter, with_events):
    app = start_emitter()
    app.connect()
    agent.expect(CONNECTS, "outcome", {"established": 1})
    agent.stop()
    (session,) = (agent.state / "run/spool").glob("*-apps-*")
    chunk = shutil.copytree(max(agent.state.glob("traces/apps-*")), session / "archives/undescribed-0")
    shutil.chown(chunk, session.stat().st_uid)
    for path in chunk.rglob("*"):
        shutil.chown(path, session.stat().st_uid)
        if path.name == "metadata":
            path.write_bytes(b"")
        elif path.parent.name == "64-bit" and path.is_file() and path.stat().st_size and not with_events:
            header = bytearray(path.read_bytes()[:84])
            struct.pack_into("=QQ", header, 48, 8 * len(header), 8 * 4096)  # the content's and the packet's bits
            path.write_bytes(header.ljust(4096, b"\0"))
    agent.start()
    wait_for(lambda: not chunk.exists())
    start_emitter().connect(UNREACHABLE, -110)
    metrics = agent.wait_until(lambda metrics: metrics(CONNECTS, outcome="unreachable"))
    assert (metrics(GAPS) > 0) == (agent.state / "run/quarantine").exists() == with_events


def test_corrupt_checkpoint(agent, start_emitter):
    start_emitter().connect()
    agent.stop()
    (agent.state / "run/checkpoint-lttng.json").write_text('{"version": 1, "bo')
    assert_recovers_and_says_so(agent.start(), start_emitter)
    assert agent.metrics()(CONNECTS, outcome="established") == 0


def test_stalled_log_reader(start_agent, start_emitter):
    agent = start_agent(config={"log": {"burst": 100_000}})
    agent.stop()
    agent.process = subprocess.Popen(agent.command, stderr=subprocess.PIPE, text=True)
    fcntl.fcntl(agent.process.stderr, fcntl.F_SETPIPE_SZ, 4096)
    agent.url = next(found[1] for line in agent.process.stderr if (found := re.search(r"(http://\S+)/metrics", line)))
    start_emitter().connect(REJECTED, 8, count=5000)
    assert agent.expect(CONNECTS, "outcome", {"rejected": 5000})("cmwatch_log_dropped_total") > 0


def test_hook_that_hangs(start_agent, start_emitter):
    agent = start_agent(config={"incidents": {"hook": ["sh", "-c", "trap '' TERM; sleep 987 & wait"],
                                              "hook_timeout": "2s"}})
    app = start_emitter()
    app.emit("destroy_timeout", value=10**10)
    wait_for(lambda: subprocess.run(["pgrep", "-fx", "sleep 987"]).returncode == 0)
    app.connect(id=2)
    agent.expect(CONNECTS, "outcome", {"established": 1})
    agent.expect("cmwatch_hook_runs_total", "result", {"timed_out": 1})
    wait_for(lambda: subprocess.run(["pgrep", "-fx", "sleep 987"]).returncode == 1)


def test_many_peers_and_ids_that_never_end(start_agent, start_emitter):
    agent = start_agent(config={"limits": {"ids": 1000, "peers": 50}, "recording": {"buffer_kib": 32768}})
    app = start_emitter()
    app.emit("connect", code=REJECTED, status=8, count=100_000, dst=b"*")
    app.connect(id=200_000, count=5000)
    metrics = agent.expect(CONNECTS, "outcome", {"rejected": 100_000, "established": 5000}, timeout=120)
    peers = metrics.by("rdma_cm_peer_failures_total", "peer")
    assert (len(peers), peers["other"]) == (51, 100_000 - 50)
    assert 0 < metrics("rdma_cm_connections") <= 1000
    assert metrics("cmwatch_anomalies_total", what="id_evicted") > 0


def test_hostile_names_stay_text(agent, start_emitter):
    app = start_emitter(name=b'a"\n\x1b[2J\xff<b>')
    app.connect(REJECTED, 8, device=b'../../x"} 1\nfake{a="\xc3', dst=b"<script>\n:1")
    metrics = agent.expect(CONNECTS, "outcome", {"rejected": 1})
    subprocess.run(["promtool", "check", "metrics"], input=metrics.text, text=True, check=True)
    assert "\nfake" not in metrics.text
    (line,) = wait_for(lambda: agent.findings("rejected"))
    assert line["process"] == r'a"\x0a\x1b[2J\xff<b>'
    assert "\x1b" not in cmwatch("status", "--state-dir", agent.state).stdout
    agent.stop()
    assert json.loads(cmwatch("analyze", "--format", "json", agent.state / "traces").stdout)
    assert "<script>\\x0a" not in cmwatch("analyze", "--format", "html", agent.state / "traces").stdout
    assert sorted(os.listdir(agent.state)) == ["incidents", "run", "traces"]


def test_an_application_cannot_pose_as_the_kernel_or_crash_the_agent(agent, start_emitter):
    app = start_emitter()
    app.emit("cm_destroy_timeout", origin=3)
    for kind in ["connect_begin", "progress", "connect", "disconnect", "qp_event", "port_event", "call",
                 "destroy_timeout", "inline_thresh"]:
        app.emit(kind, code=255, detail=255, status=-2**31, value=2**63 - 1, extra=-2**63, origin=200, id=7)
    app.connect(REJECTED, 8, origin=2)
    metrics = agent.expect(CONNECTS, "outcome", {"rejected": 1})
    assert wait_for(lambda: agent.findings("rejected"))[0]["origin"] == "preload"
    assert metrics("rdma_cm_destroy_timeouts_total") == agent.replay()("rdma_cm_destroy_timeouts_total") == 0
