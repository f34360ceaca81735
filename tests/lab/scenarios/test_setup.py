"""Unmodified programs whose RDMA never comes up. Each gives one fault, with its job and what to do next."""
import json
import re

import pytest

import jobs
import rig
from support import CMWATCH, wait_for
from test_qps import watching
from test_real_hosts import AS_USER
from verdicts import analyzed

LOW_LIMIT = ["prlimit", "--memlock=65536", *AS_USER]
PERFTEST = jobs.FINITE_RETRIES + " ib_write_bw -F -d rxe0 -x {gid} -p {port} -s 1048576 -n 5"
UCX = jobs.STOCK["ucx_perftest"].replace("-D bcopy -s 4096", "-D zcopy -s 1048576")
in_matrix = pytest.mark.matrix_only


@pytest.fixture(autouse=True)
def open_devices():
    rig.run("sh", "-c", "chmod 666 /dev/infiniband/*")


def the_fault(agent, client, job):
    wait_for(lambda: agent.status()["faults"], 40,
             lambda: f"{agent.log()}{client.output()}status {client.poll()}\n" + rig.run("rdma", "res", "show", "qp"))
    (fault,) = agent.status()["faults"]
    print(json.dumps(fault, indent=1))
    assert job in json.dumps(fault["owners"])
    return fault


def start_ucmatose(spawn, peer, port, *prefix, size):
    peer.spawn("stdbuf", "-oL", "ucmatose", "-p", port, "-S", size, "-C", 1).wait_for_output("starting server")
    wait_for(lambda: f":{port}" in peer.run("rdma", "resource", "show", "cm_id"))
    job, in_job = jobs.new_job()
    return spawn(*in_job, *prefix, "ucmatose", "-s", jobs.B, "-p", port, "-S", size, "-C", 1), job


@pytest.mark.parametrize("program", [pytest.param(PERFTEST, id="perftest", marks=pytest.mark.kernel_dependent),
                                     pytest.param(UCX, id="ucx", marks=in_matrix),
                                     pytest.param(None, id="ucmatose", marks=in_matrix)])
def test_a_low_limit_on_locked_memory(agent, spawn, peer, port, program):
    watching(agent)
    client, job = jobs.start_stock(program, spawn, peer, port, 5, prefix=LOW_LIMIT) if program else start_ucmatose(
        spawn, peer, port, *LOW_LIMIT, size=1 << 20)
    fault = the_fault(agent, client, job)
    assert (fault["blame"], fault["cause"]) == ("local_setup", "memlock") and "ulimit -l" in fault["next_check"]
    assert re.search(r"limit 64 KiB, asked for [12](\.\d)? MiB", str(fault["evidence"]))
    assert agent.metrics()("rdma_cm_verbs_failures_total", call="reg_mr", error="ENOMEM") >= 1


@pytest.mark.parametrize("program, index, words", [
    pytest.param(PERFTEST, 7, "is empty", id="perftest-empty"),
    pytest.param(PERFTEST, 0, "link-local", id="perftest-link-local", marks=in_matrix),
    pytest.param(UCX, 0, "link-local", id="ucx-link-local", marks=in_matrix)])
def test_a_gid_that_cannot_reach_the_peer(agent, spawn, peer, port, faults, program, index, words):
    watching(agent)
    # Link-local packets do not cross a router.
    rig.run("tc", "qdisc", "add", "dev", "cable", "ingress")
    faults.callback(rig.run, "tc", "qdisc", "delete", "dev", "cable", "ingress")
    rig.run(*"tc filter add dev cable ingress protocol ipv6 u32 match ip6 dport 4791 0xffff action drop".split())
    fault = the_fault(agent, *jobs.start_stock(program, spawn, peer, port, 5, gid=index))
    assert fault["cause"] == "bad_gid" and f"GID index {index}" in str(fault["evidence"])
    assert words in str(fault["evidence"]) and f"({rig.ADDRESS})" in fault["next_check"]


@in_matrix
def test_a_program_that_refuses_an_empty_gid_itself_is_read_from_its_output(spawn, peer, port):
    client, _ = jobs.start_stock(UCX, spawn, peer, port, 5, gid=7)
    assert client.wait(60) != 0
    (fault,) = analyzed(client.log_path)["faults"]
    assert fault["blame"] == "local_setup" and "GID" in fault["next_check"]


def start_against_a_smaller_mtu(agent, spawn, peer, port, faults, program):
    peer.run("ip", "link", "set", rig.NETDEV, "mtu", 1000)
    faults.callback(peer.power_off)  # it has lost its IPv6 address
    watching(agent)
    return jobs.start_stock(program, spawn, peer, port, 50)


@in_matrix
@pytest.mark.parametrize("program", [
    pytest.param(PERFTEST.replace("1048576", "4096") + " -R", id="perftest"),
    pytest.param(jobs.STOCK["ucx_perftest"], id="ucx", marks=pytest.mark.only_on("5.10", "6.12", "newest"))])
def test_a_peer_with_a_smaller_mtu(agent, spawn, peer, port, faults, program):
    fault = the_fault(agent, *start_against_a_smaller_mtu(agent, spawn, peer, port, faults, program))
    assert "MTU" in fault["next_check"].upper()


@in_matrix
@pytest.mark.only_on("6.1")
def test_the_limit_that_only_ucxs_output_shows_a_smaller_mtu_on_linux_6_1(agent, spawn, peer, port, faults):
    """Soft-RoCE has no counter for this error, and before Linux 6.5 raises no event. UCX aborts at once."""
    client, _ = start_against_a_smaller_mtu(agent, spawn, peer, port, faults, jobs.STOCK["ucx_perftest"])
    assert client.wait(60) != 0
    (fault,) = analyzed(client.log_path)["faults"]
    assert agent.findings("fault") == [] and "MTU" in fault["next_check"].upper()


def test_doctor_tells_a_user_what_their_job_would_meet():
    told = rig.run(*LOW_LIMIT, CMWATCH, "doctor", status=None)
    print(told)
    assert "64 KiB" in told and "ulimit -l" in told and rig.ADDRESS in told
