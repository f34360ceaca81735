"""QPs that programs connect without the CM. Each scenario ends by replaying the agent's recording."""
import contextlib
import errno
import json
import signal
import subprocess
import time
from pathlib import Path

import pytest

import jobs
import rig
from jobs import B, QpUser
from support import CMWATCH, cmwatch, wait_for

QPS = "rdma_cm_qps"
FAILURES = "rdma_cm_qp_failures_total"
FAULTS = "rdma_cm_faults_total"
LOST = "rdma_cm_connections_lost_total"
QUERIES = "cmwatch_device_queries_total"
WITHIN_SECONDS = 10
BEHIND_A_DEAD_ROUTER = "192.0.2.78"


def watching(agent):
    agent.wait_until(lambda metrics: metrics("cmwatch_coverage", signal="qps") == 2)
    return agent


def connections(agent, *flags):
    listed = cmwatch("connections", "--state-dir", agent.state, "--format", "json", *flags)
    return json.loads(listed.stdout)["connections"]


def assert_replays(agent, metrics, faults):
    """Returns the report."""
    agent.stop()
    report = json.loads(cmwatch("analyze", "--format", "json", agent.state / "traces").stdout)
    replayed = agent.replay()
    for name, labels in (FAILURES, ["cause"]), (FAULTS, ["blame", "cause"]), (LOST, ["peer"]):
        assert replayed.by(name, *labels) == metrics.by(name, *labels)
    verdicts = [[(f["blame"], f["cause"], f["peer"], f["owners"]) for f in each] for each in (report["faults"], faults)]
    assert all(verdict in verdicts[0] for verdict in verdicts[1]), verdicts
    return report


def assert_one_fault(agent, client, job, cause, peer_address, failure):
    """The client ends at its failure, and takes its QP with it."""
    assert client.wait(60) != 0, client.output()
    failed = time.monotonic()
    agent.expect(FAULTS, "blame cause", {("peer_or_path", cause): 1})
    took = time.monotonic() - failed
    print(f"the fault came {took:.1f} s after the job's end")
    assert took < WITHIN_SECONDS - 1  # a program takes less than that second to exit
    (fault,) = agent.status()["faults"]
    assert (fault["peer"], fault["device"], fault["certainty"]) == (peer_address, rig.DEVICE, "observed")
    assert f"[{client.pid}] {job}" in json.dumps(fault["owners"]) and len(fault["owners"]) == 1
    metrics = agent.expect(QPS, "state", {})
    assert metrics.by(FAILURES, "cause") == {failure: 1}
    assert metrics(LOST) == 0
    assert_replays(agent, metrics, [fault])


def start_sending(program, spawn, peer, port):
    before = jobs.port_counter("rcvd_pkts")
    client, job = jobs.start_stock(program, spawn, peer, port)
    wait_for(lambda: jobs.port_counter("rcvd_pkts") > before + 20, describe=client.output)
    return client, job


@contextlib.contextmanager
def about_to_send(program, client, peer):
    """A ping-pong that is cut off while it awaits the answer waits for ever, and no QP of this host fails."""
    def peer_is_done():
        before = jobs.port_counter("rcvd_pkts")
        peer.run("sleep", 1)
        return jobs.port_counter("rcvd_pkts") == before

    if program == "ibv_rc_pingpong":
        client.send_signal(signal.SIGSTOP)
        wait_for(peer_is_done)
    yield
    client.send_signal(signal.SIGCONT)


def programs(in_ci, *marks):
    return pytest.mark.parametrize("program", [
        pytest.param(program, marks=marks if program == in_ci else pytest.mark.matrix_only) for program in jobs.STOCK])


