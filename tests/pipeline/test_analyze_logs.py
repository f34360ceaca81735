"""Kernel logs in the forms that people save. tests/data/README.md has the expected values."""
import datetime
import gzip
import json
import os
import random
import re
import subprocess
import textwrap

import pytest
from reports import LOGS, analyze, findings, save
from support import CMWATCH, Metrics, cmwatch

STORM = (LOGS / "storm.dmesg").read_text()
ENTRIES = [(float(time), message) for time, message in re.findall(r"^\[ *(\S+)\] (.*)$", STORM, re.M)]
BOOT = datetime.datetime(2024, 3, 5, 2, 31, 0, tzinfo=datetime.timezone.utc).timestamp()
NOISE = "[    1.000000] eth0: link is up, and nothing else is of any interest here\n"


def assert_storm(report, first=None):
    totals = report["totals"]
    assert (totals["destroy_timeouts"], totals["destroy_timeouts_lower_bound"]) == (26, True)
    assert totals["stuck_by_state"] == {"req_sent": 14}
    assert report["warnings"] == []
    if first is not None:
        assert findings(report, "destroy_timeout")[0]["first"] == pytest.approx(first, abs=1)


def date(seconds):
    return datetime.datetime.fromtimestamp(BOOT + seconds, datetime.timezone.utc)


def respell(line):
    return "".join(line(seconds, message) + "\n" for seconds, message in ENTRIES)


def journal_entry(seconds, message):
    return {"__CURSOR": "s=1", "__REALTIME_TIMESTAMP": str(round((BOOT + seconds) * 1e6)), "MESSAGE": message,
            "_TRANSPORT": "kernel", "_HOSTNAME": "node7"}


def stamped(text):
    return "".join(f"[  600.{index:06}] {line}\n" for index, line in enumerate(textwrap.dedent(text).splitlines()))


@pytest.mark.parametrize("path", sorted(LOGS.glob("storm.*")), ids=lambda path: path.name)
def test_each_capture_of_the_storm(path):
    assert_storm(analyze(path))
    assert "at least 26 on 14 ids" in cmwatch("analyze", path).stdout
    assert Metrics(cmwatch("analyze", "--format", "prometheus", path).stdout)("rdma_cm_destroy_timeouts_total") == 26


DATED = {
    "syslog": lambda t, m: f"{date(t):%b %e %T} node7 kernel: [{t:12.6f}] {m}",
    "busybox": lambda t, m: f"{date(t):%b %e %T} node7 kern.err kernel: {m}",
    "rfc3339": lambda t, m: f"{date(t + 3600):%FT%T.%f}+01:00 node7 kernel: {m}",
    "rfc5424": lambda t, m: f"<3>1 {date(t):%FT%T.%f}Z node7 kernel - - - {m}",
    "short-iso": lambda t, m: f"{date(t - 5 * 3600):%FT%T}-0500 node7 kernel: {m}",
    "short-full": lambda t, m: f"{date(t):%a %F %T} UTC node7 kernel: {m}",
    "short-unix": lambda t, m: f"{BOOT + t:.6f} node7 kernel: {m}",
    "json": lambda t, m: json.dumps(journal_entry(t, m)),
    "json-pretty": lambda t, m: json.dumps(journal_entry(t, m), indent="\t", separators=(",", " : ")),
    "json-seq": lambda t, m: "\x1e" + json.dumps(journal_entry(t, list(m.encode()))),
    "export": lambda t, m: "".join(f"{key}={value}\n" for key, value in journal_entry(t, m).items()),
    "verbose": lambda t, m: f"{date(t):%a %F %T.%f} UTC [s=1;i=2]\n    _HOSTNAME=node7\n    MESSAGE={m}",
    "grep": lambda t, m: f"/var/log/messages:12:{date(t):%b %e %T} node7 kernel: {m}",
    "pdsh": lambda t, m: f"node7: [{date(t):%c}] {m}",
}


@pytest.mark.parametrize("form", DATED)
def test_forms_with_a_date_and_a_host(form, tmp_path):
    path = save(tmp_path, respell(DATED[form]))
    os.utime(path, (BOOT + 86400, BOOT + 86400))
    report = analyze(path)
    assert_storm(report, BOOT + ENTRIES[0][0])
    assert [host["name"] for host in report["hosts"]] == ["node7"]


