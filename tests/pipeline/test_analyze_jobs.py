"""Whole logs of jobs, and lines that only look like faults."""
import json
import re
from dataclasses import dataclass

import pytest
from reports import analyze, save
from support import DATA, cmwatch

JOBS = DATA / "jobs"
STEP = "step 4100 of 9000: loss 2.31, and nothing else is of any interest here\n"


@dataclass
class Case:
    outcome: str
    causes: tuple = ()
    reason: str | None = None
    culprits: tuple = ()
    says: tuple = ()
    never: tuple = ()


def well(*says):
    return Case("unknown", says=says, never=["QP failed", "Not understood"])


def ended(reason, culprit, *says, causes=()):
    return Case("application", causes, reason, [culprit], says, ["PFC"])


def scheduled(reason, *says):
    return Case("unknown", (), reason, (), says, ["PFC"])


def fault(cause, *says, never=()):
    return Case("rdma_fault", [cause], says=says, never=never)


EXPECTED = {
    "ok-one-host-no-device": well("only one host"),
    "ok-ucx-probes-absent-devices": well("went on"),
    "ok-nccl-merge-warning": well("NCCL_IB_HCA"),
    "ok-ompi-component-ignored": well("without its verbs"),
    "ok-noise-flagged": well(),
    "ok-job-refused": well(),
    "nccl-old-fallback": Case("unknown", ["no_device"], culprits=["trn-71", "trn-72"],
                              says=["over TCP", "/dev/infiniband"]),
    "app-mpi-abort-refused": ended("exception", None, "rank:8", "TypeError"),
    "app-gpu-oom-exit-only": ended("gpu_memory", "trn-05", "rank:2", "CUDA out of memory"),
    "app-nccl-cuda-oom": ended("gpu_memory", "trn-09", "3103"),
    "app-gpu-ecc": ended("gpu_error", "trn-44", "uncorrectable ECC"),
    "app-node-failure": scheduled("node_failure", "NODE FAILURE"),
    "app-time-limit": scheduled("time_limit", "time limit"),
    "app-xid": ended("gpu_error", None, "0000:9b:00", "119"),
    "app-oom-then-status-12": ended("gpu_memory", "trn-82", causes=["process_ended"]),
    "app-srun-line-has-no-time": ended(None, "trn-12", causes=["process_ended"]),
    "app-time-limit-then-status-12": scheduled("time_limit", "is an effect"),
    "mvapich-peer-rank-gone": fault("retry_exceeded", "cn-402", "rank:34", "rank-31", "output first", never=["PFC"]),
    "nccl-cross-rail": fault("retry_exceeded", "mlx5_1", "mlx5_0", "different subnets", "NCCL_CROSS_NIC"),
    "nccl-2.30-cqe": fault("retry_exceeded", "10.0.0.2", never=["subnets"]),
    "ipoib-stall-then-destroy": fault("sends_stuck", "ib0", "fabric", "subnet manager"),
    "gpfs-time-and-peer": fault("retry_exceeded", "192.0.2.82", "01:03:49"),
    "ofi-plugin-hang": Case("unknown", says=["none was late", "plugin"], never=["stuck"]),
    "hang-one-rank-silent": Case("application", ["rank_stalled"], says=["ranks 0, 1 and 3", "8812", "suspect rank 2"]),
    "setup-ucx-no-transport": fault("no_transport", "cn-501", "UCX_TLS", "ucx_info -d"),
    "setup-psm2-contexts": fault("no_transport", "cn-510", "no context left", "fewer ranks"),
    "setup-psm3-nic": fault("no_transport", "mana_0", "another provider"),
    "setup-ofi-no-provider": fault("no_transport", "fi_info"),
    "setup-ompi-fi-endpoint": fault("no_transport", "fi_endpoint", "host: cn-520"),
    "nixl-peer-restarted": Case("unknown", ["flushed"], says=["ended or restarted"]),
    "ceph-peer-speaks-tcp": Case("unknown", ["unexplained"], says=["handshake", "ms_type"]),
    "mlx5-module-hot": fault("module_hot", "0000:41:00.0", "enp65s0f0np0 went down"),
    "firmware-syndrome": fault("firmware", "is over", "High temperature", never=["Drain this host"]),
}


