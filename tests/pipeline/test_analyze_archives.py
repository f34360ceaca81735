"""Compressed files, archives, and many files at once. The storm has 26 timeouts on 14 ids."""
import bz2
import gzip
import io
import json
import lzma
import os
import resource
import subprocess
import tarfile
import time
import zipfile
import zlib

import pytest
from reports import LOGS, analyze, save
from support import CMWATCH, DATA, cmwatch

STORM = (LOGS / "storm.dmesg").read_bytes()
SYSLOG = b"".join(b"Mar  5 02:31:%02d node7 kernel: %s\n" % (int(float(line[1:13])) % 60, line)
                  for line in STORM.splitlines())
QUIET = b"Mar  5 02:30:00 node7 kernel: eth0: link is up\n"


def tar(members):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content in members.items():
            member = content if isinstance(content, tarfile.TarInfo) else tarfile.TarInfo(name)
            member.size = len(content) if isinstance(content, bytes) else member.size
            archive.addfile(member, io.BytesIO(content) if isinstance(content, bytes) else None)
    return packed.getvalue()


def zipped(members):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return packed.getvalue()


def zstd(content):
    """One frame with one raw block (RFC 8878), since Python has no zstd."""
    return b"\x28\xb5\x2f\xfd\x00\x58" + (len(content) << 3 | 1).to_bytes(3, "little") + content


def timeouts(report):
    return report["totals"]["destroy_timeouts"], report["totals"]["stuck_destroys"]


PACKED = {
    "gzip": gzip.compress, "xz": lzma.compress, "bzip2": bz2.compress, "zstd": zstd,
    "tar": lambda log: tar({"./logs/dmesg": log}),
    "zip": lambda log: zipped({"logs/dmesg.txt": log, "__MACOSX/logs/._dmesg.txt": b"\0\5"}),
    "tar.xz": lambda log: lzma.compress(tar({"dmesg": log})),
    "gzip-in-tar-in-zip": lambda log: zipped({"a.tar": tar({"kern.log.2.gz": gzip.compress(log)})}),
    "after-zeros": lambda log: b"\0" * 200_000 + log,
}


@pytest.mark.parametrize("form", PACKED)
def test_each_packing_from_a_file_and_from_a_pipe(form, tmp_path):
    packed = PACKED[form](STORM)
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    environment = os.environ | {"TMPDIR": str(scratch)}
    piped = subprocess.run([CMWATCH, "analyze", "--format", "json", "-"], input=packed, capture_output=True, check=True,
                           env=environment)
    for report in (analyze(save(tmp_path, packed), env=environment), json.loads(piped.stdout)):
        assert (timeouts(report), report["warnings"]) == ((26, 14), [])
    assert list(scratch.iterdir()) == []


def test_a_log_beside_a_recording_is_not_passed_over_in_silence(tmp_path):
    directory = tmp_path / "case"
    with tarfile.open(DATA / "recording-v1.tar.xz") as recording:
        recording.extractall(directory)
    (directory / "live.prom").unlink()
    alone = analyze(directory)
    save(directory, STORM, "dmesg.txt")
    with tarfile.open(tmp_path / "case.tar", "w") as archive:
        archive.add(directory, "case")
    for report in analyze(directory), analyze(tmp_path / "case.tar"):
        (warning,) = set(report["warnings"]) - set(alone["warnings"])
        assert "dmesg.txt, which lies beside a recording" in warning and report["totals"] == alone["totals"]


def test_a_recording_and_a_bundle_read_as_they_do_unpacked(tmp_path):
    with tarfile.open(DATA / "recording-v1.tar.xz") as recording:
        recording.extractall(tmp_path)
    expected = analyze(tmp_path / "traces")
    assert expected["totals"]["attempts"]["active"]
    assert analyze(DATA / "recording-v1.tar.xz")["totals"] == expected["totals"]

    files = {f"bundle/{path.relative_to(tmp_path)}": path.read_bytes()
             for path in (tmp_path / "traces").rglob("*") if path.is_file()}
    texts = {"bundle/incident.json": b'{"version": 1}', "bundle/kernel-messages.txt": STORM,
             "bundle/doctor.txt": b"rdma link failed\n"}
    whole = analyze(save(tmp_path, gzip.compress(tar(texts | files))))
    assert (whole["totals"], whole["warnings"]) == (expected["totals"], [])
    assert (whole["inputs"][0]["format"], whole["not_understood"]["count"]) == ("bundle", 0)
    assert timeouts(analyze(save(tmp_path, gzip.compress(tar(texts))))) == (26, 14)


