"""connections, status --watch and bundle, with a real agent. The lab has them on real QPs and devices."""
import fcntl
import json
import os
import pty
import select
import struct
import subprocess
import tarfile
import termios
from pathlib import Path

import pytest

from emitter import CONNECTS, LISTENING, REJECTED, REQUEST_SENT
from support import CMWATCH, PATIENCE, Metrics, cmwatch


def connections(agent, *flags):
    return json.loads(cmwatch("connections", "--state-dir", agent.state, "--format", "json", *flags).stdout)


def test_connections_lists_what_lives_and_says_what_it_cannot_see(agent, start_emitter):
    app, odd = start_emitter(), start_emitter(name=b"a\tb\n\x1b[2J")
    app.connect(count=3)
    app.emit("disconnect", id=1)
    app.emit("progress", id=20, code=LISTENING, dst=b"")
    odd.emit("connect_begin", dst=b"[2001:db8::2]:7471", device=b"mlx5_1")
    odd.emit("progress", code=REQUEST_SENT, dst=b"[2001:db8::2]:7471", device=b"mlx5_1")
    agent.expect("rdma_cm_connections", "state", {"established": 2, "listening": 1, "connecting": 1})

    listed = connections(agent)
    assert listed["coverage"] == {"connections": 1, "qps": 0}
    assert [(c["state"], c["device"], c["destination"], c["pid"], c["qp"]) for c in listed["connections"]] == [
        *2 * [("established", "mlx5_0", "192.0.2.2:7471", app.process.pid, None)],
        ("connecting", "mlx5_1", "[2001:db8::2]:7471", odd.process.pid, None)]
    assert all(0 < c["seconds"] < PATIENCE for c in listed["connections"])
    for flags, count in [(["--peer", "2001:DB8:0::2"], 1), (["--peer", "192.0.2.2:7471"], 2),
                         (["--peer", "192.0.2.2:1"], 0), (["--device", "mlx5_0"], 2), (["--pid", odd.process.pid], 1),
                         (["--job", "slurm:1"], 0), (["--job", "app"], 2), (["--peer", "::ffff:192.0.2.2:7471"], 2),
                         (["--device", "mlx5_0", "--pid", odd.process.pid], 0)]:
        assert len(connections(agent, *flags)["connections"]) == count, flags

    titles, *rows, partial, blind = cmwatch("connections", "--state-dir", agent.state).stdout.splitlines()
    assert len(rows) == 3 and rows[2][titles.index("OWNER"):].startswith("a\\x09b\\x0a\\x1b[2J[")
    assert "CM may be missing" in partial and blind.startswith("QPs are missing")
    assert "expected an IP address" in cmwatch("connections", "--peer", "node7", status=2).stderr
    agent.stop()
    assert "start `cmwatch agent`" in cmwatch("connections", "--state-dir", agent.state, status=1).stderr


def test_a_long_list_arrives_whole(agent, start_emitter):
    app = start_emitter()
    for first in range(1, 20_000, 2000):
        app.connect(id=first, count=2000, dst=b"*")
        agent.expect("rdma_cm_connections", "state", {"established": first + 1999})
    assert len({c["destination"] for c in connections(agent)["connections"]}) == 20_000


def test_watch_follows_the_agent_through_a_restart(agent, start_emitter):
    command = [CMWATCH, "status", "--watch", "--format", "json", "--state-dir", agent.state]
    with subprocess.Popen(["timeout", str(3 * PATIENCE), *command], stdout=subprocess.PIPE, text=True) as watch:
        pages = map(json.loads, watch.stdout)
        assert next(pages)["connections"]["established"] == 0
        start_emitter().connect(count=2)
        assert any(page["connections"]["established"] == 2 for page in pages)
        agent.stop()
        assert "connections" not in next(page for page in pages if "error" in page)
        agent.start()
        assert any("connections" in page for page in pages)
        watch.stdout.close()
        assert watch.wait(PATIENCE) != 124  # it ends with its reader