def check(log, case):
    report = analyze("-", input=log)
    text = re.sub(" +", " ", cmwatch("analyze", "-", input=log).stdout)
    conclusion = report["conclusion"]
    assert (conclusion["outcome"], conclusion["reason"], conclusion["drain"]) == (case.outcome, case.reason, []), text
    assert [fault["cause"] for fault in report["faults"]] == list(case.causes), text
    if case.outcome != "rdma_fault":
        assert {culprit["host"] for culprit in conclusion["culprits"]} - {None} == {*case.culprits} - {None}, text
    assert (report["not_understood"]["count"], report["warnings"]) == (0, []), text
    assert [words for words in case.says if words.lower() not in text.lower()] == [], text
    assert [words for words in case.never if words in text] == [], text


def test_every_case_has_its_result():
    assert {path.stem for path in JOBS.glob("*.txt")} == set(EXPECTED)


@pytest.mark.parametrize("name", EXPECTED)
def test_each_case(name):
    check((JOBS / f"{name}.txt").read_text(), EXPECTED[name])


@pytest.mark.parametrize("name", EXPECTED)
def test_each_case_at_the_end_of_a_long_log(name):
    check(STEP * 6000 + (JOBS / f"{name}.txt").read_text().replace("\n", "\r\n"), EXPECTED[name])


CANCELLED = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2027-01-02T11:00:06 "


@pytest.mark.parametrize("log, reason", [
    (CANCELLED + "***", "cancelled"),
    (CANCELLED.replace("JOB 7", "STEP 7.0") + "***\n" + CANCELLED + "***", "cancelled"),
    (CANCELLED + "DUE TO PREEMPTION ***", "preempted"),
    ("=>> PBS: job killed: walltime 7230 exceeded limit 7200", "time_limit"),
    ("=>> PBS: job killed: mem 92954931kb exceeded limit 86973087kb", "host_memory"),
    ("RuntimeError: DataLoader worker (pid 7) is killed by signal: Killed.\n"
     "slurmstepd: error: Detected 1 oom_kill event in StepId=7.0.", "host_memory"),
    ("solver: grid.c:88: refine: Assertion `level > 0' failed.\nsrun: error: n1: task 3: Aborted", "abort"),
    ("srun: error: n1: task 3: Segmentation fault (core dumped)\n" + CANCELLED + "***", "crash"),
    ("[rank0]: RuntimeError: [gloo/pair.cc:534] Connection closed by peer [192.0.2.2]:5\n[rank1]: KeyError: 'lr'",
     "exception"),
    ('{"event": "line", "data": "ValueError: bad shape\\n", "pipe": "stderr"}', "exception"),
    ('{"event": "error", "data": {"type": "OutOfMemoryError", "message": "CUDA out of memory."}}', "gpu_memory"),
    ("ValueError: a sample is damaged, and was skipped\n" + STEP * 2000 + CANCELLED + "DUE TO TIME LIMIT ***",
     "time_limit"),
    ("app: ibv_open_device failed for mlx5_3\ntorch.OutOfMemoryError: CUDA out of memory.", "gpu_memory"),
    ("17.204s: job.exception type=cancel severity=0 interrupted by ctrl-C", "cancelled"),
    ("2.118s: job.exception f3xQk9 type=exec severity=0 PMI_Abort: aborted", "abort"),
    ("solve.py: error: unrecognized arguments: --fast", "exception"),
    ("600.002s: job.exception type=timeout severity=0 resource allocation expired", "time_limit"),
    ("./solver: error while loading shared libraries: libm.so.7: cannot open shared object file", "exception"),
    ("[n1:7:0:7]  dt.c:57   Fatal: cannot unpack\n[n1:7] Signal: Aborted (6)", "abort"),
    ("[n1:7] *** An error occurred in MPI_Recv\n[n1:7] *** MPI_ERRORS_ARE_FATAL", None),
    ("[1.5] [n1:7:0] ib_verbs.h:84 UCX  ERROR ibv_exp_query_device(mlx5_0) returned 38\n" + CANCELLED + "***",
     "cancelled"),
    (STEP * 2 + "\rtrain: 5%|#   | 5/100 [00:01<00:19]" * 9000 + CANCELLED + "DUE TO TIME LIMIT ***", "time_limit"),
    ("ImportError: no apex\nTraining completed", None),
    ("Exception ignored in: <function Loader.__del__>\nTraceback:\nAttributeError: no workers", None),
    ("[rank0]: torch.distributed.DistBackendError: NCCL error: remote process exited", None),
    ("[  600.000000] LustreError: 11-0: scratch-OST0007: operation ost_read failed", None),
    ("Mar  5 02:31:07 n1 kernel: eth0: up\n" * 3 + "Mar  5 02:31:08 n1 backup[7]: KeyError: 'x'", None),
], ids=lambda value: str(value)[:40])
def test_the_first_fatal_line_gives_the_reason(log, reason):
    report = analyze("-", input=log)
    assert (report["conclusion"]["reason"], report["faults"], report["warnings"]) == (reason, [], [])