SAVED = {
    "decode": lambda: respell(lambda t, m: f"kern  :err   : [{t:12.6f}] {m}"),
    "delta": lambda: respell(lambda t, m: f"[{t:12.6f} <    0.000100>] {m}"),
    "caller": lambda: respell(lambda t, m: f"[{t:12.6f}][  T182] {m}"),
    "short-monotonic": lambda: respell(lambda t, m: f"[{t:12.6f}] node7 kernel: {m}"),
    "colour": lambda: respell(lambda t, m: f"\x1b[32m[{t:12.6f}] \x1b[0m\x1b[33m" + m.replace(": ", ": \x1b[31m", 1)),
    "numbered": lambda: respell(lambda t, m: f"    12\t[{t:12.6f}] {m}"),
    "one-line-json": lambda: json.dumps(json.loads((LOGS / "storm.dmesg-json").read_text())),
    "crlf-bom": lambda: "\ufeff" + STORM.replace("\n", "\r\n"),
    "cr": lambda: STORM.replace("\n", "\r"),
    "utf-16": lambda: STORM.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be-bare": lambda: STORM.encode("utf-16-be"),
    "gzip-members": lambda: gzip.compress(STORM[:999].encode()) + gzip.compress(STORM[999:].encode()),
    "gzip-utf-16": lambda: gzip.compress((NOISE * 3000 + STORM).encode("utf-16")),
    "web": lambda: STORM.replace(" ", "\u00a0").replace(">", "&gt;"),
    "mail": lambda: "Hello,\n\n=== dmesg ===\n" + textwrap.indent(STORM, "> > ").replace("\n", "\n>\n") + "Regards",
    "mail-and-reply": lambda: STORM + "\nOn Tuesday you wrote:\n" + textwrap.indent(STORM, "> "),
    "wrapped": lambda: "".join(f"> {part}\n" for line in STORM.splitlines() for part in textwrap.wrap(line, 38)),
    "terminal": lambda: re.sub(r"(.{80})", "\\1\n", STORM),
    "after-a-crash": lambda: NOISE + "\0" * 500 + STORM.rstrip(),
    "deep-in-noise": lambda: NOISE * 9000 + STORM.replace("\n", "\n" + NOISE * 50),
}


@pytest.mark.parametrize("form", SAVED)
def test_what_saving_does_to_a_log(form, tmp_path):
    assert_storm(analyze(save(tmp_path, SAVED[form]())), ENTRIES[0][0])


def test_relative_times_add_up(tmp_path):
    lines = ["[Mar 5 02:31] start"]
    lines += [f"[{t - before:+11.6f}] {m}" for (t, m), (before, _) in zip(ENTRIES, [(0, "")] + ENTRIES)]
    report = analyze(save(tmp_path, "\n".join(lines)))
    assert_storm(report)
    storm = findings(report, "destroy_timeout")[0]
    assert storm["last"] - storm["first"] == pytest.approx(ENTRIES[-1][0] - ENTRIES[0][0], abs=1e-3)


def test_standard_input_without_times():
    report = analyze("-", input=respell(lambda t, m: m))
    assert_storm(report)
    assert "no time" in report["notes"][0]


def test_it_says_what_a_time_lacks(tmp_path):
    assert "no zone" in analyze(LOGS / "storm.dmesg-T")["notes"][0]
    assert "no year" in analyze(save(tmp_path, respell(DATED["syslog"])))["notes"][0]
    assert analyze(LOGS / "storm.dmesg-iso")["notes"] == []


def test_the_first_wording_has_no_prior_state(tmp_path):
    totals = analyze(save(tmp_path, STORM.replace("state 2 -> 0,", "state=0")))["totals"]
    assert (totals["destroy_timeouts"], totals["stuck_by_state"]) == (26, {"unknown": 14})


def test_hosts_in_one_file_are_kept_apart(tmp_path):
    path = save(tmp_path, respell(lambda t, m: "\n".join(f"{date(t):%b %e %T} {host} kernel: {m}" for host in "ab")))
    assert analyze(path)["totals"]["stuck_destroys"] == 28
    metrics = Metrics(cmwatch("analyze", "--format", "prometheus", path).stdout)
    assert metrics.by("rdma_cm_destroy_timeouts_total", "host") == {"a": 26, "b": 26}


