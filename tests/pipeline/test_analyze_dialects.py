"""Logs of kernel consumers, drivers and jobs. The READMEs in tests/data/logs have the expected results."""
import collections
import datetime
import functools
import json
import re
import textwrap
from dataclasses import dataclass

import pytest
from reports import analyze, findings, save
from support import DATA, cmwatch

CASES = DATA / "logs"
NOISE = "[    1.000000] eth0: link is up, and nothing else is of any interest here\n"


@dataclass
class Case:
    counts: dict  # by "kind cause"
    faults: list  # (blame, peer, device), what lasts first
    says: tuple = ()
    never: tuple = ()
    job: bool = False


def job(*arguments, **options):
    return Case(*arguments, **options, job=True)


DEVICE, SETUP, PROGRAM = "local_device", "local_setup", "local_application"
FAR, SERVER, UNKNOWN = "peer_or_path", "peer_application", "unknown"
NO_LISTENER, REFUSED = "rejected invalid_service_id", "rejected consumer_defined"
EXPECTED = {
    "nvme-no-listener": Case({NO_LISTENER: 2}, [(SERVER, "192.0.2.72", None)], ["192.0.2.72:4420"], ["192.0.2.70"]),
    "nvme-host-link-loss": Case({"connection_lost retry_exceeded": 1, "unreachable unreachable": 2},
                                [(FAR, "192.0.2.61", None)], ["37.2 s", "answers again"], ["198.51.100.61"]),
    "nvme-reset-at-once": Case({"connect_error at_once": 4}, [(SETUP, None, None)], ["ip route get", "suspected"],
                               ["never answered", "unreachable"]),
    "nvme-mr-pool": Case({"connect_error command_refused": 1}, [(DEVICE, None, "0000:5e:00.0")], ["0x4b7a10"],
                         ["ulimit"]),
    "nvmet-create-qp": Case({"connect_error no_resources": 2}, [(SETUP, None, "mlx5_1")],
                            ["ENOMEM", "ibv_devinfo -v", "incoming"], ["192.0.2.80"]),
    "isert-create-qp": Case({"connect_error no_resources": 2}, [(SETUP, None, "mlx5_2")], ["ENOMEM", "sg_tablesize"]),
    "iser-completion-error": Case({"connection_lost local_protection": 1, "connection_lost qp_access_err": 1},
                                  [(UNKNOWN, None, None), (PROGRAM, None, "mlx5_0")],
                                  ["connection2", "connection5", "0x52", "IOMMU"]),
    "srp-reject": Case({"connection_lost flushed": 1, NO_LISTENER: 2, REFUSED: 1},
                       [(SERVER, "198.51.100.90", None), (SERVER, None, None)], ["host9", "host10", "ch_count"]),
    "nfs-connection-closed": Case({"connection_lost closed_early": 3, "requests_stalled no_reply": 1},
                                  [(UNKNOWN, "192.0.2.140", "mlx4_0")], ["mount stalls", "server's log"],
                                  ["198.51.100.20"]),
    "ksmbd-flush": Case({"connection_lost flushed": 1}, [(UNKNOWN, None, None)], ["other end"], ["-107"]),
    "lustre-o2iblnd": Case({"connection_lost timeout": 1, "requests_stalled timeout": 8, NO_LISTENER: 1},
                           [(FAR, "192.0.2.131", None), (SERVER, "192.0.2.131", None)], ["scratch-OST0007", "987"]),
    "mlx5-firmware": Case({"driver_error firmware": 1, "destroy_timeout kernel": 2, "driver_error transmit_timeout": 1,
                           "driver_error command_timeout": 1}, [(DEVICE, None, "0000:3b:00.2")],
                          ["firmware internal error", "devlink health show", "ens2f0v0", "at least 2 on 1 id"]),
    "bnxt-firmware-stall": Case({"driver_error firmware": 1}, [(DEVICE, None, "bnxt_re1")],
                                ["0000:4b:00.0", "QP1", "unload bnxt_re", "not over"]),
    "hung-task-rdma": Case({"task_blocked removal_waits_for_ids": 1, "task_blocked handler_stuck": 1},
                           [(PROGRAM, None, None)],
                           ["modprobe[18244]", "kworker/5:2[903]", "nvmet_rdma", "mlx5_ib", "122 s", "sysrq"],
                           ["send completions"]),
    "stack-destroy": Case({"hung_task rpcrdma": 1}, [(DEVICE, None, None)], ["send completions", "unknown time"],
                          ["more than"]),
    "stack-handler-deadlock": Case({"task_blocked handler_deadlock": 1}, [(PROGRAM, None, None)],
                                   ["drbd_transport_rdma", "Update"], ["send completions", "firmware"]),
    "nccl-retry-exceeded": job({"qp_failed retry_exceeded": 3}, [(FAR, "192.0.2.47", None)],
                               ["198.51.100.47", "3 hosts"], ["192.0.2.11"]),
    "nccl-no-peer": job({"qp_failed retry_exceeded": 2}, [(FAR, None, None)], ["ml-07, ml-08", "NCCL_IB_GID_INDEX"]),
    "nccl-qp-access": job({"qp_failed qp_access_err": 1, "qp_failed remote_access": 1}, [(UNKNOWN, None, "mlx5_3")],
                          ["host: trn-14", "on trn-15", "192.0.2.14", "memory registration", "ACS"], ["flush"]),
    "nccl-modify-qp": job({"qp_failed setup": 2}, [(FAR, "198.51.100.109", "mlx5_4")],
                          ["ETIMEDOUT", "192.0.2.106", "NCCL_CROSS_NIC=0", "nccl[23018]", "nccl[23019]"]),
    "ucx-retry-exceeded": job({"qp_failed retry_exceeded": 3}, [(FAR, "LID 274", "mlx5_1")], ["2 hosts"]),
    "ucx-cm-addr-error": job({"addr_error addr_error": 1}, [(SETUP, "2001:db8:4::19", None)],
                             ["[2001:db8:4::19]:7400", "ENODEV", "went on with tcp", "rdma link"]),
    "mooncake-one-bad-nic": job({"qp_failed retry_exceeded": 4}, [(DEVICE, None, "mlx5_6")], ["3 peers"],
                                ["Check that the peer"]),
    "spdk-cm-rejected": job({NO_LISTENER: 2, REFUSED: 1}, [(SERVER, None, None), (SERVER, None, None)], ["spdk"],
                            ["(kernel)"]),
    "rping-unreachable": job({"unreachable unreachable": 1}, [(FAR, "192.0.2.99", None)], ["ETIMEDOUT", "UDP 4791"]),
    "patch-not-a-log": Case({}, [], ["source code"], ["%s", "%pISpc", "removed"]),
    "more/ucx-roce": job({"qp_failed retry_exceeded": 2}, [(FAR, "fe80::5eff:fe10:31", "mlx5_2")], never=["LID"]),
    "more/mlx5-command-timeouts": Case({"driver_error command_timeout": 1}, [(DEVICE, None, "0000:21:00.0")],
                                       ["r12n4"]),
    "more/mlx5-old-health": Case({"driver_error firmware": 1}, [(DEVICE, None, "0000:af:00.0")], ["irisc not"]),
    "more/mooncake-one-peer": job({"qp_failed retry_exceeded": 1}, [(FAR, "198.51.100.27", "mlx5_4")],
                                  ["stopped using"]),
    "more/nccl-create-cq": job({"call_failed no_resources": 2}, [(SETUP, None, None)], ["ENOMEM", "ulimit -l"]),
    "more/nccl-reg-mr-under-ray": job({"call_failed no_resources": 1}, [(SETUP, None, None)], ["ray-worker-3"]),
    "more/mlx5-async-reg-mr": Case({"driver_error no_resources": 1}, [(SETUP, None, "mlx5_1")], ["memory region"]),
    "more/nccl-ofi-register": job({"call_failed memlock": 1}, [(SETUP, None, None)], ["efa-81", "ulimit -l"]),
    "more/spdk-through-markdown": job({"qp_failed retry_exceeded": 2}, [(FAR, None, None)]),
    "more/mlx5-debug-flushes": Case({"connection_lost flushed": 1}, [(UNKNOWN, None, "rocep65s0f1")], ["other end"]),
    "more/spdk-accept": job({"connect_error connect_error": 2}, [], ["incoming", "ETIMEDOUT", "ip neigh"], ["ARP"]),
    "more/spdk-create-qp": job({"connect_error no_resources": 1}, [(SETUP, None, None)], ["incoming", "ENOMEM"]),
    "more/spdk-target-dump": job({"qp_failed retry_exceeded": 1}, [(FAR, None, None)], never=["opcode"]),
    "more/nccl-plugin": job({"qp_failed retry_exceeded": 1}, [(FAR, "192.0.2.58", None)], ["nccl[30211]"]),
    "more/mooncake-init": job({"qp_failed setup": 1}, [(SETUP, None, None)], ["EINVAL"], ["Check that the peer"]),
    "more/nvmet-retry": Case({"connection_lost retry_exceeded": 1}, [(FAR, None, None)], ["nvmet_rdma"]),
    "more/nvme-old-reconnect": Case({NO_LISTENER: 2}, [(SERVER, None, None)], ["nvme3"], ["never answered"]),
}


