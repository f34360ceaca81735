"""The main job with real LTTng and no device: events in, metrics, logs and a recording out."""
import json
import re
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from emitter import CONNECTS, LISTENING, REJECTED, REQUEST_SENT, UNREACHABLE
from support import CMWATCH, Agent, cmwatch, wait_for

NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]


def test_events_reach_metrics_log_and_recording(agent, start_emitter):
    app = start_emitter()
    app.connect(count=3)
    app.connect(REJECTED, 8, id=10, count=2)
    app.emit("disconnect", id=1)
    app.emit("progress", id=20, code=LISTENING, dst=b"")
    metrics = agent.expect("rdma_cm_connections", "state", {"established": 2, "listening": 1})
    assert metrics.by(CONNECTS, "device", "outcome") == {("mlx5_0", "established"): 3, ("mlx5_0", "rejected"): 2}
    assert metrics.by("rdma_cm_rejects_total", "reason") == {"invalid_service_id": 2}
    assert metrics.by("rdma_cm_peer_failures_total", "peer") == {"192.0.2.2": 2}
    assert metrics.by("rdma_cm_disconnects_total", "outcome") == {"clean": 1}
    assert metrics("rdma_cm_connect_duration_seconds_sum", phase="handshake") == pytest.approx(0.006)
    subprocess.run(["promtool", "check", "metrics"], input=metrics.text, text=True, check=True)

    line = wait_for(lambda: agent.findings("rejected"))[0]
    assert (line["source"], line["destination"], line["device"]) == ("192.0.2.1:40000", "192.0.2.2:7471", "mlx5_0")
    assert (line["process"], line["pid"], line["cause"]) == ("app", app.process.pid, "invalid_service_id")
    assert "listens" in line["next_check"]

    assert agent.replay().counters() == metrics.counters()
    trace = subprocess.check_output(["babeltrace2", agent.state / "traces"], text=True)
    rejects = re.findall(r'rdma_cm:connect: .*dst = "192.0.2.2:7471".*outcome = \( "rejected".*status = 8', trace)
    assert len(rejects) == 2


def test_a_text_line_says_what_why_whose_and_what_next(start_agent, start_emitter):
    agent = start_agent(log_format="text")
    app = start_emitter()
    app.connect(UNREACHABLE, -110)
    expected = (f"error peer unreachable: 192.0.2.1:40000 -> 192.0.2.2:7471 device=mlx5_0 owner=app[{app.process.pid}]")
    wait_for(lambda: expected in agent.log(), describe=agent.log)
    assert re.search(r"ETIMEDOUT .*never answered\. Next: check", agent.log())


def test_journal_fields(start_emitter, tmp_path):
    Path("/run/systemd/journal").mkdir(parents=True)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as journal:
        journal.bind("/run/systemd/journal/socket")
        Path("/run/systemd/journal/socket").chmod(0o666)
        journal.settimeout(60)
        agent = subprocess.Popen(Agent(tmp_path, "--no-kernel", log_format="journal").command)
        try:
            while b"watching" not in journal.recv(65536):
                pass
            start_emitter().connect(REJECTED, 28)
            fields = dict(line.split("=", 1) for line in journal.recv(65536).decode().splitlines())
        finally:
            agent.terminate()
            agent.wait()
            shutil.rmtree("/run/systemd")
    assert {"PRIORITY": "4", "CMWATCH_KIND": "rejected", "CMWATCH_CAUSE": "consumer_defined"}.items() <= fields.items()


def test_a_reject_storm_hides_nothing(start_agent, start_emitter):
    agent = start_agent(config={"log": {"interval": "1h"}})
    app = start_emitter()
    app.connect(REJECTED, 28, count=500)
    app.emit("destroy_timeout", value=10**10)
    agent.stop()  # at once: the last events and the summary must not be lost
    (summary,) = agent.findings("suppressed")
    assert (len(agent.findings("rejected")), summary["count"], summary["of"]) == (10, 490, "rejected")
    assert summary["top_peers"] == [{"peer": "192.0.2.2", "count": 490}]
    assert len(agent.findings("destroy_timeout")) == 1


def test_the_summary_comes_on_a_timer(start_agent, start_emitter):
    agent = start_agent(config={"log": {"burst": 1, "interval": "1s"}})
    start_emitter().connect(REJECTED, 28, count=50)
    wait_for(lambda: sum(line["count"] for line in agent.findings("suppressed") + agent.findings("rejected")) == 50)


