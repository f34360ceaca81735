"""What RHEL, OFED and shared hosts bring, as far as Soft-RoCE can show it."""
import collections
import contextlib
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import jobs
import rig
from jobs import QpUser
from support import CMWATCH, wait_for
from test_qps import FAILURES, FAULTS, QPS, QUERIES, connections, watching
from verdicts import Verdicts
from whole_host import CONNECTS, PEER, assert_no_loss, assert_replays, connect, disconnect, serve
from witness import Witness

AS_USER = ["setpriv", "--reuid=4242", "--regid=4242", "--clear-groups"]
RDMA_CORE_TESTS = Path("/usr/share/doc/rdma-core/tests")


@contextlib.contextmanager
def covered(path, *source):
    rig.run("mount", *source, path)
    yield
    rig.run("umount", "--lazy", path)


@pytest.fixture
def without_btf(faults):
    faults.enter_context(covered("/sys/kernel/btf", "-t", "tmpfs", "none"))


@pytest.fixture
def without_the_fix(faults, tmp_path):
    """The kernel's symbols, as a kernel has them that lacks the fix for CVE-2026-92512."""
    rig.run("sh", "-c", f"grep -F cm_destroy_id /proc/kallsyms >{tmp_path}/kallsyms")
    faults.enter_context(covered("/proc/kallsyms", "--bind", tmp_path / "kallsyms"))


def fail_one_qp(agent, job):
    assert job("send", 0) == jobs.RETRY_EXCEEDED
    agent.expect(FAULTS, "blame cause", {("peer_or_path", "retry_exceeded"): 1})
    (fault,) = agent.status()["faults"]
    assert list(fault["owners"]) == [job.owner]
    return fault


@pytest.mark.kernel_dependent
def test_without_btf_a_failed_qp_names_its_job_and_its_peer(without_btf, start_agent, spawn, port):
    agent, job, bystander = watching(start_agent()), QpUser(spawn), QpUser(spawn)
    assert "self=" in (rig.TRACEFS / "kprobe_events").read_text()
    assert (job("connect", rig.DEAD_PEER, 2), bystander("pair", rig.ADDRESS), bystander("drain", 0)) == (0, 0, 0)
    serve(spawn, port)
    client = connect(spawn, port, 2)
    agent.expect(QPS, "state", jobs.kernel_gauge())
    assert sorted((c["qp"], c["remote_qp"], c["qp_state"], c["pid"]) for c in connections(agent)) == sorted(
        jobs.kernel_qps())
    assert {(c["source"], c["destination"]) for c in connections(agent, "--job", job.job)} == {
        (rig.ADDRESS, rig.DEAD_PEER)}
    disconnect(client)
    fault = fail_one_qp(agent, job)
    assert (fault["peer"], fault["certainty"]) == (rig.DEAD_PEER, "observed")
    assert bystander.owner in wait_for(lambda: agent.findings("qp_event"))[0]["message"]
    assert job("connect", rig.NO_SUCH_HOST, 1) == 110
    agent.expect(FAILURES, "cause", {"retry_exceeded": 1, "setup": 1})
    assert agent.findings("qp_failed")[-1]["destination"] == rig.NO_SUCH_HOST
    assert agent.metrics()("cmwatch_coverage", signal="qps") == 2


def test_without_the_fix_there_is_one_dump_and_failures_are_still_named(without_the_fix, start_agent, spawn):
    older = QpUser(spawn)
    assert older("connect", rig.DEAD_PEER, 3) == 0
    with rig.KprobeCounter("nldev_res_get_qp_dumpit") as dumps:
        agent, job = watching(start_agent()), QpUser(spawn)
        first = dumps()
        assert first > 0 and "lacks the fix" in agent.doctor(status=0)
        agent.expect(QPS, "state", {"ready": 3})
        assert job("connect", rig.DEAD_PEER, 2) == 0
        assert fail_one_qp(agent, job)["peer"] == rig.DEAD_PEER

        (rig.TRACEFS / "instances/cmwatch/tracing_on").write_text("0")  # a gap
        wait_for(lambda: "CVE-2026-92512" in " ".join(agent.status()["qp_limits"]), describe=agent.log)
        assert agent.metrics().series(QPS) == [], "QPs that were made in the gap would be missing"
        assert len(connections(agent)) == 5
        for user in older, job:
            user.process.kill_group()
        watching(agent)
        assert dumps() == first