@pytest.mark.parametrize("logs", [
    {"sos_commands/logs/journalctl_--no-pager": SYSLOG, "var/log/messages": SYSLOG, "sos_commands/kernel/dmesg": STORM},
    {"sos_commands/logs/journalctl_--no-pager": QUIET, "var/log/syslog.1.gz": gzip.compress(QUIET),
     "sos_commands/kernel/dmesg": STORM, "sos_commands/kernel/dmesg_-T": (LOGS / "storm.dmesg-T").read_bytes()},
], ids=["journal", "dmesg"])
def test_a_sosreport_counts_each_line_once(logs, tmp_path):
    files = logs | {"proc/cpuinfo": b"processor: 0\n"}
    members = {f"sosreport-node7/{name}": content for name, content in files.items()}
    path = save(tmp_path, lzma.compress(tar(members)))
    with tarfile.open(path) as archive:
        archive.extractall(tmp_path)
    for report in (analyze(path), analyze(tmp_path / "sosreport-node7")):
        assert (report["totals"]["destroy_timeouts"], len(report["hosts"]), report["warnings"]) == (26, 1, [])


def test_a_member_s_name_chooses_no_path(tmp_path):
    scratch = tmp_path / "a" / "b"
    scratch.mkdir(parents=True)
    link = tarfile.TarInfo("link")
    link.type, link.linkname = tarfile.SYMTYPE, str(LOGS / "storm.dmesg")
    path = save(tmp_path, tar({"../../up": QUIET, str(tmp_path / "absolute"): QUIET, "link": link}))
    report = analyze(path, env=os.environ | {"TMPDIR": str(scratch)})
    assert (len(report["inputs"]), report["hosts"]) == (2, [])
    assert sorted(tmp_path.rglob("*")) == [scratch.parent, scratch, path]


def test_a_cut_archive_yields_its_whole_members(tmp_path):
    report = analyze(save(tmp_path, tar({"a": STORM, "b": QUIET * 999})[:20_000]))
    assert timeouts(report) == (26, 14)
    assert "cut short" in report["warnings"][0]


def gzip_of(block, blocks):
    packer = zlib.compressobj(9, zlib.DEFLATED, 31)
    first = packer.compress(block) + packer.flush(zlib.Z_FULL_FLUSH)
    return first + (packer.compress(block) + packer.flush(zlib.Z_FULL_FLUSH)) * (blocks - 1)


def huge_member():
    member = tarfile.TarInfo("huge")
    member.size = 33 << 30
    return member.tobuf()


@pytest.mark.parametrize("content, message", [
    (lambda: gzip_of(b"\0" * (1 << 20), 10 << 10), "250 times its size"),
    (lambda: tar({"a.gz": gzip_of(b"\0" * (1 << 20), 1 << 10), "b": STORM}), "250 times its size"),
    (huge_member, "32 GiB"),
    (lambda: tar({"a": tar({"b": tar({"c": tar({"d": STORM})})})}), "nested more than 3"),
    (lambda: gzip.compress(lzma.compress(bz2.compress(gzip.compress(STORM)))), "more than 3 times"),
    (lambda: tar({"core": b"\0\1\2" * 99}), "unknown format"),
], ids=["zeros", "zeros-inside", "size", "nesting", "layers", "no-log"])
def test_what_is_past_a_limit_is_refused_quickly(content, message, tmp_path):
    path = save(tmp_path, content())
    began = time.monotonic()
    assert message in cmwatch("analyze", path, status=2).stderr
    assert time.monotonic() - began < 10


def test_too_many_members_are_refused(tmp_path):
    directory = tarfile.TarInfo("d")
    directory.type = tarfile.DIRTYPE
    path = save(tmp_path, gzip.compress(directory.tobuf() * 1000) * 201)
    assert "200000 members" in cmwatch("analyze", path, status=2).stderr


def test_a_deeply_nested_manifest_is_damage(tmp_path):
    save(tmp_path, '{"version": ' + "[" * 500_000 + "]" * 500_000 + "}", "incident.json")
    save(tmp_path, STORM, "kernel-messages.txt")
    report = analyze(tmp_path)
    assert timeouts(report) == (26, 14)
    assert "damaged" in report["warnings"][0]


def test_many_small_files_need_few_descriptors(tmp_path):
    three_lines = b"".join(SYSLOG.splitlines(keepends=True)[:3])
    for n in range(1500):
        save(tmp_path, three_lines, f"{n}.log")
    report = analyze(tmp_path, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32)))
    assert (len(report["inputs"]), report["warnings"]) == (1500, [])
