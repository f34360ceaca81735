"""Who is blamed, and who is not. The READMEs in tests/data say what was done to each input."""
import re
import shutil
import tarfile

import pytest
from reports import analyze, save
from support import DATA, cmwatch

FAR, DEVICE, SETUP = "peer_or_path", "local_device", "local_setup"


def blames(report):
    return [(fault["blame"], fault["cause"]) for fault in report["faults"]]


def culprits(fault, member):
    return sorted(culprit[member] for culprit in fault["culprits"])


# The fault, its host and device, how many failures it has, what the report says, and what it must not.
SETUP_CASES = {
    "nccl-empty-gid": ((SETUP, "bad_gid"), "inf-01", "mlx5_1", 3, ["NCCL_IB_GID_INDEX", "nccl[296]", "nccl[311]"],
                       ["peer: ::", "culprit: inf-02"]),
    "nccl-empty-gid-wrapped": ((SETUP, "bad_gid"), None, "mlx5_1", 2, ["NCCL_IB_GID_INDEX", "198.51.100.22"], []),
    "mooncake-register-efault": ((SETUP, "gpu_memory"), None, None, 2, ["nvidia_peermem", "expandable_segments"],
                                 ["ulimit", "free memory", "UDP"]),
    "nvshmem-create-ah": ((SETUP, "local_qp"), None, None, 1, ["NVSHMEM_IB_GID_INDEX", "suspected"], ["E2BIG", "rank"]),
    "ucx-uar-limit": ((SETUP, "no_resources"), "cn-114", "mlx5_1", 1, ["PF_LOG_BAR_SIZE", "ucx[70311]"],
                      ["ulimit", "free memory", "(firmware)"]),
    "nccl-efa-unresponsive": ((FAR, "timed_out"), "train-0", None, 2, ["security group", "fe80::200:5eff:fe00:5312"],
                              ["UDP 4791", "PFC", "GID index", "CM message"]),
    "mooncake-cross-rail": ((FAR, "retry_exceeded"), None, None, 2, ["MC_MS_AUTO_DISC", "192.0.2.64", "suspected"],
                            ["is down", "0.00 us"]),
    "nccl-falls-back-to-sockets": ((SETUP, "no_device"), "job-a", "mlx5_4", 1, ["/dev/infiniband", "over TCP"],
                                   ["192.0.2.41"]),
    "lustre-symbol-version": ((SETUP, "version_mismatch"), "client-07", None, 1, ["ko2iblnd", "modinfo ib_core"],
                              ["UDP", "server"]),
    "nccl-invalid-request": (("unknown", "access_violation"), "gpu-21", "mlx5_2", 2, ["active_mtu", "suspected"],
                             ["ip route get"]),
    "ucx-ud-timeout": ((FAR, "timed_out"), "nodeb", None, 1, ["GID", "suspected"], []),
    "ucx-ud-flushed": (("unknown", "flushed"), "nodeb", "rxe0", 1, ["other end"], ["process_ended"]),
}


def test_every_set_up_case_has_its_result():
    assert {path.stem for path in (DATA / "setup").glob("*.txt")} == set(SETUP_CASES)


@pytest.mark.parametrize("name", SETUP_CASES)
def test_rdma_that_never_came_up(name):
    blame, host, device, failures, says, never = SETUP_CASES[name]
    log = (DATA / f"setup/{name}.txt").read_text()
    report = analyze("-", input=log)
    (fault,) = report["faults"]
    assert (blames(report), fault["host"], fault["device"]) == ([blame], host, device)
    assert (sum(fault["effects"].values()), report["not_understood"]["count"]) == (failures, 0)
    text = re.sub(" +", " ", cmwatch("analyze", "-", input=log).stdout)
    assert [words for words in says if words not in text] + [words for words in never if words in text] == [], text