def counts(report):
    total = collections.Counter()
    for finding in report["findings"]:
        total[f"{finding['kind']} {finding['cause']}"] += finding["count"]
    return dict(total)


def verdicts(report):
    return [(fault["blame"], fault["peer"], fault["device"]) for fault in report["faults"]]


def check(report, case):
    assert (counts(report), verdicts(report)) == (case.counts, case.faults)
    assert (report["not_understood"]["count"], report["warnings"]) == (0, [])


@functools.cache
def lines_of(name):
    return (CASES / f"{name}.txt").read_text().splitlines()


def test_every_case_has_its_result():
    assert {str(path.relative_to(CASES).with_suffix("")) for path in CASES.rglob("*.txt")} == set(EXPECTED)


@pytest.mark.parametrize("name", EXPECTED)
def test_each_case(name):
    case = EXPECTED[name]
    check(analyze(CASES / f"{name}.txt"), case)
    text = re.sub(" +", " ", cmwatch("analyze", "-", input="\n".join(lines_of(name))).stdout)
    assert [words for words in case.says if words not in text] == [], text
    assert [words for words in case.never if words in text] == [], text


TIME = "2026-03-05T02:31:07.123456789Z"
# Each with the owner's workload that it gives.
JOB_WRAPPERS = {
    "srun": (" 3: {}", "rank:3"),
    "mpirun": ("[1,3]<stdout>:{}", "rank:3"),
    "mpirun-5": ("[prterun-login1-4711@1,3]<stderr>: {}", "rank:3"),
    "kubectl": (f"[pod/train-0/main] {TIME} {{}}", "pod:train-0"),
    "torchrun": ("[default0]:[rank3]: {}", "rank:3"),
    "kubectl-torchrun": (f"[pod/train-0/main] {TIME} [rank3]:{{}}", "pod:train-0 rank:3"),
    "syslog": ("Mar  5 02:31:07 node7 run.sh[812]: {}", None),
    "rfc5424": (f"<14>1 {TIME} node7 run.sh 812 - - {{}}", None),
    "cri": (f"{TIME} stderr F {{}}", None),
}
KERNEL_WRAPPERS = {"srun": " 3: {}", "kubectl": "[pod/debug/sh] {}", "pdsh": "node7: {}", "mail": "> > {}",
                   "grep": "logs/all.txt:12:{}"}