def test_a_killed_process_takes_its_gauges_down(agent, start_emitter):
    app = start_emitter()
    app.connect(count=2)
    app.emit("connect_begin", id=5)
    app.emit("progress", id=5, code=REQUEST_SENT)
    agent.expect("rdma_cm_connections", "state", {"established": 2, "connecting": 1})
    assert [(item["pid"], item["destination"]) for item in agent.status()["pending"]] == [
        (app.process.pid, "192.0.2.2:7471")]
    app.kill()
    metrics = agent.expect("rdma_cm_connections", "state", {})
    assert metrics.by("rdma_cm_disconnects_total", "outcome") == {"destroyed": 2}
    assert metrics.by(CONNECTS, "outcome") == {"established": 2, "abandoned": 1}
    assert agent.replay().counters() == metrics.counters()


def test_a_restart_counts_what_it_missed_once(agent, start_emitter):
    app = start_emitter()
    app.connect(count=2)
    agent.expect(CONNECTS, "outcome", {"established": 2})
    agent.stop()
    app.connect(REJECTED, 8, id=10, count=3)
    metrics = agent.start().expect(CONNECTS, "outcome", {"rejected": 3})
    assert metrics("rdma_cm_connections", state="established") == 2
    assert metrics("cmwatch_source_gaps_total") == 0
    assert agent.replay().by(CONNECTS, "outcome") == {"established": 2, "rejected": 3}


def test_an_incident_saves_one_bundle_and_runs_the_hook_once(start_agent, start_emitter):
    hook = ["sh", "-c", 'cat >"$0"; id -u >>"$0.runs"', "/dev/shm/hook $(input)"]
    agent = start_agent(config={"incidents": {"hook": hook}})
    app = start_emitter()
    app.emit("destroy_timeout", count=3, code=11, value=10**10)
    agent.expect("cmwatch_hook_runs_total", "result", {"ok": 1})
    (bundle,) = (agent.state / "incidents").iterdir()
    incident = json.loads((bundle / "incident.json").read_text())
    assert [(item["pid"], item["prior_state"]) for item in incident["stuck"]] == [(app.process.pid, "dreq_sent")] * 3
    assert json.loads(Path(hook[-1]).read_text())["stuck"] == incident["stuck"]
    assert Path(hook[-1] + ".runs").read_text() not in ("0\n", "")
    assert f"owner=app[{app.process.pid}]" in cmwatch("status", "--state-dir", agent.state).stdout
    app.emit("destroy_end", count=3)
    agent.expect("rdma_cm_destroys_stuck", "cause", {})
    agent.stop()
    shutil.rmtree(agent.state / "traces")
    assert "} 3\n" in "".join(re.findall(r"rdma_cm_destroy_timeouts_total.*\n",
                                         cmwatch("analyze", "--format", "prometheus", bundle).stdout))


def test_a_failed_hook_is_not_ok_where_sigchld_was_ignored(start_agent, start_emitter):
    before = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        agent = start_agent(config={"incidents": {"hook": ["false"]}})
    finally:
        signal.signal(signal.SIGCHLD, before)
    start_emitter().emit("destroy_timeout", code=11, value=10**10)
    agent.expect("cmwatch_hook_runs_total", "result", {"failed": 1})


def test_a_fault_opens_and_ends_once_and_runs_the_hook_only_if_asked(start_agent, start_emitter):
    agent = start_agent(config={"incidents": {"hook": ["true"], "hook_blames": ["peer_application"]}})
    app = start_emitter()
    app.connect(UNREACHABLE, -110, dst=b"192.0.2.9:1")
    app.connect(REJECTED, 8, id=2, count=2)
    agent.expect("rdma_cm_faults_active", "cause", {"silent": 1, "no_listener": 1})
    assert cmwatch("status", "--state-dir", agent.state).stdout.startswith("Faults: 2")
    agent.expect("cmwatch_hook_runs_total", "result", {"ok": 1})
    (bundle,) = (agent.state / "incidents").iterdir()
    assert json.loads((bundle / "incident.json").read_text())["cause"] == "no_listener"
    app.connect(id=9)
    agent.expect("rdma_cm_faults_active", "cause", {"silent": 1})
    agent.stop()
    assert [line["cause"] for line in agent.findings("fault")] == ["silent", "no_listener"]
    assert [(line["cause"], line["effects"]) for line in agent.findings("fault_end")] == \
        [("no_listener", {"rejected": 2})]