@pytest.mark.kernel_dependent
def test_no_qp_is_asked_for_across_a_link_flap_and_a_removal(start_agent, spawn, port, device, faults):
    agent = watching(start_agent(config={"ports": {"expect": [rig.DEVICE]}}))  # though nothing has used it
    faults.callback(rig.restore_link)
    with Witness(query=("p", "ib_query_qp")) as witness:
        rig.ip("link set v1 down")
        agent.expect("rdma_cm_faults_active", "cause", {"port_down": 1})
        spawn(PEER, "connect", rig.DEAD_PEER, port).kill_group()
        rig.restore_link()
        agent.expect("rdma_cm_port_up", "device", {rig.DEVICE: 1})
        device.remove()
        device.restore()
        readings = watching(agent).metrics()(QUERIES, query="counters")
        agent.wait_until(lambda metrics: metrics(QUERIES, query="counters") >= readings + 2)
        assert witness.records() == []
        rig.run("rdma", "resource", "show", "qp")
        assert witness.records(), "the witness does see a query of QP1"


@pytest.mark.only_on("6.12", "newest")
def test_qp1_in_error_shows_in_sends_that_are_flushed_on_a_port_that_is_up(agent, spawn, port, device, faults):
    watching(agent)
    client = spawn(rig.ODD_USER, "connect-later", rig.DEAD_PEER, port)
    client.wait_for_output("rdma_connect")
    faults.callback(rig.restore_link)
    rig.ip("link set v1 down")
    wait_for(lambda: re.search(r"type GSI state ERR", rig.run("rdma", "resource", "show", "qp")))
    client.kill_group()
    rig.restore_link()
    agent.expect("rdma_cm_port_up", "device", {rig.DEVICE: 1})

    def lasting():
        rig.run("timeout", 1, PEER, "connect", rig.ADDRESS, port, status=None)
        return agent.metrics().by("rdma_cm_faults_active", "cause") == {"qp1_error": 1}

    try:
        wait_for(lasting, describe=agent.log)
    finally:
        device.remove()
    device.restore()
    agent.expect("rdma_cm_faults_active", "cause", {})


@pytest.mark.matrix_only
def test_an_interface_that_nobody_uses_may_be_set_down(agent, device, faults):
    verdicts = Verdicts(watching(agent))
    faults.callback(device.remove)  # Soft-RoCE works again only as a new device
    faults.callback(rig.restore_link)
    rig.ip(f"link set {rig.NETDEV} down")
    listings = agent.expect("rdma_cm_port_up", "device", {})(QUERIES, query="counters")
    agent.wait_until(lambda metrics: metrics(QUERIES, query="counters") >= listings + 3)
    assert verdicts.opened() == [] and agent.findings("port_down") == []


@pytest.mark.matrix_only
def test_a_placeholder_qp_is_asked_for_once_and_stalls_nothing(start_agent, spawn, port):
    server = spawn(rig.ODD_USER, "with-placeholders", rig.ADDRESS, port, stdin=subprocess.PIPE)
    server.wait_for_output("connected")
    assert len(re.findall("type UD state RESET", rig.run("rdma", "resource", "show", "qp"))) == 2
    agent = watching(start_agent())
    with Witness(query=("p", "ib_query_qp"), inventory=("p", "nldev_res_get_cm_id_dumpit")) as witness:
        began = agent.metrics()(QUERIES, query="counters")
        agent.wait_until(lambda metrics: metrics(QUERIES, query="counters") >= began + 6)
        inventories = len(witness.records("inventory"))
        serve(spawn, port + 1000)  # a new listener brings the next inventory forward
        wait_for(lambda: len(witness.records("inventory")) > inventories)
        assert witness.records("query") == []
    assert agent.findings("connect_stalled") == []


@pytest.mark.kernel_dependent
def test_the_devx_kprobes_arm_on_the_real_driver(start_agent, faults):
    rig.run("modprobe", "mlx5_core")
    agent = watching(start_agent())
    events = rig.TRACEFS / "instances/cmwatch/events/cmwatch"
    for probe in ["cmwatch_mlx5_exec", "cmwatch_mlx5_async", *(["cmwatch_mlx5_do"] if rig.KERNEL != "5.10" else [])]:
        assert (events / probe / "enable").read_text() == "1\n"
        assert "opcode == 0x305" in (events / probe / "filter").read_text()
        assert "error" not in (events / probe / "filter").read_text()
    assert agent.metrics()("cmwatch_coverage", signal="kernel_signals") == 2
    agent.stop()
    rig.run("modprobe", "-r", "mlx5_core")