@programs("ucx_perftest")
@pytest.mark.matrix_only
def test_an_unresolvable_peer(agent, spawn, peer, port, faults, program):
    peer.run("ip", "address", "replace", f"{BEHIND_A_DEAD_ROUTER}/24", "dev", rig.NETDEV)
    rig.run("ip", "route", "add", BEHIND_A_DEAD_ROUTER, "via", rig.NO_SUCH_HOST)
    faults.callback(rig.run, "ip", "route", "delete", BEHIND_A_DEAD_ROUTER)
    watching(agent)
    client, job = jobs.start_stock(program, spawn, peer, port, peer_address=BEHIND_A_DEAD_ROUTER)
    assert_one_fault(agent, client, job, "no_neighbour", BEHIND_A_DEAD_ROUTER, "setup")
    (finding,) = agent.findings("qp_failed")
    assert "from INIT to RTR: ETIMEDOUT" in finding["reason"] and "ip neigh" in finding["next_check"]


@programs(in_ci=None)
def test_an_mtu_black_hole(agent, spawn, peer, port, faults, program):
    watching(agent)
    client, job = start_sending(program, spawn, peer, port)
    with about_to_send(program, client, peer):
        rig.run("ip", "link", "set", "cable", "mtu", 600)
    faults.callback(rig.run, "ip", "link", "set", "cable", "mtu", 1500)
    assert_one_fault(agent, client, job, "retry_exceeded", B, "retry_exceeded")


def test_exceeded_retries_are_over_once_a_later_job_moves_data_to_that_peer(agent, spawn, peer, new_port, faults):
    watching(agent)
    client, _ = start_sending("ib_write_bw", spawn, peer, new_port())
    rig.run("ip", "link", "set", "cable", "mtu", 600)
    faults.callback(rig.run, "ip", "link", "set", "cable", "mtu", 1500)
    assert client.wait(60) != 0, client.output()
    agent.expect(FAULTS, "blame cause", {("peer_or_path", "retry_exceeded"): 1})
    rig.run("ip", "link", "set", "cable", "mtu", 1500)
    assert not agent.findings("fault_end")
    start_sending("ib_write_bw", spawn, peer, new_port())
    (end,) = wait_for(lambda: agent.findings("fault_end"), describe=agent.log)
    assert (end["cause"], end["state"], end["peer"]) == ("retry_exceeded", "over", B)
    assert [fault["state"] for fault in assert_replays(agent, agent.metrics(), [])["faults"]] == ["over"]


@programs("ib_write_bw")
@pytest.mark.matrix_only
def test_a_peer_that_loses_power(agent, spawn, peer, port, program):
    watching(agent)
    client, job = start_sending(program, spawn, peer, port)
    with about_to_send(program, client, peer):
        peer.power_off()
    assert_one_fault(agent, client, job, "retry_exceeded", B, "retry_exceeded")


