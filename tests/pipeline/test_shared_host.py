"""An ordinary user can neither fool the agent nor gag it, and sees only their own."""
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from emitter import UNREACHABLE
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