@pytest.mark.parametrize("line, cause", [
    ("[ERROR] store: ibv_reg_mr() failed: Cannot allocate memory", "memlock"),
    ("E0305 worker.cc:88] ibv_reg_mr failed, errno=14", "gpu_memory"),
    ("kv: bad wc status IBV_WC_RETRY_EXC_ERR", "retry_exceeded"),
    ("worker 3 got bad completion with status: 0xc, vendor syndrome: 0x81", "retry_exceeded"),
    ("store: fi_mr_reg: Cannot allocate memory", "memlock"),
    ("store: ibv_reg_mr failed [error code: 12]", "memlock"),
    ("store: memory registration failed", "no_resources"),
    ("W pool.cc:70] Cannot register memory region", "no_resources"),
    ("kv: work completion failed with status 13", "receiver_not_ready"),
    ("myfs: got RDMA_CM_EVENT_ROUTE_ERROR, status -110", "path_queries"),
    ("osd.3 work request returned error for buffer, status(12:RETRY_EXC_ERR)", "retry_exceeded"),
    ("kv: send ended with RNR_RETRY_EXC_ERR", "receiver_not_ready"),
    ("poll_one:812: cqe with error 12 for 0x1", "retry_exceeded"),
    ("Error: Transport retry count exceeded on mlx5_1:1/IB", "retry_exceeded"),
    ("[02:31:07] rdma_transport.h:130: Check failed: mr", "no_resources"),
    ("kv: rdma_getaddrinfo(node=192.0.2.1): No such device", "no_device"),
    ("rdma_create_ep: No such device", "no_rdma_route"),
    ("n1:5:5 [0] misc/ibvwrap.cc:63 NCCL WARN Failed to open libibverbs.so[.1]\n"
     "n1:5:5 [0] NCCL INFO Using network Socket", "no_device"),
    ("modprobe: ERROR: could not insert 'nvidia_peermem': Invalid argument", "version_mismatch"),
    ("app: error while loading shared libraries: libibverbs.so.1: cannot open shared object file", "no_device"),
])
def test_a_program_without_a_dialect_gives_a_suspicion(line, cause):
    faults = analyze("-", input=line)["faults"]
    assert [(fault["cause"], fault["certainty"]) for fault in faults] == [(cause, "suspected")]


def test_a_healthy_log_at_any_level_gives_no_fault():
    log = """[1772677867.1] [n1:812 :0] ib_md.c:1200 UCX DEBUG ibv_reg_dmabuf_mr() failed: Operation not supported
n1:812:900 [0] NCCL INFO Call to ibv_query_ece failed with error Operation not supported errno 95
I0305 02:31:07.1 812 rdma.cc:90] ibv_create_qp failed with 512 inline bytes, trying 256
[debug] poll_cq: wc status IBV_WC_SUCCESS, got RDMA_CM_EVENT_ESTABLISHED
libibverbs: Warning: couldn't load driver 'libvmw_pvrdma-rdmav34.so': cannot open shared object file
n1:812:812 [0] misc/ibvwrap.cc:1 NCCL WARN Call to ibv_open_device failed
n1:812:812 [0] transport/net_ib.cc:1 NCCL WARN NET/IB : Unable to open device mlx5_8
n1:812:812 [0] misc/ibvwrap.cc:1 NCCL WARN Call to ibv_open_device failed
n1:812:812 [0] transport/net_ib.cc:1 NCCL WARN NET/IB : Unable to open device mlx5_9
n1:812:812 [0] NCCL INFO NET/IB : Using [0]mlx5_1:1/RoCE ; OOB eth0:192.0.2.1<0>
[1772677867.2] [n1:812 :0] ucp_context.c:1 UCX  WARN  network device 'eth7' is not available, please use 'mlx5_1:1'(ib)
"""
    assert analyze("-", input=log)["faults"] == []


@pytest.mark.parametrize("path", ["verdicts/three-dead-peers.txt", "hardware/all-rails-lose-three-peers.txt"])
def test_witnesses_are_not_culprits(path):
    report = analyze(DATA / path)
    assert (blames(report), report["conclusion"]["drain"]) == ([(FAR, "retry_exceeded")], [])
    assert culprits(report["faults"][0], "address") == ["192.0.2.47", "192.0.2.48", "192.0.2.49"]


