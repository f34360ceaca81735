"""The failed CQEs that libmlx5 dumps in any program. The numbers are those of rdma-core's providers/mlx5."""
import pytest
from reports import analyze
from test_analyze_dialects import JOB_WRAPPERS, NOISE, counts

LOCAL_PROTECTION, REMOTE_ACCESS, RNR_RETRY_EXCEEDED = 0x04, 0x13, 0x16
NCCL = "n1:5:7 [0] net_ib.cc:2 NCCL WARN NET/IB : Got completion with error 4, opcode 0, len 0, vendor err 81"


def dump(syndrome, host="n1"):
    return [f"mlx5: {host}.example.org: got completion with error:", *["00000000 00000000 00000000 00000000"] * 3,
            f"00000000 020051{syndrome:02x} 090003c1 004273d2"]


def read(lines):
    return analyze("-", input="\n".join(lines) + "\n")


@pytest.mark.parametrize("syndrome, cause", [(LOCAL_PROTECTION, "local_protection"), (REMOTE_ACCESS, "remote_access"),
                                             (RNR_RETRY_EXCEEDED, "rnr_retry_exceeded")])
def test_a_dump_alone_gives_its_host_and_status(syndrome, cause):
    for pattern in "{}", "node7: {}", *(pattern for pattern, _ in JOB_WRAPPERS.values()):
        report = read(pattern.replace("{}", line) for line in dump(syndrome))
        assert (counts(report), report["not_understood"]["count"]) == ({f"qp_failed {cause}": 1}, 0), pattern
        assert [finding["host"] for finding in report["findings"]] == ["n1"]


@pytest.mark.parametrize("lines", [[*dump(LOCAL_PROTECTION), NCCL], [NCCL, *dump(LOCAL_PROTECTION)],
                                   [dump(LOCAL_PROTECTION)[0], NCCL]], ids=["after", "before", "without its rows"])
def test_what_the_program_tells_too_counts_once(lines):
    report = read(lines)
    assert (counts(report), report["not_understood"]["count"]) == ({"qp_failed local_protection": 1}, 0)
    assert list(report["findings"][0]["owners"]) == ["nccl[5]"]


@pytest.mark.parametrize("labels", [("0", "1"), ("n1", "n2")], ids=["srun", "pdsh"])
def test_the_rows_of_two_senders_stay_apart(labels):
    pairs = zip(dump(LOCAL_PROTECTION), dump(REMOTE_ACCESS, "n2"))
    report = read(f"{label}: {line}" for pair in pairs for label, line in zip(labels, pair))
    assert {(each["host"], each["cause"]) for each in report["findings"]} == {
        ("n1", "local_protection"), ("n2", "remote_access")}


def test_a_dump_comes_before_the_abort_that_follows_it():
    report = read([*dump(LOCAL_PROTECTION), "srun: error: n1: task 0: Aborted"])
    assert "memory" in report["conclusion"]["summary"] and "SIGABRT" not in report["conclusion"]["summary"]


def test_a_dump_is_found_deep_in_a_log():
    assert counts(read([NOISE * 5500, *dump(REMOTE_ACCESS), NOISE * 20])) == {"qp_failed remote_access": 1}


def test_half_a_dump_is_not_understood():
    assert read(dump(LOCAL_PROTECTION)[:3])["not_understood"]["count"] == 1
    assert read([NOISE, *dump(LOCAL_PROTECTION)[1:]])["findings"] == []