def wrapped(name, pattern):
    return "".join(pattern.replace("{}", line) + "\n" for line in lines_of(name))


def in_the_journal(name, fields):
    fields = fields | {"__REALTIME_TIMESTAMP": "1772677867000000", "_HOSTNAME": "node7"}
    return "".join(json.dumps(fields | {"MESSAGE": line}) + "\n" for line in lines_of(name))


@pytest.mark.parametrize("name", [name for name, case in EXPECTED.items() if case.job])
def test_a_job_s_case_behind_each_wrapper(name):
    forms = [(wrapped(name, pattern), workload) for pattern, workload in JOB_WRAPPERS.values()]
    forms.append((in_the_journal(name, {"_TRANSPORT": "stdout", "_SYSTEMD_UNIT": "job.service"}), "unit:job.service"))
    for text, workload in forms:
        report = analyze("-", input=text)
        check(report, EXPECTED[name])
        assert {finding["workload"] for finding in report["findings"]} == {workload}, text


@pytest.mark.parametrize("name", [name for name, case in EXPECTED.items() if not case.job])
def test_a_kernel_s_case_behind_each_wrapper(name):
    forms = [wrapped(name, pattern) for pattern in KERNEL_WRAPPERS.values()]
    if all(re.match(r"\[ *\d+\.\d+\] ", line) for line in lines_of(name)):
        start = datetime.datetime(2026, 3, 5, tzinfo=datetime.timezone.utc)
        dated = [(start + datetime.timedelta(seconds=float(line[1:line.index("]")])), line.split("] ", 1)[1])
                 for line in lines_of(name)]
        forms.append("".join(f"{time:%b %e %T} node7 kernel: {message}\n" for time, message in dated))
        records = [{"__REALTIME_TIMESTAMP": f"{time:%s%f}", "MESSAGE": message} for time, message in dated]
        forms.append("\n".join(map(json.dumps, records)))
    for text in forms:
        check(analyze("-", input=text), EXPECTED[name])