RETRIES = ("n1:7:9 [0] x.cc:1 NCCL WARN NET/IB: Got completion from peer 192.0.2.2<4000> with status=12 opcode=0 len=0 "
           "vendor err 129 (Send) hca mlx5_0\n")


@pytest.mark.parametrize("end", ["[rank0]: RuntimeError: the step failed", CANCELLED + "DUE TO TIME LIMIT ***",
                                 "MPI_ABORT was invoked on rank 0 in communicator MPI_COMM_WORLD"])
def test_an_end_after_an_rdma_error_is_its_effect(end):
    conclusion = analyze("-", input=RETRIES + end)["conclusion"]
    assert (conclusion["outcome"], conclusion["reason"]) == ("rdma_fault", None)


def test_a_fatal_line_without_a_reason_is_quoted_and_blames_nobody():
    line = "torch.distributed.DistBackendError: NCCL error: remote process exited"
    conclusion = analyze("-", input=line)["conclusion"]
    assert (conclusion["first"]["what"], conclusion["outcome"], conclusion["culprits"]) == (line, "unknown", [])


def test_an_error_hours_after_an_end_is_a_fault_of_its_own():
    report = analyze("-", input=f"2026-03-05T02:00:00Z KeyError: 'lr'\n2026-03-05T09:00:00Z {RETRIES}")
    assert [fault["cause"] for fault in report["faults"]] == ["retry_exceeded"]


def waits(rank, in_group=None, operation="ALLREDUCE"):
    return (f"[rank{rank}]:[E ProcessGroupNCCL.cpp:616] [Rank {rank if in_group is None else in_group}] Watchdog "
            f"caught collective operation timeout: WorkNCCL(SeqNum=90, OpType={operation}, NumelIn=8) ran for 600041\n")


def entered(rank, last):
    return (f"[rank{rank}]:[E ProcessGroupNCCL.cpp:1] [PG ID 0 PG GUID 0(default_pg) Rank {rank}] Received a dump "
            "signal due to a collective timeout from  rank 0 and we will try our best to dump the debug info. Last "
            f"enqueued NCCL work: {last}, last completed NCCL work: 89.\n")


@pytest.mark.parametrize("log, late", [
    (waits(0) + entered(1, 90) + entered(2, 89) + entered(3, 90), ["rank-2"]),
    (waits(1) + waits(2) + waits(3), ["rank-0"]),
    (waits(0) + waits(3) + entered(1, 90) + entered(2, 90), []),
    (waits(5), []),
    (waits(0) + waits(1) + waits(7), []),
    (waits(0, 0) + waits(2, 1) + waits(3, 1), []),
    (waits(0) + waits(1) + waits(3, operation="BROADCAST"), []),
    (RETRIES + waits(0) + waits(1) + waits(3), []),
    ("".join(waits(rank, operation="BROADCAST") for rank in (0, 2, 3)), []),
], ids=["behind", "silent", "all entered", "an excerpt", "stopped early", "subgroups", "unequal calls",
        "an error first", "left a broadcast"])
def test_a_rank_that_only_waited_is_never_named(log, late):
    assert [fault["peer"] for fault in analyze("-", input=log)["faults"] if fault["cause"] == "rank_stalled"] == late


def test_ranks_that_wait_in_a_later_collective_had_entered_the_first():
    log = "n1:7:9 [0] NCCL INFO comm 0x5 rank 0 nranks 2 cudaDev 0 - Init COMPLETE\n" + waits(1)
    assert "none was late" in analyze("-", input=log + waits(0).replace("=90", "=91"))["conclusion"]["summary"]
    assert "none was late" not in analyze("-", input=log)["conclusion"]["summary"]


def test_a_library_that_fails_on_many_hosts_is_one_fault():
    log = "".join(f"[1772677867.2] [n{n}:812 :0] select.c:438  UCX  ERROR no active messages transport to n0:7\n"
                  for n in range(200))
    report = analyze("-", input=log)
    assert [(fault["cause"], len(fault["culprits"])) for fault in report["faults"]] == [("no_transport", 200)]


def test_a_health_report_that_asks_for_a_reset_drains():
    report = analyze("-", input=(JOBS / "firmware-syndrome.txt").read_text().replace("rfr 0", "rfr 1"))
    assert [(fault["cause"], fault["state"]) for fault in report["faults"]] == [("firmware", "active")]
    assert report["conclusion"]["drain"] == ["gpu1"]