@pytest.mark.parametrize("name", ["old-port-error", "other-rail-of-the-peer"])
def test_an_old_port_error_explains_nothing(name):
    report = analyze(DATA / f"verdicts/{name}.txt")
    assert blames(report)[:2] == [(FAR, "retry_exceeded"), (DEVICE, "port_down")]
    assert "qp_failed" not in report["faults"][1]["effects"] and report["conclusion"]["drain"] == []


@pytest.mark.parametrize("name", ["port-error-then-fatal", "fatal-then-port-error"])
def test_the_order_of_an_adapters_events_changes_nothing(name):
    assert blames(analyze(DATA / f"verdicts/{name}.txt")) == [(DEVICE, "device_fatal")]


@pytest.mark.parametrize("name, first", [("adapter-stays-dead", [("firmware", "active")]), ("nccl-move-retried", []),
                                         ("firmware-queue-full", [("firmware", "active")]), ("steering-resize", [])])
def test_what_only_hardware_logs(name, first):
    assert [(fault["cause"], fault["state"]) for fault in analyze(DATA / f"hardware/{name}.txt")["faults"][:1]] == first


def test_the_peer_that_most_hosts_lost_comes_first_among_512():
    log = "".join(f"n{host}:7:9 [0] x.cc:1 NCCL WARN NET/IB: Got completion from peer "
                  f"192.0.2.{100 + host if host < 10 else 47}<{40000 + host}> with status=12 opcode=0 len=0 "
                  "vendor err 129 (Send) hca mlx5_0\n" for host in range(512))
    assert "192.0.2.47" in cmwatch("analyze", "-", input=log).stdout.splitlines()[0]


def recorded(name, *flags):
    return analyze(*flags, DATA / f"recordings/{name}.tar.xz")


def test_a_killed_rank_is_one_fault_a_job_with_its_log_too():
    report = recorded("rank-killed")
    assert [(fault["cause"], culprits(fault, "host"), culprits(fault, "workload")) for fault in report["faults"]] == [
        ("process_ended", ["nodeb"], [job]) for job in ("slurm:4711", "slurm:4712")]
    assert (report["conclusion"]["outcome"], report["conclusion"]["drain"]) == ("application", [])
    assert "PFC" not in str(report["faults"])


@pytest.mark.parametrize("survivor, causes", [(0, []), (6, ["process_ended"]), (256, ["process_ended"])])
def test_a_last_message_to_a_rank_that_has_left_is_no_fault_if_all_exit_well(survivor, causes):
    """In these facts a QP fails after the other rank has ended. Each rank's wait status is replaced."""
    facts = (DATA / "facts-v1.jsonl").read_text().replace('"status":9,', '"status":0,')
    report = analyze("-", input=facts.replace('"status":6,', f'"status":{survivor},'))
    assert [fault["cause"] for fault in report["faults"]] == causes
    assert report["conclusion"]["drain"] == [] and bool(report["conclusion"]["culprits"]) == bool(causes)


@pytest.mark.parametrize("flags", [[], ["--job", "4711"], ["--pid", "298"]])
def test_the_first_outage_of_a_link_that_went_on_to_flap_killed_the_job_with_any_filter(flags):
    report = recorded("link-down", *flags)
    assert (blames(report), report["conclusion"]["drain"]) == ([(DEVICE, "flapping")], ["nodeb"])
    assert "is down" not in str(report["faults"])
    assert report["conclusion"]["first"]["time"] < min(
        each["first"] for each in report["findings"] if each["kind"] == "qp_failed" and each["first"])


def test_a_rank_that_aborts_at_a_cut_path_is_a_victim():
    report = recorded("path-cut")
    assert (blames(report), report["faults"][0]["culprits"]) == ([("path", "path_cut")], [])
    assert report["conclusion"]["first"]["host"] == "nodea" and "boot" not in str(report["faults"])