@pytest.mark.matrix_only
def test_a_kprobe_that_is_refused_lowers_coverage_and_doctor_names_it(start_agent, faults):
    # The kernel keeps a definition that another tracer has enabled, and refuses ours of the same name.
    rig.define_probe("r:cmwatch/cmwatch_port ib_dispatch_event_clients")
    faults.callback(rig.define_probe, "-:cmwatch/cmwatch_port")
    faults.enter_context(Witness("cmwatch/cmwatch_port"))
    agent = watching(start_agent())
    assert agent.metrics()("cmwatch_coverage", signal="kernel_signals") == 1
    assert re.search(r"warn +kprobe +.*ib_dispatch_event_clients", agent.doctor(status=0))
    agent.stop()


def test_a_user_cannot_pass_for_the_prober_or_a_driver_and_sees_only_their_own(agent, spawn, new_port, tmp_path):
    watching(agent)
    shutil.copy(PEER, tmp_path / "cmwatch-prober")
    rig.run(*AS_USER, tmp_path / "cmwatch-prober", "connect", rig.ADDRESS, new_port(), status=None)
    agent.expect(CONNECTS, "side outcome", {("active", "rejected"): 1})

    crasher = tmp_path / "mlx5_core Fatal error 1 "
    shutil.copy(rig.ODD_USER, crasher)
    rig.run(*AS_USER, crasher, "crash", rig.ADDRESS, 1, status=-11)
    assert "mlx5_core Fatal error 1" in rig.run("dmesg")

    port = new_port()
    server = serve(spawn, port)
    own = spawn(*AS_USER, PEER, "connect", rig.ADDRESS, port, 2, stdin=subprocess.PIPE)
    own.wait_for_output("connected")
    wait_for(lambda: len(connections(agent)) == 4)
    seen = json.loads(rig.run(*AS_USER, CMWATCH, "connections", "--state-dir", agent.state, "--format", "json"))
    assert [row["pid"] for row in seen["connections"]] == [own.pid] * 2 and server.pid != own.pid
    assert agent.findings("fault") == [] and agent.findings("driver_error") == []


@pytest.mark.lengthy
@pytest.mark.matrix_only
def test_rdma_cores_own_tests_count_as_the_kernel_does_and_raise_only_faults_that_they_met(agent, tmp_path):
    shutil.copytree(RDMA_CORE_TESTS, tmp_path / "tests")
    rig.run("gunzip", "--recursive", tmp_path / "tests")
    # It looks for the interface under the device's PCI function, which Soft-RoCE lacks.
    base = tmp_path / "tests/base.py"
    (tmp_path / "net" / rig.NETDEV).mkdir(parents=True)
    base.write_text(base.read_text().replace("/sys/class/infiniband/{}/device/net/", f"{tmp_path}/net/"))
    watching(agent)
    before, retries = rig.cm_counters(), jobs.port_counter("retry_exceeded_err")
    with Witness("rdma_cma/cm_event_handler", "rdma_cma/cm_send_rtu") as witness:
        output = rig.run("/usr/bin/python3", "tests/run_tests.py", "--dev", rig.DEVICE, "--gid", 1, "test_rdmacm",
                         "test_qp", "test_mr", cwd=tmp_path, env={"PYTHONPATH": tmp_path, "PATH": "/usr/bin"},
                         status=None, timeout=350)
        print(output)
        events = [record.text for record in witness.records()]
    assert int(re.search(r"Ran (\d+) tests", output)[1]) > 50
    connected = rig.cm_counter("tx_msgs", "rtu") - before["tx_msgs", "rtu"]
    looked_up = rig.cm_counter("tx_msgs", "sidr_rep") - before["tx_msgs", "sidr_rep"]
    assert connected > 0
    expected = collections.Counter({("active", "established"): connected + looked_up,
                                    ("passive", "established"): connected + looked_up,
                                    ("active", "rejected"): sum(" REJECTED " in event for event in events),
                                    ("passive", "rejected"):
                                    rig.cm_counter("tx_msgs", "rej") - before["tx_msgs", "rej"]})
    agent.expect(CONNECTS, "side outcome", +expected)
    metrics = agent.expect(QPS, "state", jobs.kernel_gauge())
    assert metrics(FAILURES, cause="retry_exceeded") == jobs.port_counter("retry_exceeded_err") - retries
    assert_no_loss(metrics)
    # Some of them use a bad key on purpose. A QP's own event is counted once the device's counters have been read.
    agent.wait_until(lambda metrics: metrics(FAILURES) >= len(agent.findings("qp_error")))
    assert_replays(agent)
    # On a slow guest, one of those tests can send before its peer has posted a receive, and then fails in earnest.
    failed = ["receiver_not_ready"] if "RNR retry exceeded" in output else []
    assert [fault["cause"] for fault in agent.findings("fault")] == failed