@pytest.mark.parametrize("indent", [None, 2])
def test_facts_with_their_keys_sorted_are_read(indent):
    facts = (DATA / "facts-v1.jsonl").read_text()
    again = "".join(json.dumps(json.loads(line), sort_keys=True, indent=indent) + "\n" for line in facts.splitlines())
    assert analyze("-", input=again) == analyze("-", input=facts)


SITE = {"program": "myfs", "keywords": ["myfs: "], "rules": [
    {"match": r"lost (?P<peer>\S+) on (?P<device>\w+)", "sign": "firmware_failed", "advice": "call us about {peer}",
     "example": "myfs: lost 192.0.2.9 on mlx5_1"}]}


def with_site(tmp_path, monkeypatch, rules):
    save(tmp_path, rules if isinstance(rules, str) else json.dumps(rules), "myfs.json")
    monkeypatch.setenv("CMWATCH_DIALECTS", str(tmp_path))


def test_a_site_s_rule_gives_only_a_suspicion(tmp_path, monkeypatch):
    with_site(tmp_path, monkeypatch, "\ufeff" + json.dumps(SITE))
    report = analyze("-", input=STEP * 6000 + "myfs: lost 192.0.2.7 on mlx5_3\n")
    assert [(fault["device"], fault["certainty"], fault["next_check"]) for fault in report["faults"]] == [
        ("mlx5_3", "suspected", "Call us about 192.0.2.7.")]
    assert report["conclusion"]["drain"] == []


def second_row(**changes):
    return SITE | {"rules": [SITE["rules"][0], {"match": "gone", "role": "hint", "example": "myfs: gone"} | changes]}


@pytest.mark.parametrize("rules, says", [
    (second_row(match="gone("), "row 2: bad expression"),
    (second_row(match="away"), "row 2: it does not match its example"),
    (second_row(match="(?P<pear>gone)"), 'row 2: the group "pear"'),
    (second_row(sign="broken"), 'row 2: unknown sign "broken"'),
    (second_row(advise="x"), 'row 2: unknown member "advise"'),
    (second_row(status="12"), 'row 2: "status" must be'),
    (second_row(example="gone"), "row 2: its example has none of the keywords"),
    (second_row(example="myfs: lost a on b, gone"), "row 2: row 1 takes its example"),
    (SITE | {"keywords": ["fs"]}, "five characters"),
    (SITE | {"speaker": "driver"}, '"header" is missing'),
    ('{"program": "myfs",\n', "line 2"),
    ("[" * 100_000, "nested"),
], ids=lambda value: value[:30] if isinstance(value, str) else "")
def test_a_bad_rule_is_named_with_its_file_and_row(rules, says, tmp_path, monkeypatch):
    with_site(tmp_path, monkeypatch, rules)
    error = cmwatch("analyze", "-", input=STEP, status=2).stderr
    assert "myfs.json" in error and says in error


def test_a_program_that_names_an_event_drains_nothing():
    report = analyze("-", input="myapp: watching for IBV_EVENT_PORT_ERR on mlx5_0")
    assert {fault["certainty"] for fault in report["faults"]} <= {"suspected"}
    assert report["conclusion"]["drain"] == []


@pytest.mark.parametrize("line", ["stats: IBV_WC_RETRY_EXC_ERR=0 IBV_WC_REM_ACCESS_ERR=0",
                                  "stats: IBV_WC_RETRY_EXC_ERR: 0"])
def test_a_counter_at_zero_is_no_failure(line):
    report = analyze("-", input="2026-03-05T02:31:07Z " + line)
    assert (report["faults"], report["findings"], report["conclusion"]["outcome"]) == ([], [], "unknown")


def test_a_failure_with_no_fallback_is_not_chatter():
    report = analyze("-", input="store: ibv_reg_mr failed: Cannot allocate memory; no fallback is available")
    assert [(fault["cause"], fault["certainty"]) for fault in report["faults"]] == [("memlock", "suspected")]


def test_settings_that_a_job_prints_as_nested_json_are_no_damage():
    settings = json.dumps({"steps": 5, "zero": {"stage": 3, "groups": [{"lr": 1}, {"lr": 2}]}, "seed": 1}, indent=2)
    report = analyze("-", input=f"{settings}\nstep 1: loss 2.31\n")
    assert not any("JSON" in warning for warning in report["warnings"]), report["warnings"]