@pytest.mark.parametrize("name", EXPECTED)
def test_the_prefilter_loses_nothing(name):
    noise = NOISE
    if EXPECTED[name].job:
        noise = "n1:1:2 [0] NCCL INFO Channel 00/0 : 0[0] -> 8[0] via NET/IB/0/GDRDMA\n"
    text = "\n".join(lines_of(name)) + "\n"
    for form in (text, text.replace(" ", "\u00a0")):
        check(analyze("-", input=noise * 5500 + form + noise * 20), EXPECTED[name])


@pytest.mark.parametrize("name", EXPECTED)
def test_wrapped_by_a_mail_program_or_a_terminal(name):
    lines = lines_of(name)
    mailed = "".join(f"> {part}\n" for line in lines for part in textwrap.wrap(line, 72, break_on_hyphens=False))
    for text in (mailed, re.sub(r"(.{80})", "\\1\n", "\n".join(lines))):
        report, case = analyze("-", input=text), EXPECTED[name]
        assert (counts(report), [fault[0] for fault in verdicts(report)]) == (case.counts, [f[0] for f in case.faults])
        # What it could not join costs at most a name, and it says so.
        assert verdicts(report) == case.faults or report["not_understood"]["count"] > 0


def stamped(text):
    return "".join(f"[  600.{index:06}] {line}\n" for index, line in enumerate(textwrap.dedent(text).splitlines()))


FABRIC = "libfabric:812:1772677867::verbs:ep_ctrl:vrb_eq_cm_process_event():900<warn> "
NCCL = "n1:812:900 [0] transport/net_ib.cc:1 NCCL WARN NET/IB"


@pytest.mark.parametrize("lines, finding, verdict", [
    ("nvme nvme0: rdma connection establishment failed (-104)", "connect_error unclear", (UNKNOWN, None, None)),
    ("RDS/IB: send completion on <::ffff:192.0.2.1,::ffff:192.0.2.2,0> had status 12 (transport retry counter "
     "exceeded), vendor err 0x81, disconnecting", "connection_lost retry_exceeded", (FAR, "192.0.2.2", None)),
    ("rtrs_client L620: <s1>: RDMA failed: RNR retry counter exceeded", "connection_lost rnr_retry_exceeded",
     (SERVER, None, None)),
    ("LNet: 9:0:(o2iblnd_cb.c:3101:kiblnd_cm_callback()) 192.0.2.9@o2ib: ADDR ERROR -110", "addr_error addr_error",
     (FAR, "192.0.2.9", None)),
    ("ice 0000:18:00.0 irdma0: critical PE Error, GLPE_CRITERR=0x00010005\n"
     "ice 0000:18:00.0 irdma0: Requesting a reset", "driver_error firmware", (DEVICE, None, "irdma0")),
    ("infiniband mlx5_0: Couldn't change QP1 state to RTR: -22\ninfiniband mlx5_0: Couldn't start port",
     "driver_error qp1", (DEVICE, None, "mlx5_0")),
    (FABRIC + "CM error event RDMA_CM_EVENT_ROUTE_ERROR, status -110", "route_error route_error",
     ("subnet_manager", None, None)),
    (FABRIC + "fi_cq_readerr: err: Input/output error (5), prov_err: transport retry counter exceeded (12)",
     "qp_failed retry_exceeded", (FAR, None, None)),
    ("$ ib_write_bw -d mlx5_1 -x 3 192.0.2.8\n Dual-port       : OFF\t\tDevice         : mlx5_1\n"
     " Completion with error at client\n Failed status 12: wr_id 0 syndrom 0x81", "qp_failed retry_exceeded",
     (FAR, "192.0.2.8", "mlx5_1")),
    (" Failed status-local protection error (4): wr_id 0 syndrom 0x51", "qp_failed local_protection",
     (PROGRAM, None, None)),
    ("Unexpected CM event bl blka 8\n Unable to perform rdma_client function", "rejected unknown",
     (UNKNOWN, None, None)),
    (NCCL + ": Got completion from peer fe80::9%ib0<4000> with status=IBV_WC_RETRY_EXC_ERR(12) opcode=IBV_WC_SEND(0) "
     "vendor_err=129 hca mlx5_0\n[rank0]: Last error:\n[rank0]: NET/IB: Got completion from peer fe80::9%ib0<4000> "
     "with status=IBV_WC_RETRY_EXC_ERR(12)", "qp_failed retry_exceeded", (FAR, "fe80::9", "mlx5_0")),
    (NCCL + " : mlx5_2:1 Got non-fatal async event: port error(10)", "port_down port_err", (DEVICE, None, "mlx5_2")),
    ("[<0>] ib_uverbs_remove_one+0xea/0x150 [ib_uverbs]\n[<0>] remove_client_context+0x92/0xd0 [ib_core]",
     "task_blocked removal_waits_for_users", (PROGRAM, None, None)),
])
def test_other_wordings(lines, finding, verdict):
    check(analyze("-", input=lines), Case({finding: 1}, [verdict]))