@pytest.mark.kernel_dependent
def test_each_failure_lands_on_its_own_job(start_agent, spawn):
    bystander, victim = QpUser(spawn), QpUser(spawn)
    assert bystander("connect", rig.DEAD_PEER, 3) == 0
    agent = watching(start_agent())
    retries = jobs.port_counter("retry_exceeded_err")
    assert [bystander("receive", rig.DEAD_PEER), bystander("close", 0), bystander("drain", 1)] == [0, 0, 0]
    assert [victim("connect", rig.DEAD_PEER, 1), victim("pair", rig.ADDRESS)] == [0, 0]
    assert victim("skip") == errno.EINVAL
    assert victim("send", 0) == jobs.RETRY_EXCEEDED
    agent.wait_until(lambda metrics: metrics(FAULTS, cause="retry_exceeded"))
    assert victim("send", 1) == jobs.RNR_RETRY_EXCEEDED
    wait_for(lambda: len(agent.findings("qp_failed")) == 3, describe=agent.log)

    metrics = agent.expect(QPS, "state", jobs.kernel_gauge())
    assert metrics.by(FAILURES, "cause") == {
        "setup": 1, "retry_exceeded": jobs.port_counter("retry_exceeded_err") - retries, "rnr_retry_exceeded": 1}
    assert metrics.by(FAULTS, "cause") == {"retry_exceeded": 1, "receiver_not_ready": 1}
    assert [(f["cause"], f["destination"], f["pid"], f["workload"]) for f in agent.findings("qp_failed")] == [
        (cause, peer, victim.process.pid, victim.job)
        for cause, peer in [("setup", ""), ("retry_exceeded", rig.DEAD_PEER), ("rnr_retry_exceeded", rig.ADDRESS)]]
    assert "from INIT to RTS: EINVAL" in agent.findings("qp_failed")[0]["reason"]
    (drained,) = agent.findings("qp_event")
    assert drained["cause"] == "sq_drained" and bystander.owner in drained["message"]
    faults = agent.status()["faults"]
    assert [list(fault["owners"]) for fault in faults] == [[victim.owner]] * 2 and bystander.job not in str(faults)

    listed = connections(agent)
    assert sorted((c["qp"], c["remote_qp"], c["qp_state"], c["pid"]) for c in listed) == sorted(jobs.kernel_qps())
    assert [c["state"] for c in listed if c["pid"] == victim.process.pid].count("failed") == 2
    assert sorted((c["state"], c["older"]) for c in connections(agent, "--job", bystander.job)) == [
        ("error", True), ("ready", False), ("ready", True), ("ready", True)]
    assert "QPs: 4 ready, 3 in error" in cmwatch("status", "--state-dir", agent.state).stdout

    cmwatch("bundle", "--state-dir", agent.state, "--output", agent.directory / "bundle.tar.gz")
    host = json.loads(rig.run("tar", "-xzOf", agent.directory / "bundle.tar.gz", "--wildcards", "*/host.json"))
    port = host["devices"][rig.DEVICE]["ports"]["1"]
    assert port["hw_counters"]["retry_exceeded_err"] == retries + 1 and "rdma_rxe" in host["versions"]["modules"]
    assert (rig.NETDEV, "1500") in [(gid.get("netdev"), gid.get("mtu")) for gid in port["gids"].values()]

    assert bystander("destroy") == 0
    victim.process.kill_group()
    assert agent.expect(QPS, "state", {}).by(FAILURES, "cause") == metrics.by(FAILURES, "cause")
    assert_replays(agent, metrics, faults)


@pytest.mark.matrix_only
@pytest.mark.parametrize("program", jobs.STOCK)
def test_healthy_and_killed_stock_programs_count_no_failure(agent, spawn, peer, new_port, program):
    watching(agent)
    client, _ = jobs.start_stock(program, spawn, peer, new_port(), count=50)
    assert client.wait(60) == 0, client.output()
    client, _ = start_sending(program, spawn, peer, new_port())
    agent.expect(QPS, "state", {"ready": 1})
    client.kill_group()
    assert_no_failure(agent)


def assert_no_failure(agent):
    readings = agent.expect(QPS, "state", {})(QUERIES, query="counters")
    metrics = agent.wait_until(lambda m: m(QUERIES, query="counters") >= readings + 2)
    assert (metrics(FAILURES), metrics(FAULTS), agent.findings("qp_failed")) == (0, 0, [])
    return metrics


def test_cm_churn_and_killed_jobs_count_no_failure_and_cost_no_dump(agent, spawn, new_port):
    dumped = watching(agent).metrics()(QUERIES, query="qp")
    port, job = new_port(), QpUser(spawn)
    server = spawn(rig.PROGRAMS / "plain_peer", "serve", rig.ADDRESS, port)
    rig.wait_for_listener(port)
    for _ in range(3):
        rig.run(rig.PROGRAMS / "plain_peer", "connect", rig.ADDRESS, port, 10, stdin=subprocess.DEVNULL)
    held = spawn(rig.PROGRAMS / "plain_peer", "connect", rig.ADDRESS, port, 5, stdin=subprocess.PIPE)
    assert job("pair", rig.ADDRESS) == 0
    held.wait_for_output("connected")
    agent.wait_until(lambda metrics: metrics.by(QPS, "state") == jobs.kernel_gauge())
    rows = connections(agent, "--pid", held.pid)
    assert sorted((c["state"], c["qp"], c["destination"]) for c in rows) == [
        ("established", qp, f"{rig.ADDRESS}:{port}") for qp, _, _, pid in sorted(jobs.kernel_qps()) if pid == held.pid]
    assert len(rows) == 5
    for process in held, server, job.process:
        process.kill_group()
    assert assert_no_failure(agent)(QUERIES, query="qp") == dumped


