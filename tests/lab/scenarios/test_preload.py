"""`cmwatch run` around programs that know nothing of it."""
import os
import re
import subprocess
import time
from collections import Counter
from pathlib import Path

import pytest

import rig
from connections import CONNECTS, REJECTS, STUCK, TIMEOUTS, established, recorded_events, select
from rig import ADDRESS, DEAD_PEER, DEVICE
from support import CMWATCH, Metrics, cmwatch, wait_for
from whole_host import assert_traced_run_replays, serve

RUN = [CMWATCH, "run", "--"]
CM_USER = rig.PROGRAMS / "cm_user"

# Server, client, and what the client prints if all went well.
STOCK_PROGRAMS = [
    ("rping -s -C 2 -p {port}", "rping -c -C 2 -v -a {address} -p {port}", "rdma-ping-1"),
    ("rping -s -q -C 2 -p {port}", "rping -c -q -C 2 -v -a {address} -p {port}", "rdma-ping-1"),  # rdma_establish
    ("ucmatose -c 4 -C 2 -m -p {port}", "ucmatose -c 4 -C 2 -m -s {address} -p {port}", "return status 0"),
    ("rdma_server -p {port}", "rdma_client -s {address} -p {port}", "end 0"),
    ("udaddy -C 1", "udaddy -C 1 -s {address}", "return status 0"),
    ("rstream -C 1 -I 1 -S 64 -p {port}", "rstream -C 1 -I 1 -S 64 -s {address} -p {port}", "custom"),
    ("ib_write_bw -R -F -n 5 -s 64 -p {port}", "ib_write_bw -R -F -n 5 -s 64 -p {port} {address}", "BW average"),
    ("fi_pingpong -p verbs -e msg -I 2 -S 64 -B {port}", "fi_pingpong -p verbs -e msg -I 2 -S 64 -P {port} {address}",
     "=2"),
    ("cmtime -c 8 -p {port}", "cmtime -c 8 -s {address} -p {port}", "destroy"),
    ("io_demo -p {port}", "io_demo -i 2 -p {port} {address}", "Connected to server"),  # UCX's client and server
]
FIXED_PORTS = {"udaddy": 7174}
ENDLESS_SERVERS = {"cmtime", "io_demo"}
UCX_SETTINGS = {"UCX_SOCKADDR_TLS_PRIORITY": "rdmacm", "UCX_TLS": "rc_verbs,ud_verbs", "UCX_NET_DEVICES": f"{DEVICE}:1"}


def kernel_established():
    """Each connection ends its handshake with an RTU, and each UD exchange with a SIDR reply."""
    return rig.cm_counter("rx_msgs", "rtu") + rig.cm_counter("rx_msgs", "sidr_rep")


def wait_until_serving(program, port):
    if program == "fi_pingpong":  # its ends meet over TCP first
        wait_for(lambda: rig.run("ss", "-Hltn", f"sport = :{port}"))
    else:
        rig.wait_for_listener(port)