def test_small_messages_do_not_end_a_black_hole():
    (fault,) = recorded("bad-paths", "--job", "102")["faults"]
    assert (fault["blame"], fault["state"]) == ("path", "stale")


def test_unequal_mtus_are_a_fault_of_the_job_at_the_other_end_too():
    (fault,) = recorded("bad-paths", "--job", "103")["faults"]
    assert "active_mtu" in fault["next_check"]


@pytest.mark.parametrize("flags", [[], ["--job", "150"], ["--peer", "192.0.2.2"], ["--pid", "783"]])
def test_no_filter_turns_a_loss_around(flags):
    (fault,) = [fault for fault in recorded("bad-paths", *flags)["faults"] if fault["cause"] == "one_way_loss"]
    assert "from nodeb to nodea" in fault["summary"]


def test_a_directory_reads_as_its_archive_does_and_a_stray_metadata_file_fails_neither(tmp_path):
    (tmp_path / "logs/node1/job").mkdir(parents=True)
    shutil.copy(DATA / "setup/nccl-empty-gid.txt", tmp_path / "logs/node1/job")
    save(tmp_path / "logs/node1", "name: run 7\n", "metadata")
    with tarfile.open(tmp_path / "logs.tar", "w") as archive:
        archive.add(tmp_path / "logs", "logs")
    assert blames(analyze(tmp_path / "logs")) == blames(analyze(tmp_path / "logs.tar")) == [(SETUP, "bad_gid")]


def test_skipped_input_is_no_all_clear(tmp_path):
    save(tmp_path, "[    1.000000] eth0: link is up\n", "dmesg")
    save(tmp_path, b"\x00\x01binary" * 100, "core")
    assert "skipped" in analyze(tmp_path)["conclusion"]["summary"]
    assert "The input has nothing about RDMA" not in cmwatch("analyze", tmp_path).stdout


EMPTY_GID = ":".join(["00"] * 16)
PERFTEST = """ local address: LID 0000 QPN 0x00aa PSN 0x416000
 GID: {local}
 remote address: LID 0000 QPN 0x0100 PSN 0xbaf000
 GID: {remote}
Failed to modify QP 170 to RTR
"""


@pytest.mark.parametrize("line, says, never", [
    ("kv: waited for a connection, and got RDMA_CM_EVENT_REJECTED", "server listens", "ip route get"),
    ("W0305 06:19:37.204383 7 rdma_context.cpp:433] Device mlx5_2 port not active\n"
     "E0305 06:19:37.204720 7 rdma_context.cpp:70] Failed to open device mlx5_2", "rdma link", "/dev/infiniband"),
    ("kv: failed to create extended queue pair: Operation not supported", "supports this adapter", "ulimit"),
    ("n1:5:7 [0] net_ib.cc:2 NCCL WARN NET/IB: read failed in ncclIbRoceGetVersionNum: Invalid argument", "GID", "PFC"),
    ("libibverbs: Warning: couldn't open config directory '/etc/libibverbs.d'.\n"
     "libibverbs: Warning: no userspace device-specific driver found for uverbs1", "providers", "/dev/infiniband"),
    ("[1772677867.2] [n1:812 :0] ucp_context.c:1 UCX  WARN  network device 'mlx5_3:1' is not available, please use "
     "'eth0'(tcp)", "device names", "provider"),
    (" Port number 1 state is Down\n Couldn't set the link layer", "rdma link", "provider"),
    (PERFTEST.format(local=EMPTY_GID, remote=EMPTY_GID), "-x", "kernel log"),
    (PERFTEST.format(local=EMPTY_GID[:-2] + "01", remote=EMPTY_GID), "GID index", "-x"),
    ("[1772677867.2] [n1:812 :0] select.c:1 UCX  ERROR no active messages transport to n2:7: self/memory - "
     "Destination is unreachable, rc_verbs/mlx5_0:1 - Destination is unreachable", "ucx_info", "ip route get"),
    ("nvshmem/src/modules/transport/ibrc/ibrc.cpp:418: non-zero status: 110 ibv_modify_qp failed", "ip neigh", "patch"),
    ("Couldn't connect to 192.0.2.9:18515", "TCP", "ip route get"),
    ("n1:5:7 [0] net_ib.cc:2 NCCL WARN NET/IB : Remote IB device is incompatible with the local [0]mlx5_0:1/RoCE. "
     "Try selecting NICs of only one link type using NCCL_IB_HCA", "one link layer", "locked"),
    ("worker_pool.cpp:1] Process failed for slice (local_nic: mlx5_2): transport retry counter exceeded",
     "the peer", "rails"),
])
def test_the_next_check_follows_from_what_the_line_proves(line, says, never):
    (fault,) = analyze("-", input=line)["faults"]
    assert says in fault["next_check"] and never not in fault["next_check"]


