"""An ordinary user can neither fool the agent nor gag it, and sees only their own."""
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from emitter import UNREACHABLE
from reports import analyze
from support import BUILD, cmwatch, wait_for

UID = 4242
DEVICE_FATAL, UNACKED = 8, 1
FLOOD = """
import socket, sys
held = []
print(flush=True)
while True:
    for name in "status", "own-status":
        held = [*held[-200:], socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)]
        held[-1].connect_ex(f"{sys.argv[1]}/run/{name}.sock")
"""


def as_user(uid=UID):
    return ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]


@pytest.fixture
def tmp_path():
    """Unlike pytest's own, open to every user."""
    directory = Path(tempfile.mkdtemp())
    directory.chmod(0o755)
    yield directory
    shutil.rmtree(directory)


@pytest.fixture
def user(start_emitter):
    return start_emitter(*as_user())


def ask(agent, command, uid=UID):
    return json.loads(subprocess.run([*as_user(uid), BUILD / "agent/cli/cmwatch", command, "--state-dir", agent.state,
                                      "--format", "json"], capture_output=True, check=True).stdout)


def test_what_a_users_program_says_is_a_claim_and_pages_nobody(agent, user):
    user.emit("destroy_timeout", code=11, value=10**10)
    user.emit("port_event", code=DEVICE_FATAL)
    wait_for(lambda: len(agent.findings("port_down")) == 1, describe=agent.log)
    assert agent.metrics().by("rdma_cm_destroy_timeouts_total", "cause") == {"claimed": 1}
    faults = agent.status()["faults"]
    assert faults and {fault["certainty"] for fault in faults} == {"suspected"}
    assert {owner for fault in faults for owner in fault["owners"]} == {
        f"app[{user.process.pid}] (claimed by uid {UID})"}
    assert agent.replay().by("rdma_cm_destroy_timeouts_total", "cause") == {"claimed": 1}


def test_a_users_own_hang_takes_neither_the_hook_nor_the_bundle_of_the_kernels(start_agent, start_emitter):
    agent = start_agent(config={"incidents": {"hook": ["true"], "keep": 1}})
    user, root = start_emitter(*as_user()), start_emitter()

    def causes():
        return [json.loads(path.read_text())["cause"] for path in agent.state.glob("incidents/*/incident.json")]

    user.emit("destroy_timeout", detail=UNACKED, value=10**10)
    agent.expect("cmwatch_hook_runs_total", "result", {"ok": 1})
    root.emit("destroy_timeout", code=11, value=10**10)
    agent.expect("cmwatch_hook_runs_total", "result", {"ok": 2})
    assert causes() == ["kernel"]
    root.emit("port_event", code=DEVICE_FATAL, device=b"mlx5_1")
    wait_for(lambda: "kept no evidence" in agent.log(), describe=agent.log)
    assert causes() == ["kernel"]


def test_a_loop_of_connects_locks_nobody_out(agent):
    with subprocess.Popen([*as_user(), sys.executable, "-c", FLOOD, agent.state], stdout=subprocess.PIPE) as flood:
        try:
            flood.stdout.readline()
            for _ in range(10):
                assert not agent.status()["only_own"] and ask(agent, "status", UID + 1)["only_own"]
            assert flood.poll() is None
        finally:
            flood.kill()


def test_a_user_sees_the_hosts_faults_and_their_own(agent, user, start_emitter):
    root = start_emitter()
    for app, peer in (user, b"192.0.2.7:1"), (root, b"192.0.2.8:1"):
        app.connect(dst=peer)
        app.connect(UNREACHABLE, -110, id=2, dst=peer)
    root.emit("port_event", code=DEVICE_FATAL, device=b"mlx5_1")
    wait_for(lambda: len(agent.status()["faults"]) == 3, describe=agent.log)
    status, connections = ask(agent, "status"), ask(agent, "connections")
    assert [(fault["cause"], fault["peer"]) for fault in status["faults"]] == [
        ("device_fatal", None), ("silent", "192.0.2.7")]
    assert [row["destination"] for row in connections["connections"]] == ["192.0.2.7:1"]
    shown = json.dumps([status, connections])
    assert "192.0.2.8" not in shown and f"[{root.process.pid}]" not in shown
    everyones = json.loads(cmwatch("connections", "--state-dir", agent.state, "--format", "json").stdout)
    assert len(everyones["connections"]) == 2


def test_a_user_gets_only_their_own_facts_and_no_kinder_verdict(agent):
    agent.stop()
    then = dict.fromkeys(["begin", "known", "last"], time.time_ns())
    mine = {"uid": UID, "pid": 70, "process": "mine", "workload": "slurm:1"}
    theirs = {"uid": 5151, "pid": 5152, "process": "secret", "workload": "slurm:5153"}
    failed = {"kind": "retries_exceeded", "finding": "qp_failed", "device": "mlx5_0"}
    my_qps, their_qps = mine | {"ends": "192.0.2.1 1 2"}, theirs | {"ends": "198.51.100.9 3 4"}
    planted = [
        {"kind": "connected_with", **mine, "qps": [my_qps]}, {"kind": "connected_with", **theirs, "qps": [their_qps]},
        {"kind": "answered", "peer": "192.0.2.1"}, {"kind": "answered", "peer": "198.51.100.9"},
        {"kind": "process_ended", **theirs, "status": 9}, {"kind": "listener_accepts", "service": 5154},
        {"kind": "destroy_waits", **theirs, "id": 1}, {"kind": "link_down", "device": "mlx5_7", **theirs, "id": 2},
        {**failed, **theirs, "peer": "198.51.100.9", "id": 3},
        {**failed, "qps": [my_qps, their_qps], "qps_are_all": True, "words": "of mine or secret", "id": 4},
        {**failed, "qps": [my_qps], "words": "QPs there belonged to mine, secret", "id": 6},
        {"kind": "refused", "pid": 5155, "process": "secret", "peer": "198.51.100.9", "id": 5}]
    with (agent.state / "run/facts.jsonl").open("a") as store:
        store.writelines(json.dumps({"cmwatch_facts": 1, "host": "a", **then, **fact}) + "\n" for fact in planted)
    command = [BUILD / "agent/cli/cmwatch", "facts", "--state-dir", agent.start().state]
    everything, page = (subprocess.check_output([*as_user(uid), *command], text=True) for uid in (0, UID))
    for secret in "secret", "198.51.100.9", '"uid":5151', '"pid":5152', "slurm:5153", '"service":5154', '"pid":5155':
        assert secret in everything and secret not in page
    kinds = [json.loads(line)["kind"] for line in page.splitlines()]
    assert [kinds.count(kind) for kind in ("connected_with", "answered", "link_down", "retries_exceeded")] == [
        1, 1, 1, 2]
    assert "whose user is not known" in page
    assert analyze("--job", 1, "-", input=page)["conclusion"]["outcome"] != "no_rdma_fault"