def test_the_recording_is_bounded(start_agent, start_emitter):
    agent = start_agent(config={"recording": {"max_mib": 1}})
    app = start_emitter()
    for turn in range(1, 4):
        app.connect(REJECTED, 8, count=3000)
        agent.expect(CONNECTS, "outcome", {"rejected": 3000 * turn})
    agent.wait_until(lambda metrics: metrics("cmwatch_chunks_pruned_total") > 0 and sum(
        file.stat().st_size for file in (agent.state / "traces").rglob("*")) <= 2**20)


def test_old_chunks_are_pruned(start_agent, start_emitter):
    agent = start_agent(config={"recording": {"max_age": "1s"}})
    start_emitter().connect()
    agent.wait_until(lambda metrics: metrics(CONNECTS) == 1 and metrics("cmwatch_chunks_pruned_total") > 0
                     and not list((agent.state / "traces").glob("apps-*")))


def test_http_is_not_served_by_root(agent):
    status = Path(f"/proc/{agent.process.pid}/status").read_text()
    assert "0" not in re.search(r"Uid:(.*)", status)[1].split()
    assert re.search(r"CapPrm:\s+0+\n", status)


def test_a_blind_agent_shows_no_zeros(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "/nonexistent")
    with Agent(tmp_path, "--no-kernel") as agent:
        metrics = agent.wait_until(lambda _: agent.findings("source_down"))
        assert "install lttng-tools" in agent.findings("source_down")[0]["reason"]
        assert metrics("cmwatch_coverage", signal="connections") == 0
        assert not re.search(r"^rdma_cm_(connect|destroy)", metrics.text, re.M)
        assert "unknown" in cmwatch("status", "--state-dir", agent.state).stdout
        with pytest.raises(OSError, match="503"):
            agent.get("/readyz")
    monkeypatch.undo()


def test_a_host_without_rdma_gets_no_warnings(agent):
    agent.stop()
    assert {json.loads(line)["level"] for line in agent.log().splitlines()} == {"info"}


def test_nohup_is_honoured(start_emitter, tmp_path):
    agent = Agent(tmp_path, "--no-kernel")
    agent.command.insert(0, "nohup")
    with agent:
        agent.process.send_signal(signal.SIGHUP)
        for count in (1, 2, 3):
            start_emitter().connect()
            agent.expect(CONNECTS, "outcome", {"established": count})


def test_a_second_agent_is_refused(agent, tmp_path):
    same_port = cmwatch("agent", "--listen", agent.url.split("//")[1], "--state-dir", tmp_path / "other", status=1)
    same_state = cmwatch("agent", "--listen", "127.0.0.1:0", "--state-dir", agent.state, status=1)
    assert "--listen" in same_port.stderr and same_port.stderr.count("\n") == 1
    assert "another agent" in same_state.stderr and same_state.stderr.count("\n") == 1
    assert agent.metrics()("cmwatch_source_up", source="lttng") == 1


def test_an_unwritable_directory_gets_one_line():
    result = cmwatch("agent", "--listen", "127.0.0.1:0", "--state-dir", "/proc/cmwatch", status=1)
    assert "/proc/cmwatch" in result.stderr and "--state-dir" in result.stderr and result.stderr.count("\n") == 1


def test_an_ordinary_user_gets_a_private_daemon(start_emitter):
    home = Path("/dev/shm/home")
    as_user = [*NOBODY, "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search", "env", f"HOME={home}"]
    agent = Agent(home, "--no-kernel")
    home.chmod(0o777)
    agent.command = as_user + agent.command
    try:
        agent.start()
        assert "private LTTng session daemon" in agent.log()
        start_emitter(*as_user).connect()
        agent.expect(CONNECTS, "outcome", {"established": 1})
    finally:
        agent.stop()
    subprocess.run([*as_user, CMWATCH, "agent", "--cleanup", "--state-dir", agent.state], check=True)
    wait_for(lambda: subprocess.run(["pgrep", "lttng-sessiond"]).returncode == 1)