def test_one_dead_peer_on_every_rail_is_one_fault():
    lines = [f"n{host}:{rail + 1}:9 [{rail}] x.cc:1 NCCL WARN NET/IB: Got completion from peer 192.0.2.{peer}"
             f"<4{host}{rail}> with status={status} opcode=0 len=0 vendor err 129 (Send) hca mlx5_{rail}"
             for host, peer, status in [(1, 47, 12), (2, 47, 12), (3, 1, 5), (4, 3, 5)] for rail in range(8)]
    assert verdicts(analyze("-", input="\n".join(lines))) == [(FAR, "192.0.2.47", None)]
    assert len(cmwatch("analyze", "-", input="\n".join(lines)).stdout.split("cmwatch report:")[1].splitlines()) < 80


@pytest.mark.parametrize("lines", [
    "nvme nvme0: new ctrl: NQN \"nqn.x\", addr 192.0.2.1:4420\nnfs: server 192.0.2.1 not responding, still trying",
    "mlx5_core 0000:5e:00.0: mlx5_cmd_out_err:815:(pid 1): ACCESS_REG(0x805) op_mod(0x1) failed, status "
    "bad operation(0x2)",
    "rpcrdma: connection to 192.0.2.1:20049 on mlx4_0, memreg 'frwr'\n"
    "rpcrdma: connection to 192.0.2.1:20049 closed (-103)",
    "Call Trace:\n schedule+0x5a/0xd0\n ucma_get_event+0x1/0x2 [rdma_ucm]",
    "rx_vport_rdma_errors: 0",
], ids=["nvme-tcp", "a-probed-feature", "an-unmount", "an-idle-task", "a-counter"])
def test_what_is_no_failure(lines):
    assert "The input has nothing about RDMA" in cmwatch("analyze", "-", input=stamped(lines)).stdout


@pytest.mark.parametrize("noise", [0, 5500])
@pytest.mark.parametrize("line", ["hfi1 0000:05:00.0: hfi1_0: link bounce failed",
                                  "myfs: the RDMA channel has failed", "nvme nvme0: starting error recovery"])
def test_what_is_not_understood_is_no_all_clear(line, noise):
    log = NOISE * noise + stamped(f"{line}\n" * 3) + NOISE
    assert analyze("-", input=log)["not_understood"] == {"count": 3, "examples": [line]}
    for form in ("text", "html"):
        text = cmwatch("analyze", "--format", form, "-", input=log).stdout
        assert line in text and "nothing about" not in text


@pytest.mark.parametrize("form", [
    "12,405,35834548,-;{}", "<12>[   35.834548] {}", "user  :warn  : [   35.834548] {}",
    '{{"pri": 12, "time": 35.834548, "msg": "{}"}}', "Mar  5 02:31:07 node7 unknown: {}",
    '{{"_TRANSPORT": "kernel", "SYSLOG_FACILITY": "1", "MESSAGE": "{}"}}',
    "Mar  5 02:31:06 node7 kernel: eth0: up\nMar  5 02:31:07 node7 root: {}",
])
def test_a_user_s_line_is_not_the_kernel_s(form):
    line = form.format("cm_destroy_id_wait_timeout: cm_id=00000000ab timed out. state 2 -> 0, refcnt=1")
    assert analyze("-", input=line)["findings"] == []