def test_lines_in_two_files_of_one_host_count_once(tmp_path):
    assert_storm(analyze(*(save(tmp_path, respell(DATED["syslog"]), name) for name in ("syslog", "kern.log"))))


def test_another_program_that_quotes_the_kernel_does_not_count(tmp_path):
    assert analyze(save(tmp_path, respell(lambda t, m: f"{date(t):%b %e %T} node7 alertd[41]: {m}")))["hosts"] == []


def test_an_nvme_reject_counts_once():
    report = analyze(LOGS / "nvme-reject.dmesg")
    assert report["totals"]["attempts"] == {"active": {"rejected": 1}, "passive": {}}
    assert report["totals"]["rejects"] == {"invalid_service_id": 1}
    assert findings(report, "rejected")[0]["process"] == "nvme_rdma"


@pytest.mark.parametrize("lines, side, outcome, cause, module", [
    ("nvme nvme2: rdma connection establishment failed (-110)", "active", "unreachable", None, "nvme_rdma"),
    ("nvme nvme2: rdma_resolve_addr failed (-19).", "active", "addr_error", None, "nvme_rdma"),
    ("nvmet_rdma: Connection rejected: timeout\nnvmet_rdma: failed to connect queue 3",
     "passive", "rejected", "timeout", "nvmet_rdma"),
    ("isert: isert_cma_handler: rejected (8): status 10 id 00000000ab np 00000000cd\n"
     "isert: isert_cma_handler: Connection rejected: stale conn", "passive", "rejected", "stale_conn", "ib_isert"),
    ("isert: isert_rdma_accept: rdma_accept() failed with: -22\n"
     "isert: isert_cma_handler: failed handle connect request -22", "passive", "connect_error", None, "ib_isert"),
    ("rpcrdma: connection to 192.0.2.5:20049 rejected: invalid service ID",
     "active", "rejected", "invalid_service_id", "rpcrdma"),
    ("rtrs_client L1840: <s1>: Connect rejected: status 28 (consumer defined), rtrs errno -16",
     "active", "rejected", "consumer_defined", "rtrs_client"),
    ("rtrs_client L1845: <s1>: Connect rejected but with malformed message: status 8 (invalid service ID)",
     "active", "rejected", "invalid_service_id", "rtrs_client"),
    ("rtrs_client L1950: <s1>: CM error (CM event: address error, err: -110)",
     "active", "addr_error", None, "rtrs_client"),
])
def test_each_consumer_s_failure_counts_once(lines, side, outcome, cause, module, tmp_path):
    report = analyze(save(tmp_path, NOISE * 9000 + stamped(lines) + NOISE))
    assert report["totals"]["attempts"] == {"active": {}, "passive": {}, side: {outcome: 1}}
    assert report["totals"]["rejects"] == ({cause: 1} if cause else {})
    assert findings(report, outcome)[0]["process"] == module


def test_a_removal_counts_once_for_each_device(tmp_path):
    report = analyze(save(tmp_path, stamped("""\
        rpcrdma: removing device mlx5_0 for 192.0.2.5:20049
        rpcrdma: removing device mlx5_0 for 192.0.2.6:20049
        rtrs_client L1950: <s1>: CM error (CM event: device removal, err: 0)
        rpcrdma: removing device mlx5_1 for [2001:db8::5]:20049""")))
    assert report["totals"]["device_removals"] == {"mlx5_0": 1, "mlx5_1": 1}