@pytest.mark.lengthy
@pytest.mark.matrix_only
def test_stock_programs_work_and_count_as_the_kernel_does(start_agent, spawn, new_port, monkeypatch):
    for name, value in UCX_SETTINGS.items():
        monkeypatch.setenv(name, value)
    agent = start_agent("--no-kernel")
    before = kernel_established()
    for server_command, client_command, success in STOCK_PROGRAMS:
        program = server_command.split()[0]
        values = {"address": ADDRESS, "port": FIXED_PORTS.get(program) or new_port()}
        earlier = kernel_established()
        server = spawn(*RUN, *server_command.format(**values).split())
        wait_until_serving(program, values["port"])
        # On Soft-RoCE, UCX 1.13 can abort as it shuts down, with or without the probe.
        status = None if program == "io_demo" else 0
        assert success in rig.run(*RUN, *client_command.format(**values).split(), status=status)
        if program in ENDLESS_SERVERS:
            server.kill_group()
        else:
            assert rig.succeeded(server.wait(60), server.output()), server.output()
        assert kernel_established() > earlier

    assert "return status 0" in rig.run(*RUN, "mckey", "-m", "239.1.1.1", "-b", ADDRESS, "-s", "-C", 1)
    for binding in [], ["bound"]:
        rig.run(*RUN, rig.PROGRAMS / "plugin_host", rig.PROGRAMS / "libcm_plugin.so", ADDRESS, new_port(), *binding)
    rig.run(*RUN, CM_USER, "migrate-and-drain", ADDRESS, new_port())

    agent.wait_until(lambda metrics: metrics("rdma_cm_qp_events_total", device=DEVICE, event="sq_drained") == 1)
    agent.expect(CONNECTS, "side outcome", established(kernel_established() - before))
    agent.expect("rdma_cm_connections", "state", {})
    assert agent.metrics()("cmwatch_events_lost_total") == 0
    assert_traced_run_replays(agent)


@pytest.mark.matrix_only
def test_habits_of_applications_do_no_harm(start_agent, spawn, port, new_port):
    agent = start_agent("--no-kernel")
    closer = spawn(*RUN, CM_USER, "close-everything", ADDRESS, new_port(), stdin=subprocess.PIPE)
    daemon = re.search(r"daemon (\d+)", rig.run(*RUN, CM_USER, "daemonise", ADDRESS, port)).group(1)
    rig.run(*RUN, CM_USER, "interruptions", ADDRESS, new_port())
    assert "descriptor limit is too low" in rig.run(*RUN, "prlimit", "--nofile=16", CM_USER, "knock", ADDRESS, port)
    calls = [CM_USER, "results", ADDRESS, new_port()]
    assert rig.run(*RUN, *calls) == rig.run(*calls)

    agent.expect(REJECTS, "side reason", {("active", "invalid_service_id"): 5})
    assert_traced_run_replays(agent)
    cmwatch("agent", "--cleanup", "--state-dir", agent.state)  # LTTng now closes what it takes for its own
    closer.stdin.close()
    assert closer.wait(60) == 0, closer.output()
    for pid in daemon, closer.pid:
        page = cmwatch("analyze", "--format", "prometheus", "--pid", pid, agent.state / "traces").stdout
        assert Metrics(page)(REJECTS) == 1


@pytest.mark.threaded
def test_many_threads_are_counted_exactly(start_agent, port):
    agent = start_agent("--no-kernel")
    rig.run(*RUN, CM_USER, "crowd", ADDRESS, port)
    agent.expect(REJECTS, "side reason", {("active", "invalid_service_id"): 32})
    agent.expect("rdma_cm_connections", "state", {})


@pytest.mark.matrix_only
def test_a_daemon_keeps_the_connection_that_its_parent_made(start_agent, spawn, port):
    agent = start_agent("--no-kernel")
    server = serve(spawn, port)
    parent = spawn("env", "LTTNG_UST_REGISTER_TIMEOUT=-1", *RUN, CM_USER, "daemonise-connected", ADDRESS, port,
                   stdin=subprocess.PIPE)
    parent.wait_for_output("daemon")
    assert parent.wait(60) == 0
    agent.expect("rdma_cm_connections", "state", {"established": 1})
    time.sleep(14)  # the agent gives a child 10 s to announce itself, and looks each second
    assert "DISCONNECTED" not in server.output()
    assert agent.metrics().by("rdma_cm_connections", "state") == {"established": 1}
    parent.stdin.close()
    server.wait_for_output("DISCONNECTED")
    agent.expect("rdma_cm_disconnects_total", "outcome", {"destroyed": 1})
    assert_traced_run_replays(agent)