@pytest.mark.matrix_only
def test_a_cm_connection_whose_qp_fails_is_lost_and_analyze_finds_its_other_end(start_agent, spawn, peer, port, faults):
    far_state, far_traces = f"/tmp/b{port}", peer.shared / f"traces-{port}"
    far_agent = peer.spawn(CMWATCH, "agent", "--state-dir", far_state, "--listen", "none")
    agent, job = watching(start_agent()), QpUser(spawn)
    far_agent.wait_for_output("watching")
    peer.spawn(rig.PROGRAMS / "plain_peer", "serve", B, port).wait_for_output("listening")
    assert (job("cm", B, port), job("cm", B, port)) == (0, 0)
    agent.expect("rdma_cm_connections", "state", {"established": 2})
    rig.run("ip", "link", "set", "cable", "down")
    faults.callback(rig.run, "ip", "link", "set", "cable", "up")
    assert job("send", 1) == jobs.RETRY_EXCEEDED
    metrics = agent.expect(LOST, "peer", {B: 1})
    far_agent.signal("TERM")
    assert metrics("rdma_cm_connections", state="established") == 1
    (finding,) = wait_for(lambda: agent.findings("qp_failed"))
    assert (finding["destination"], finding["workload"]) == (f"{B}:{port}", job.job)
    assert sorted(c["state"] for c in connections(agent)) == ["established", "failed"]
    assert_replays(agent, metrics, agent.status()["faults"])

    assert far_agent.wait() == 0, far_agent.output()
    peer.run("sh", "-c", f"cp -r {far_state}/traces {far_traces}; {CMWATCH} agent --cleanup --state-dir {far_state}")
    report = json.loads(cmwatch("analyze", "--format", "json", agent.state / "traces", far_traces).stdout)
    (joined,) = report["joined_qps"]
    ((number, remote),) = [(number, remote) for number, remote, state, _ in jobs.kernel_qps() if state == "error"]
    assert joined["failed"] == {"host": "lab", "device": rig.DEVICE, "owner": job.owner, "qp": number}
    assert (joined["other"]["host"], joined["other"]["qp"], joined["count"]) == ("lab-b", remote, 1)
    assert joined["other"]["owner"].startswith("plain_peer[")


@pytest.mark.matrix_only
def test_several_peers_failing_beside_a_device_that_works_make_this_host_a_suspect(start_agent, spawn, port, faults):
    peers = [rig.DEAD_PEER, "192.0.2.10", "192.0.2.11"]
    faults.callback(rig.run, "ip", "link", "delete", "w0")
    rig.run("ip", "-batch", "-", input="link add w0 up type veth peer name w1\nlink set w1 up\n"
            "address add 198.51.100.1/24 dev w0\n" + "".join(
                f"neighbour replace {peer} lladdr 02:00:00:00:00:09 dev v0 nud permanent\n" for peer in peers))
    rig.run("rdma", "link", "add", "rxe1", "type", "rxe", "netdev", "w0")
    faults.callback(rig.run, "rdma", "link", "delete", "rxe1")
    agent, job = watching(start_agent()), QpUser(spawn)
    for index, peer in enumerate(peers):
        assert (job("connect", peer, 1), job("send", index)) == (0, jobs.RETRY_EXCEEDED)
        agent.expect(FAILURES, "cause", {"retry_exceeded": index + 1})  # or the next could be a rank that aborted
    # An idle device proves nothing.
    agent.expect("rdma_cm_peer_silent", "peer", dict.fromkeys(peers, 1))
    assert agent.metrics().by("rdma_cm_faults_active", "cause") == {"retry_exceeded": 1}

    pingpong = jobs.find_gid("198.51.100.1", "rxe1") + f"exec ibv_rc_pingpong -e -d rxe1 -g $gid -p {port} -n 9999999"
    spawn("sh", "-c", pingpong)
    wait_for(lambda: rig.run("ss", "-Hltn", f"sport = :{port}"))
    spawn("sh", "-c", f"{pingpong} 127.0.0.1")
    metrics = agent.expect("rdma_cm_faults_active", "device blame", {(rig.DEVICE, "local_device"): 1})
    (fault,) = agent.status()["faults"]
    assert job.owner in json.dumps(fault["owners"]) and fault["effects"]["qp_failed"] == 3
    assert (fault["certainty"], metrics("rdma_cm_device_health")) == ("suspected", 0)
    assert metrics("rdma_cm_peer_silent") == 0
    assert_replays(agent, metrics, [fault])