@pytest.mark.parametrize("failure", ["ibv_reg_mr on mlx5_{} failed: Cannot allocate memory",
                                     "ibv_create_cq on mlx5_{} failed: Cannot allocate memory",
                                     "ibv_open_device failed for mlx5_{}"])
def test_what_a_job_lacks_on_eight_rails_is_one_fault(failure):
    log = "".join(f"[1772677867.{rail}] [n1:{rail + 1}:0] ib.c:1 UCX  ERROR {failure.format(rail)}\n"
                  for rail in range(8))
    (fault,) = analyze("-", input=log)["faults"]
    assert (fault["blame"], fault["device"], len(fault["owners"])) == (SETUP, None, 8)


def test_a_call_that_fails_after_a_peer_was_lost_does_not_come_first():
    report = analyze("-", input="2026-03-05T02:31:07Z kv: send failed: IBV_WC_RETRY_EXC_ERR\n"
                                "2026-03-05T02:31:49Z kv: rdma_create_qp failed: Invalid argument\n")
    assert blames(report) == [(FAR, "retry_exceeded"), (SETUP, "no_resources")]


def test_a_line_number_is_no_rank():
    (fault,) = analyze("-", input="poll_one:812: cqe with error 12 for 0x1")["faults"]
    assert (fault["host"], list(fault["owners"])) == (None, ["program"])


@pytest.mark.parametrize("before", ["mtl.h:101: Error returned from fi_cq_readerr", "101: solver: fatal error"])
def test_a_launchers_line_is_not_that_of_the_rank_before_it(before):
    report = analyze("-", input=f"{before}\nmpirun noticed that process rank 0 with PID 44 on node c3 exited on "
                                "signal 6 (Aborted).")
    assert "task[44] on c3" in report["conclusion"]["summary"] and "rank:101" not in str(report)


def test_a_failed_accept_is_an_incoming_connect():
    report = analyze("-", input="kv: rdma_accept failed: Connection timed out")
    assert (report["totals"]["attempts"], report["faults"]) == ({"active": {}, "passive": {"connect_error": 1}}, [])


def test_a_timeout_of_deepep_blames_nobody():
    report = analyze("-", input="DeepEP dispatch NVL receiver timeout, channel: 3, RDMA: 0, nvl: 2\n" * 3)
    assert (report["faults"], report["not_understood"]["count"], report["conclusion"]["drain"]) == ([], 0, [])
    assert report["conclusion"]["outcome"] == "unknown" and "collective timed out" in report["conclusion"]["summary"]


@pytest.mark.parametrize("step", [1, -1])
def test_a_line_that_two_ranks_tore_is_no_second_fault(step):
    lines = ["nvshmem/src/modules/transport/ibrc/ibrc.cpp:418: non-zero status: 110 ibv_modify_qp failed", "",
             "ibv_modify_qp failed"]
    assert blames(analyze("-", input="\n".join(lines[::step]))) == [(FAR, "no_neighbour")]