@pytest.mark.threaded
@pytest.mark.matrix_only
def test_the_two_hangs_are_told_apart_and_count_once(agent, spawn, plug, port, new_port, kernel_timeouts):
    rig.run(*RUN, rig.PROGRAMS / "engine_user", "foreign-private-data", ADDRESS, new_port())
    rig.run(*RUN, CM_USER, "failed-qp", ADDRESS, new_port())

    plug.insert()
    flood = spawn("ucmatose", "-s", DEAD_PEER, "-c", 80, "-p", port)
    wait_for(lambda: len(rig.cm_ids("CONNECT")) == 80 and plug.held() > 64, describe=plug.held)
    in_kernel = spawn(*RUN, CM_USER, "abandon", DEAD_PEER, port, stdin=subprocess.PIPE)
    in_kernel.wait_for_output("connecting")
    unacked = spawn(*RUN, CM_USER, "unacked", ADDRESS, port, stdin=subprocess.PIPE)
    unacked.wait_for_output("fetched by")
    in_kernel.stdin.close()  # both hangs begin together, so that neither lasts into its second timeout
    agent.expect(STUCK, "cause", {"kernel": 1, "unacked_events": 1})
    plug.release()
    unacked.stdin.close()
    assert unacked.wait(60) == in_kernel.wait(60) == 0

    agent.expect(STUCK, "cause", {})
    assert kernel_timeouts() == 1
    agent.expect(TIMEOUTS, "cause", {"kernel": 1, "unacked_events": 1})
    agent.expect(CONNECTS, "side outcome", {
        **established(1), ("active", "rejected"): 1, ("passive", "rejected"): 1, ("active", "abandoned"): 1})
    agent.expect("rdma_cm_call_failures_total", "call", {"create_qp": 1})
    flood.kill()  # or its silent peer may become a fault between the last scrape and the end of the recording
    agent.wait_until(lambda metrics: metrics(CONNECTS, outcome="abandoned") == 1 + 80)
    assert_traced_run_replays(agent)

    hangs = {line["cause"]: line for line in agent.findings("destroy_timeout")}
    assert hangs["kernel"]["pid"] == in_kernel.pid and hangs["unacked_events"]["pid"] == unacked.pid
    fetcher = re.search(r"fetched by (\d+)", unacked.output()).group(1)
    assert fetcher in hangs["unacked_events"]["reason"]
    assert "addr_resolved" in hangs["unacked_events"]["reason"].lower()
    assert ["EINVAL" in line["reason"] for line in agent.findings("call_failed")] == [True]
    assert [line["cause"] for line in agent.findings("reject_explained")] == ["create_qp"]
    events = recorded_events(agent.state / "traces")
    assert all(10e9 <= int(waited) < 12e9 for waited, in select(events, "destroy_timeout", "waited_ns"))
    origins = Counter(select(events, "connect", "process", "origin"))
    assert origins == {("engine_user", "engine"): 2, ("cm_user", "preload"): 3}


def test_an_ordinary_user_records_without_an_agent(tmp_path, port):
    home = tmp_path / "home"
    home.mkdir()
    os.chown(home, 65534, 65534)
    for node in Path("/dev/infiniband").iterdir():
        node.chmod(0o666)  # as rdma-core's udev rules do
    output = rig.run(CMWATCH, "run", "--output", home / "trace", "--", CM_USER, "knock", ADDRESS, port,
                     user=65534, group=65534, extra_groups=[], env={**os.environ, "HOME": str(home)})
    assert "invalid_service_id" in output
    assert select(recorded_events(home / "trace"), "connect", "outcome", "status", "dst") == [
        ("rejected", "8", f"{ADDRESS}:{port}")]
    replayed = Metrics(cmwatch("analyze", "--format", "prometheus", home / "trace").stdout)
    assert replayed.by("rdma_cm_call_duration_seconds_count", "call") == dict.fromkeys(
        ["resolve_addr", "resolve_route", "create_qp", "connect", "destroy_id"], 1)
    rig.run("pgrep", "-u", 65534, "-r", "R,S,D", "lttng-sessiond", status=1)