AGENT_LOG = [
    ("02:31:07", "error", "fault: peer_or_path (silent): CM messages to 192.0.2.9 get no answer. "
     "Evidence: a CM message and its retry left this host. Hits: app[812] slurm:77. Next: Check that the peer is up."),
    ("02:31:09", "error", "peer unreachable: 192.0.2.1:5 -> 192.0.2.9:7471 device=rxe0 owner=app[812] slurm:77: "
     "ETIMEDOUT (Connection timed out): the peer never answered. Next: check that the peer is up"),
    ("02:32:30", "error", "suppressed 39 more of kind unreachable: effects of peer_or_path (silent) at 192.0.2.9"),
    ("02:32:30", "info", "fault ended: peer_or_path (silent) at 192.0.2.9, after 77.0 s: the peer answers again. "
     "In all: 40 unreachable, 2 connection_lost. It hit app[812] slurm:77."),
]


@pytest.mark.parametrize("form", [
    lambda time, level, message: f"2026-03-05T{time}.000Z {level} {message}",
    lambda time, level, message: json.dumps({"time": f"2026-03-05T{time}.000Z", "level": level, "message": message}),
    lambda time, level, message: f"Mar  5 {time} node7 cmwatch[70]: {message}",
], ids=["text", "json", "journal"])
def test_the_agent_s_own_log(form):
    report = analyze("-", input="".join(form(*entry) + "\n" for entry in AGENT_LOG))
    check(report, Case({"unreachable unreachable": 1, "unreachable not_printed": 39}, [(FAR, "192.0.2.9", None)]))
    fault, finding = report["faults"][0], report["findings"][-1]
    assert (fault["certainty"], fault["effects"]) == ("observed", {"unreachable": 40, "connection_lost": 2})
    assert fault["end"] - fault["begin"] == pytest.approx(77)
    assert (finding["owners"], finding["device"], finding["lower_bound"]) == ({"app[812] slurm:77": 1}, "rxe0", True)


def test_the_agent_s_log_beside_the_kernel_s_counts_once():
    report = analyze("-", input=textwrap.dedent("""\
        Mar  5 02:31:02 n7 cmwatch[70]: fault: local_device (sends_stuck): CM messages are posted on rxe0 port 1, and \
their sends do not complete. Next: Suspect this host's driver.
        Mar  5 02:31:10 n7 kernel: cm_destroy_id_wait_timeout: cm_id=00000000ab timed out. state 2 -> 0, refcnt=1
        Mar  5 02:31:10 n7 cmwatch[70]: destroy timed out: waited 10.0 s from state req_sent. Next: read the kernel log
        """))
    check(report, Case({"destroy_timeout kernel": 1}, [(DEVICE, None, "rxe0")]))


def test_a_job_and_a_time_ago_select(tmp_path):
    def line(hours_ago, pod):
        time = datetime.datetime.now(datetime.timezone.utc) - datetime.timedelta(hours=hours_ago)
        return f"[pod/{pod}/main] {time:%FT%T}Z cma event RDMA_CM_EVENT_UNREACHABLE, error -110\n"
    path = save(tmp_path, line(3, "old") + line(0.5, "new"), "slurm-4711.out")

    def hosts(*flags):
        return sorted(finding["host"] for finding in findings(analyze(*flags, path), "unreachable"))
    assert hosts("--since", "-1h") == hosts("--job", "new") == ["new"]
    assert hosts("--until", "-1h") == hosts("--job", "pod:old") == ["old"]
    assert (hosts("--job", "4711"), hosts("--job", "471")) == (["new", "old"], [])


def test_thirty_thousand_hosts_stay_apart():
    line = "Mar  5 02:31:{} h{} kernel: cm_destroy_id_wait_timeout: cm_id=00ab timed out. state 2 -> 0, refcnt=1\n"
    log = "".join(line.format(second, n) for second in (10, 20) for n in range(30_000))
    text = cmwatch("analyze", "-", input=log).stdout
    assert "30000 hosts" in text and "at least 60000 on 30000 ids" in text


def test_evictions_are_in_the_json():
    line = "[  600.000000] cm_destroy_id_wait_timeout: cm_id={:016x} timed out. state 2 -> 0, refcnt=1\n"
    report = analyze("-", input="".join(line.format(n + 1) for n in range(4100)))
    assert report["anomalies"] == {"stuck_evicted": 4}  # 4,096 are kept