def test_watch_fits_a_terminal(agent):
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("HHHH", 8, 200, 0, 0))
    drawn = b""
    with subprocess.Popen([CMWATCH, "status", "--watch", "--state-dir", agent.state], stdout=terminal) as watch:
        while drawn.count(b"\x1b[H") < 2 and select.select([screen], [], [], PATIENCE)[0]:
            drawn += os.read(screen, 4096)
        watch.terminate()
    page = drawn.split(b"\x1b[H")[1].decode()
    assert page.count("\n") == 7 and "Faults" in page and "more lines" in page


def unpack(bundle):
    with tarfile.open(bundle) as archive:
        return {member.name.partition("/")[2]: archive.extractfile(member).read() for member in archive}


def analyze(bundle):
    return Metrics(cmwatch("analyze", "--format", "prometheus", bundle).stdout)


def test_a_bundle_has_the_latest_events_and_no_secret(start_agent, start_emitter, tmp_path):
    secret = subprocess.check_output(["openssl", "passwd", "-6", "hunter2"], text=True).strip()
    agent = start_agent(config={"basic_auth": {"prometheus": secret}, "incidents": {"hook": ["true", "hunter3"]}})
    (agent.state / "traces/apps-planted").symlink_to(agent.directory / "config.json")
    start_emitter().connect(REJECTED, 8, count=2)
    bundle = tmp_path / "out.tar.gz"
    result = cmwatch("bundle", "--state-dir", agent.state, "--output", bundle)

    files = unpack(bundle)
    assert {name.partition("/")[0] for name in files} == {"incident.json", "host.json", "kernel-messages.txt", "traces"}
    assert not any(word in content for content in files.values() for word in [secret.encode(), b"hunter"])
    assert "apps-planted" in result.stderr and bundle.stat().st_mode & 0o077 == 0
    incident = json.loads(files["incident.json"])
    assert (incident["version"], incident["top_peers"]) == (1, [{"peer": "192.0.2.2", "failures": 2}])
    assert "faults" in incident
    assert json.loads(files["host.json"])["versions"]["kernel"] == os.uname().release
    assert analyze(bundle).by(CONNECTS, "outcome") == {"rejected": 2}


def test_a_bundle_without_an_agent_says_what_it_lacks(agent, start_emitter, tmp_path):
    start_emitter().connect(count=3)
    agent.stop()
    result = cmwatch("bundle", "--state-dir", agent.state, "--output", tmp_path / "out.tar.gz")
    assert "lacks the status" in result.stderr
    incident = json.loads(unpack(tmp_path / "out.tar.gz")["incident.json"])
    assert incident["missing"][0].startswith("the status") and "faults" not in incident
    assert analyze(tmp_path / "out.tar.gz")(CONNECTS) == 3


@pytest.mark.parametrize("state, output, complaint", [
    ("absent", "new.tar.gz", "give the agent's --state-dir"),
    ("state", "config.json", "File exists"),
    ("state", "absent/new.tar.gz", "No such file")])
def test_a_bundle_that_cannot_be_made_changes_nothing(agent, tmp_path, state, output, complaint):
    before = sorted(tmp_path.iterdir()), (tmp_path / "config.json").read_text()
    result = cmwatch("bundle", "--state-dir", tmp_path / state, "--output", tmp_path / output, status=2)
    assert complaint in result.stderr
    assert (sorted(tmp_path.iterdir()), (tmp_path / "config.json").read_text()) == before


def test_a_full_disk_leaves_no_half_bundle(agent):
    small = Path("/run/tiny")
    small.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4k", "small", small], check=True)
    (small / "filler").write_bytes(b"x" * 4096)
    result = cmwatch("bundle", "--state-dir", agent.state, "--output", small / "b.tar.gz", status=1)
    assert "No space left" in result.stderr
    assert [file.name for file in small.iterdir()] == ["filler"]


def test_kernel_stacks_are_not_for_every_user(agent):
    modes = {path.stem: path.stat().st_mode & 0o777 for path in agent.state.glob("run/*.sock")}
    assert modes == {"status": 0o660, "connections": 0o660, "evidence": 0o660, "facts": 0o660,
                     "own-status": 0o666, "own-connections": 0o666, "own-facts": 0o666}
