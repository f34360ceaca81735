"""`cmwatch facts`, /facts and `cmwatch explain`, on real agents and on stand-ins for a fleet. The lab has Slurm."""
import base64
import json
import shutil
import socket
import subprocess
import urllib.error
from pathlib import Path

import pytest
from emitter import CONNECTS, UNREACHABLE
from monitoring import free_port, run_prometheus
from reports import analyze, save
from slurm_cluster import own_etc
from stand_ins import agents_with_facts, facts_page, loopback_address
from support import CMWATCH, DATA, Agent, cmwatch, documented, wait_for
from test_http import certificate, openssl


def explain(*arguments):
    return json.loads(cmwatch("explain", "--format", "json", *arguments).stdout)


def lose_a_peer(agent, start_emitter):
    start_emitter().connect(UNREACHABLE, -110, count=3, dst=b"127.0.0.9:7471")
    agent.expect(CONNECTS, "outcome", {"unreachable": 3})
    (fault,) = wait_for(lambda: agent.status()["faults"])
    return fault


def test_facts_outlive_a_restart_and_give_the_agents_own_fault(agent, start_emitter):
    fault = lose_a_peer(agent, start_emitter)
    agent.stop()
    stored = cmwatch("facts", "--state-dir", agent.state).stdout
    assert [each["id"] for each in agent.start().status()["faults"]] == [fault["id"]]
    live = cmwatch("facts", "--state-dir", agent.state).stdout
    for page in stored, "".join(f"node7: {line}\n" for line in live.splitlines()):  # as clush prints it
        assert [(each["id"], each["cause"]) for each in analyze("-", input=page)["faults"]] == [(fault["id"], "silent")]


def test_the_route_is_closed_until_it_is_opened(agent):
    with pytest.raises(urllib.error.HTTPError) as refusal:
        agent.get("/facts")
    assert refusal.value.code == 403 and "basic_auth" in refusal.value.read().decode()
    report = explain("--agents", agent.url)
    assert report["conclusion"]["outcome"] == "unknown" and "403" in str(report["warnings"])


def test_prometheus_names_the_agents(start_agent, start_emitter, tmp_path):
    agent = start_agent(config={"facts": {"open": True}})
    fault = lose_a_peer(agent, start_emitter)
    targets = [{"targets": [agent.url.removeprefix("http://")], "labels": {"instance": "node7"}}]
    config = {"scrape_configs": [{"job_name": "cmwatch", "scrape_interval": "1s", "static_configs": targets}]}
    with run_prometheus(tmp_path, config) as prometheus:
        wait_for(lambda: prometheus.query("cmwatch_coverage"))
        report = explain("--prometheus", prometheus.url)
    assert [(each["id"], each["host"]) for each in report["faults"]] == [(fault["id"], "node7")]


def ring(hosts, lost=None):
    return {host: facts_page(host, 2, [(host + 1) % hosts],
                             lost if lost is not None and abs(host - lost) == 1 else None)
            for host in range(hosts)}


def test_a_healthy_fleet_is_cleared():
    with agents_with_facts(ring(20), port := free_port()):
        conclusion = explain("--agents", f"127.1.0.[1-20]:{port}")["conclusion"]
    assert [conclusion[key] for key in ("outcome", "hosts_seen", "blind", "drain")] == ["no_rdma_fault", 20, [], []]


@pytest.mark.parametrize("answer", [None, b"<html>", b'{"cmwatch_facts":2}', facts_page(3, 2, [4])[:-40],
                                    b"x" * (25 << 20)],
                         ids=["hangs", "another server", "a later release", "cut short", "oversized"])
def test_a_bad_answer_is_no_clearance_and_spoils_nothing_else(answer):
    with agents_with_facts(ring(6) | {3: answer}, port := free_port()):
        report = explain("--agents", f"127.1.0.[1-6]:{port}")
    assert [report["conclusion"][key] for key in ("outcome", "hosts_seen", "blind")] == [
        "unknown", 5, [f"{loopback_address(3)}:{port}"]]
    assert len(report["warnings"]) == 1


def test_a_peer_that_failures_point_at_is_asked_too_and_gets_no_password(tmp_path):
    credentials = save(tmp_path, "\ufeffops:secret\r\n")
    pages = {0: facts_page(0, 1, [7], lost=7), 7: facts_page(7, 1, [0])}
    with agents_with_facts(pages, port := free_port()) as requests:
        report = explain("--agents", f"{loopback_address(0)}:{port}", "--credentials", credentials)
    assert [base64.b64encode(b"ops:secret") in request for request in requests] == [True, False]
    assert [fault["blame"] for fault in report["faults"]] == ["path"] and "gpu-007" in report["conclusion"]["summary"]


@pytest.fixture
def etc(tmp_path):
    with own_etc(tmp_path):
        yield Path("/etc")


def warnings_of(*arguments):
    return " ".join(explain(*arguments)["warnings"])