@pytest.mark.matrix_only
def test_without_kprobes_failures_still_count_and_the_gauge_is_absent(start_agent, spawn):
    agent, job = start_agent(config={"kernel": {"kprobes": False}}), QpUser(spawn)
    agent.wait_until(lambda metrics: metrics("cmwatch_coverage", signal="qps") == 1)
    assert (job("connect", rig.DEAD_PEER, 2), job("send", 0)) == (0, jobs.RETRY_EXCEEDED)
    (finding,) = wait_for(lambda: agent.findings("qp_failed"), describe=agent.log)
    # Only a dump can name the owner then, and a kernel without the fix for CVE-2026-92512 is not asked for one.
    may_dump = " rdma_restrack_begin_del" in Path("/proc/kallsyms").read_text()
    assert (finding["workload"], finding["destination"]) == (job.job if may_dump else "", "")
    metrics = agent.metrics()
    assert metrics.by(FAILURES, "cause") == {"retry_exceeded": 1} and metrics.series(QPS) == []
    assert [fault["certainty"] for fault in agent.status()["faults"]] == ["suspected"]
    assert "QPs may be missing" in cmwatch("connections", "--state-dir", agent.state).stdout


@pytest.mark.matrix_only
def test_a_qp_that_fails_while_the_agent_is_stopped_is_counted_as_lost(agent, spawn):
    watching(agent).stop()
    job = QpUser(spawn)
    assert (job("connect", rig.DEAD_PEER, 2), job("send", 0)) == (0, jobs.RETRY_EXCEEDED)
    agent.start()
    assert agent.expect("cmwatch_events_lost_total", "source", {"netlink": 1})(FAILURES) == 0


@pytest.mark.matrix_only
def test_an_operator_can_forbid_every_query(start_agent, spawn):
    agent, job = start_agent(config={"qps": {"queries_per_second": 0}}), QpUser(spawn)
    assert (job("connect", rig.DEAD_PEER, 1), job("send", 0), job("skip")) == (0, jobs.RETRY_EXCEEDED, errno.EINVAL)
    metrics = agent.expect(FAILURES, "cause", {"setup": 1})
    assert [labels["cause"] for labels, _ in metrics.series(FAILURES)] == ["setup"] and metrics.series(QPS) == []
    assert (metrics(QUERIES), metrics("cmwatch_coverage", signal="qps")) == (0, 1)
    assert "allows no queries" in cmwatch("status", "--state-dir", agent.state).stdout


@pytest.mark.matrix_only
@pytest.mark.lengthy
def test_the_gauge_equals_the_kernels_with_10000_qps(agent, spawn):
    watching(agent)
    job = QpUser(spawn)
    assert job("connect", rig.DEAD_PEER, 10_000, timeout=300) == 0
    assert (job("close", 1), job("send", 2)) == (0, jobs.RETRY_EXCEEDED)
    expected = jobs.kernel_gauge()
    assert expected == {"ready": 9998, "error": 2}
    metrics = agent.expect(QPS, "state", expected)
    assert metrics.by(FAILURES, "cause") == {"retry_exceeded": 1} and metrics("cmwatch_events_lost_total") == 0
    agent.stop()
    agent.start()
    agent.expect(QPS, "state", expected)
    assert len(connections(agent, "--job", job.job)) == 10_000
    job.process.send_signal(signal.SIGKILL)
    job.process.wait(120)
    assert jobs.kernel_gauge() == {}
    assert assert_no_failure(agent).series(QPS) != []
    assert agent.replay().by(FAILURES, "cause") == {"retry_exceeded": 1}