HUNG_TASKS = """\
    INFO: task kworker/u8:2:4312 blocked for more than 122 seconds.
          Not tainted 6.1.0-18-amd64 #1
    task:kworker/u8:2    state:D stack:0     pid:4312  ppid:2      flags:0x00004000
    Call Trace:
     <TASK>
     __schedule+0x34d/0x9e0
     cm_destroy_id+0x1f2/0x5c0 [ib_cm]
     ? xprt_rdma_close+0x10/0x40 [rpcrdma]
     _destroy_id+0x4d/0x250 [rdma_cm]
     nvme_rdma_free_queue+0x2e/0x60 [nvme_rdma]
     nvme_reset_ctrl_work+0x2e/0x60 [nvme_core]
     </TASK>
    INFO: task jbd2/sda1-8:300 blocked for more than 120 seconds.
    Call Trace:
     [<ffffffff8163a909>] schedule+0x29/0x70
     [<ffffffffa0111111>] ? cm_destroy_id+0x1f2/0x5c0 [ib_cm]
    INFO: task umount:977 blocked for more than 120 seconds.
    umount          D ffff88085f413680     0   977      1 0x00000084
    Call Trace:
     [<ffffffff8163a909>] schedule+0x29/0x70
     [<ffffffffa0322b4c>] cm_destroy_id+0xac/0x320 [ib_cm]
     [<ffffffffa0333f0a>] rdma_destroy_id+0x19a/0x2f0 [rdma_cm]
     [<ffffffffa0400010>] rpcrdma_ia_close+0x40/0x90 [rpcrdma]"""


@pytest.mark.parametrize("noise", [0, 9000])
def test_hung_tasks_name_their_module(noise, tmp_path):
    hung = findings(analyze(save(tmp_path, NOISE * noise + stamped(HUNG_TASKS))), "hung_task")
    assert {(task["cause"], task["process"], task["pid"], task["count"]) for task in hung} == {
        ("nvme_rdma", "kworker/u8:2", 4312, 1), ("rpcrdma", "umount", 977, 1)}


def test_a_long_line_is_skipped_with_a_warning(tmp_path):
    report = analyze(save(tmp_path, NOISE * 2 + "x" * 300_000 + "\n" + STORM))
    assert report["totals"]["destroy_timeouts"] == 26
    assert re.search("line 3: .* 65536 bytes", report["warnings"][0])


def test_cut_input_yields_what_is_there(tmp_path):
    report = analyze(save(tmp_path, gzip.compress((STORM + NOISE * 9).encode())[:-10]))
    assert report["totals"]["destroy_timeouts"] == 26
    assert "cut short" in report["warnings"][0]
    for path in (LOGS / "storm.dmesg", LOGS / "storm.dmesg-json"):
        text = path.read_text()
        report = analyze(save(tmp_path, text[:text.rindex("timed out")]))
        assert (report["totals"]["destroy_timeouts"], len(report["warnings"])) == (25, 1)


@pytest.mark.parametrize("content", [NOISE, "", "-- No entries --\n", "name,price\napple,3\n", '{"listen": ":1"}'])
def test_a_log_with_nothing_about_the_cm_says_so(content, tmp_path):
    assert "nothing about RDMA" in cmwatch("analyze", save(tmp_path, content)).stdout


@pytest.mark.parametrize("content, message", [
    (random.Random(1).randbytes(300_000), "unknown format; expected a directory with CTF traces, a kernel log"),
    (b"\xfd7zXZ\0", "cannot unpack"),
    (b"\x17\x08Dtracing6", "trace-cmd report"),
], ids=["random", "xz", "trace.dat"])
def test_an_unknown_format_is_refused(content, message, tmp_path):
    result = cmwatch("analyze", save(tmp_path, content), status=2)
    assert message in result.stderr and result.stdout == ""


def test_missing_input_is_refused(tmp_path):
    assert "No such file" in cmwatch("analyze", tmp_path / "none", status=2).stderr
    assert "no CTF trace" in cmwatch("analyze", tmp_path, status=2).stderr


def test_memory_does_not_follow_the_size_of_the_input():
    def peak_kib(repeats):
        with subprocess.Popen([CMWATCH, "analyze", "--format", "json", "-"], stdin=subprocess.PIPE,
                              stdout=subprocess.PIPE, text=True) as process:
            for _ in range(repeats):
                process.stdin.write(STORM + NOISE * 500)
            process.stdin.flush()
            with open(f"/proc/{process.pid}/status") as status:
                peak = int(re.search(r"VmHWM:\s*(\d+)", status.read()).group(1))
            assert json.loads(process.communicate()[0])["totals"]["destroy_timeouts"] == 26 * repeats
            return peak
    if "ASAN_OPTIONS" in os.environ:
        pytest.skip("AddressSanitizer holds freed memory back")
    assert peak_kib(2000) - peak_kib(20) < 4096