def test_the_default_credentials_are_read_and_each_refusal_says_what_to_do(start_agent, etc):
    agent = start_agent(config={"basic_auth": {"oncall": openssl("passwd", "-6", "secret")}})
    assert "put NAME:PASSWORD in /etc/cmwatch/credentials" in warnings_of("--agents", agent.url)
    (etc / "cmwatch/credentials").write_text("oncall:wrong\n")
    assert "compare the credentials with its basic_auth" in warnings_of("--agents", agent.url)
    (etc / "cmwatch/credentials").write_text("oncall:secret\n")
    assert warnings_of("--agents", agent.url) == ""
    assert "`listen` is set" in warnings_of("--agents", f"127.0.0.1:{free_port()}")


def test_the_recipe_of_the_manual_lets_another_host_explain(etc, tmp_path):
    recipe = documented("install.md", "password=")
    cable = """ip netns add asking; ip link add near type veth peer far netns asking
        ip address add 192.0.2.1/24 dev near; ip link set near up
        ip -n asking address add 192.0.2.2/24 dev far; ip -n asking link set far up"""
    subprocess.run(["sh", "-ec", recipe + cable], check=True)
    agent = Agent(tmp_path, "--no-kernel")
    agent.command = [CMWATCH, "agent", "--state-dir", agent.state, "--no-kernel"]
    with agent:
        asked = subprocess.run(["ip", "netns", "exec", "asking", CMWATCH, "explain", "--agents", "192.0.2.1",
                                "--format", "json"], capture_output=True, check=True)
    subprocess.run(["ip", "link", "delete", "near"], check=True)
    report = json.loads(asked.stdout)
    assert ([host["name"] for host in report["hosts"]], report["warnings"]) == ([socket.gethostname()], [])


def test_with_an_authority_the_password_goes_to_no_other_certificate(start_agent, etc, tmp_path):
    ours, public = certificate(tmp_path, "ours"), certificate(tmp_path, "public")
    shutil.copy(public["certificate"],
                etc / f"ssl/certs/{openssl('x509', '-noout', '-hash', '-in', public['certificate'])}.0")
    agent = start_agent(config={"tls": public, "basic_auth": {"ops": openssl("passwd", "-6", "secret")}})
    asking = "--credentials", save(tmp_path, "ops:secret"), "--agents"
    assert warnings_of(*asking, agent.url) == warnings_of(*asking, agent.url, "--ca", public["certificate"]) == ""
    assert "certificate" in warnings_of(*asking, agent.url, "--ca", ours["certificate"])
    with agents_with_facts(ring(1), port := free_port()) as requests:
        explain(*asking, f"http://{loopback_address(0)}:{port}", "--ca", ours["certificate"])
    assert [b"Authorization" in request for request in requests] == [False]


def test_the_authorities_of_rhel_are_found(start_agent, etc, tmp_path):
    agent = start_agent(config={"tls": (tls := certificate(tmp_path)), "facts": {"open": True}})
    assert "certificate" in warnings_of("--agents", agent.url)
    (store := etc / "pki/ca-trust/extracted/pem").mkdir(parents=True)
    shutil.copy(tls["certificate"], store / "tls-ca-bundle.pem")
    assert warnings_of("--agents", agent.url) == ""


def test_a_log_without_dates_is_not_held_to_a_period_that_nobody_gave(tmp_path):
    log = save(tmp_path, "gpu1:101:140 [0] transport/net_ib.cc:1696 NCCL WARN NET/IB : Got completion from peer "
                         f"{loopback_address(1)}<40000> with error 12, opcode 0, len 0, vendor err 129 (Recv)\n")
    with agents_with_facts(ring(2), port := free_port()):
        report = explain("--agents", agents := f"127.1.0.[1-2]:{port}", log)
        assert "seconds since boot" in cmwatch("explain", "--agents", agents, "--since", "-1h", log, status=2).stderr
    assert [fault["host"] for fault in report["faults"]] == ["gpu1"]


@pytest.mark.parametrize("arguments, words", [
    ([], "--agents"), (["--agents", "gpu[5-1]"], "gpu[001-016,020]"), (["--agents", "a[0-999][0-999]"], "over 65536"),
    (["--agents", "a;reboot"], "expected a name"), (["--job", "train"], "not the number")])
def test_bad_usage_names_its_cause(arguments, words):
    assert words in cmwatch("explain", *arguments, status=2).stderr


def test_facts_of_version_1_are_read():
    report = analyze(DATA / "facts-v1.jsonl")
    assert (report["conclusion"]["outcome"], report["warnings"]) == ("application", [])


def test_ping_names_the_hosts_whose_addresses_it_cannot_learn():
    info = b'rdma_cm_address_info{address="fe80::2:c903:1:2",device="mlx5_0"} 1\n'
    with agents_with_facts({0: info, 1: b""}, port := free_port()):
        for host, words in enumerate(["IPoIB", "knows no RDMA address", "refused"]):
            assert words in cmwatch("ping", "--agents", f"{loopback_address(host)}:{port}", status=1).stderr
    assert "say what to test" in cmwatch("ping", status=2).stderr
