"""Recordings, the plugin and the documented recipes. tests/data/README.md has the expected values."""
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile

import pytest
from reports import LOGS, analyze, save
from support import BUILD, DATA, Metrics, cmwatch, kernel_recipes, recipes

ATTEMPTS = {"active": {"established": 3, "rejected": 2, "abandoned": 1}, "passive": {"established": 3}}


@pytest.fixture
def traces(tmp_path):
    with tarfile.open(DATA / "recording-v1.tar.xz") as archive:
        archive.extractall(tmp_path)
    return tmp_path / "traces"


@pytest.fixture
def plain(traces):
    """Only the applications' session, as a user would record it with lttng."""
    for chunk in traces.glob("host-*"):
        shutil.rmtree(chunk)
    return traces


def run(*command, **variables):
    environment = {**os.environ, "BABELTRACE_PLUGIN_PATH": BUILD / "agent/plugin", **variables}
    if "ASAN_OPTIONS" in environment:
        environment["ASAN_OPTIONS"] += ":verify_asan_link_order=0:detect_leaks=0"
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120, env=environment).stdout


def streams_with(traces, content):
    return [path for path in sorted(traces.rglob("*")) if path.is_file() and content in path.read_bytes()]


def test_a_recording_of_version_1_replays_to_the_live_counters(traces):
    report = analyze(traces)
    assert (report["totals"]["attempts"], report["warnings"]) == (ATTEMPTS, [])
    assert [host["name"] for host in report["hosts"]] == ["node1"]
    live = Metrics((traces.parent / "live.prom").read_text()).counters()
    assert live.items() <= Metrics(cmwatch("analyze", "--format", "prometheus", traces).stdout).counters().items()


def test_a_plain_session_counts_from_the_applications(plain):
    report = analyze(plain)
    assert report["totals"]["attempts"] == ATTEMPTS
    assert report["hosts"][0]["coverage"]["connections"] == 1


def test_chunks_at_any_depth_in_any_order_and_twice(traces):
    expected = analyze(traces)["totals"]
    chunks = sorted(traces.iterdir(), reverse=True)
    shutil.copytree(traces, traces.parent / "deep/er/copy")
    assert analyze(traces.parent)["totals"] == expected
    assert analyze(*chunks, traces)["totals"] == expected


def test_each_host_has_its_own_counts(traces):
    other = shutil.copytree(traces, traces.parent / "other")
    for metadata in other.rglob("metadata"):
        uuid = metadata.read_bytes()[4:20]
        new_uuid = bytes([uuid[0] ^ 1]) + uuid[1:]
        for path in filter(os.path.isfile, metadata.parent.iterdir()):
            content = path.read_bytes().replace(uuid, new_uuid).replace(b'"node1"', b'"node2"')
            path.write_bytes(content.replace(uuid[:4].hex().encode(), new_uuid[:4].hex().encode()))
    metrics = Metrics(cmwatch("analyze", "--format", "prometheus", traces, other).stdout)
    assert metrics.by("rdma_cm_connects_total", "host") == {"node1": 9, "node2": 9}


def test_a_cut_stream_yields_the_events_before_the_cut(plain):
    second_rejected = b"192.0.2.1:52700"
    streams = streams_with(plain, second_rejected)
    for stream in streams:
        os.truncate(stream, stream.read_bytes().index(second_rejected))
    report = analyze(plain)
    assert report["totals"]["attempts"]["active"] == {**ATTEMPTS["active"], "rejected": 1}
    assert all(str(stream) in " ".join(report["warnings"]) for stream in streams)


@pytest.mark.parametrize("damage", ["stream", "metadata"])
def test_a_damaged_chunk_leaves_the_others(damage, plain):
    stream = streams_with(plain, b"192.0.2.9:")[0]
    (stream if damage == "stream" else stream.parent / "metadata").write_bytes(b"\xff" * 5000)
    report = analyze(plain)
    assert report["totals"]["attempts"]["active"]["established"] == 3
    assert any(str(stream.parent) in warning for warning in report["warnings"])


def test_a_recording_with_nothing_readable_is_refused(plain):
    for metadata in plain.rglob("metadata"):
        metadata.write_text("not metadata")
    assert "cannot read the trace" in cmwatch("analyze", plain, status=2).stderr


def test_other_providers_are_ignored(plain):
    for metadata in plain.rglob("metadata"):
        metadata.write_bytes(metadata.read_bytes().replace(b'"rdma_cm:', b'"someone:'))
    assert "nothing about RDMA" in cmwatch("analyze", plain).stdout


def test_a_bundle_falls_back_on_its_kernel_messages(traces):
    bundle = traces.parent
    save(bundle, '{"version": 1}', "incident.json")
    shutil.copy(LOGS / "storm.dmesg", bundle / "kernel-messages.txt")
    totals = analyze(bundle)["totals"]
    assert (totals["attempts"], totals["destroy_timeouts"]) == (ATTEMPTS, 0)
    shutil.rmtree(traces)
    assert analyze(bundle)["totals"]["destroy_timeouts"] == 26
    save(bundle, '{"version": 2}', "incident.json")
    assert "version 2" in cmwatch("analyze", bundle, status=2).stderr


@pytest.mark.parametrize("recording", ["traces", "plain"])
def test_the_plugin_prints_the_same_report(recording, request):
    path = request.getfixturevalue(recording)
    printed = run("babeltrace2", path, "--component=sink.cmwatch.report")
    scope = re.compile(r"^cmwatch report: .*", re.M)
    assert scope.sub("", printed) == scope.sub("", cmwatch("analyze", path).stdout)


def test_the_plugin_refuses_an_unknown_format(traces):
    with pytest.raises(subprocess.CalledProcessError) as failure:
        run("babeltrace2", traces, "--component=sink.cmwatch.report", '--params=format="xml"')
    assert "format must be" in failure.value.stderr


def test_the_recipes_for_the_kernels_events(tmp_path):
    """The kernel's own counters are in the recording. The storm in the lab has the kernel's timeouts."""
    for name in "golden/host", "bundle-v1":
        with tarfile.open(DATA / f"{name}.tar.xz") as archive:
            archive.extractall(tmp_path / name)
    traces = tmp_path / "golden/host/state/traces"
    sent = dict(re.findall(r"group=cm_tx_msgs message=(\w+) total=(\d+)", run("babeltrace2", traces)))
    requests, ends, timeouts = kernel_recipes(traces)
    assert len(requests) == int(sent["req"]) == 6 and timeouts == []
    assert len(ends) == 2 * int(sent["rtu"]) + int(sent["rej"])  # both ends are on that host
    assert len(kernel_recipes(tmp_path / "bundle-v1")[2]) == 3


def test_the_recipes(traces):
    _, listing, trimming, counting = recipes()
    assert len(run("sh", "-c", listing, TRACES=traces).splitlines()) == 9
    assert run(sys.executable, "-c", counting, TRACES=traces).splitlines() == sorted(
        f"{side} {outcome} {count}" for side, outcomes in ATTEMPTS.items() for outcome, count in outcomes.items())

    # Around the two rejected attempts.
    begin, end = "2026-12-25 04:41:29", "2026-12-25 04:41:33"
    trimmed = json.loads(run("sh", "-c", trimming, TRACES=traces, BEGIN=begin, END=end))
    for report in (trimmed, analyze("--since", begin, "--until", end, traces)):
        assert report["totals"]["attempts"] == {"active": {"rejected": 2}, "passive": {}}
