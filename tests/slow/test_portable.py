"""The portable packages, each on a host that has none of what cmwatch needs, with real faults in a guest."""
import json
import shutil
import subprocess

import pytest

from conftest import CACHE
from installed_fleet import assert_explains_a_killed_rank
from lab.archive import apt_source
from lab.guest import Guest
from support import ROOT, VERSION, Metrics

BUILT = ROOT / "build-portable"
RELEASE = "edff338"
JOB = (ROOT / "tests/slow/portable-job").read_text()
CONFIG = '{"facts": {"open": true}}'
TOOLS = "iproute2,rdmacm-utils,ibverbs-providers,curl,libstdc++6"
START = f"echo '{CONFIG}' >/tmp/config.json; cmwatch agent --config /tmp/config.json 2>/tmp/agent.log &"
RECORDING = ROOT / "tests/data/recordings/link-down.tar.xz"


def run(*command):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-4000:]
    return result.stdout


def build(architecture, cpu, directory):
    """Returns the packages by their suffix, and a directory that has qp_user for that processor."""
    run(ROOT / "packaging/build-portable", architecture)
    sysroot, programs = BUILT / architecture / "sysroot", directory / cpu
    programs.mkdir()
    run(f"{cpu}-linux-gnu-g++", "-std=c++20", f"--sysroot={sysroot}", f"-I{ROOT}", "-o", programs / "qp_user",
        ROOT / "tests/lab/programs/qp_user.cpp", "-libverbs", "-lrdmacm",
        f"-Wl,-rpath-link,{sysroot}/usr/lib/{cpu}-linux-gnu:{sysroot}/lib/{cpu}-linux-gnu")
    return {path.suffix: path for path in BUILT.glob(f"cmwatch-{VERSION}-{cpu}.*")}, programs


@pytest.fixture(scope="module")
def x86(directory):
    return build("amd64", "x86_64", directory)


def old_root(root):
    """glibc 2.28, as RHEL 8 has it, and a shell."""
    glibc = CACHE / "glibc-2.28"
    if not glibc.exists():
        run("micromamba", "create", "--yes", "--quiet", "--prefix", glibc, "--override-channels", "--channel",
            "conda-forge", "sysroot_linux-64=2.28")
    shutil.copytree(glibc / "x86_64-conda-linux-gnu/sysroot", root, symlinks=True,
                    ignore=shutil.ignore_patterns("include", "locale", "share", "*.a"))
    for name in "bin", "dev", "etc", "proc", "run", "sys", "tmp", "var/lib":
        (root / name).mkdir(parents=True, exist_ok=True)
    (root / "var/run").symlink_to("../run")
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n")
    (root / "etc/group").write_text("root:x:0:\nnobody:x:65534:\n")
    shutil.copy(shutil.which("busybox"), root / "bin")
    run("chroot", root, "/bin/busybox", "--install", "-s", "/bin")
    assert run("chroot", root, "getconf", "GNU_LIBC_VERSION") == "glibc 2.28\n"
    return root


def sections_of(guest, *script):
    with guest.start("\n".join(script)) as machine:
        status = machine.wait(900)
        log = machine.log()
    print(log)
    assert status == 0, log[-8000:]
    return dict(section.split("\n", 1) for section in log.split("@@ ")[1:])


def in_old_root(root, program, programs):
    """The jobs run outside that root, and cmwatch inside."""
    return sections_of(Guest(readable=[root, programs]), f"""set -e
        PATH={programs}:$PATH
        for place in dev proc run sys tmp var/lib; do mount --rbind /$place {root}/$place; done
        cmwatch() {{ chroot {root} /bin/env PATH=/usr/bin:/bin {program} "$@"; }}""", START, JOB)


def assert_names_the_faults(seen):
    assert "ucmatose[" in seen["status"] and "done 2: 12" in seen["failed QP"]
    assert Metrics(seen["metrics"]).by("rdma_cm_qp_failures_total", "cause") == {"retry_exceeded": 1}
    report = json.loads(seen["explain"])
    faults = {fault["cause"]: fault for fault in report["faults"]}
    (qp,) = json.loads(seen["explain the QP"])["faults"]
    assert (qp["cause"], qp["peer"]) == ("retry_exceeded", "192.0.2.9") and "qp_user[" in str(qp["owners"])
    assert "ucmatose[" in str(faults["sends_stuck"]["owners"]) and faults["port_down"]["device"] == "rxe0"
    assert (report["conclusion"]["outcome"], report["conclusion"]["drain"]) == ("rdma_fault", ["lab"])


def test_the_rpm_on_glibc_2_28(directory, x86):
    packages, programs = x86
    requires = {line.split()[0] for line in run("rpm", "-qp", "--requires", packages[".rpm"]).splitlines()}
    assert {name for name in requires if not name.startswith("rpmlib(")} == {"/bin/sh", "glibc", "systemd"}
    assert ".so" not in run("rpm", "-qp", "--provides", packages[".rpm"])
    root = old_root(directory / "rpm")
    run("rpm", "--root", root, "--install", "--nodeps", packages[".rpm"])  # that root has no database of packages
    assert "liblttng-ust1 2.13" in (root / "opt/cmwatch/share/doc/cmwatch/libraries.txt").read_text()
    seen = in_old_root(root, "cmwatch", programs)
    assert_names_the_faults(seen)
    assert "run needs glibc" in seen["run"]


def test_the_tarball_explains_a_killed_rank_across_four_hosts(directory, x86, monkeypatch):
    (directory / "hosts").mkdir()
    run("tar", "-C", directory / "hosts", "-xf", x86[0][".gz"])
    assert_explains_a_killed_rank(directory / "hosts/cmwatch/bin/cmwatch", monkeypatch)


def test_the_tarball_under_another_prefix(directory, x86):
    packages, programs = x86
    root = old_root(directory / "tarball")
    (root / "srv/tools").mkdir(parents=True)
    run("tar", "-C", root / "srv/tools", "-xf", packages[".gz"])
    assert_names_the_faults(in_old_root(root, "/srv/tools/cmwatch/bin/cmwatch", programs))


@pytest.fixture(scope="module")
def trixie(directory, x86):
    """A Debian 13 whose guests leave it unchanged, with today's deb at /cmwatch.deb."""
    packages, programs = x86
    root = directory / "trixie"
    settings = run("apt-config", "dump", "Acquire::http", "Acquire::https", "Acquire::Check-Date",
                   "Acquire::Check-Valid-Until").splitlines()
    run("mmdebstrap", "--variant=apt", f"--include=systemd-sysv,{TOOLS}", "--skip=output/dev",
        *(f"--aptopt={each}" for each in settings), "trixie", root, apt_source("trixie"))
    (root / "etc/hostname").write_text("lab\n")
    shutil.copy(packages[".deb"], root / "cmwatch.deb")
    shutil.copy(programs / "qp_user", root / "usr/bin")
    (root / "etc/cmwatch").mkdir()
    (root / "etc/cmwatch/config.json").write_text(CONFIG)
    return root


def test_the_deb_on_debian_13(trixie):
    seen = sections_of(Guest(system=trixie), "set -e; dpkg --install /cmwatch.deb", JOB, """
        echo "@@ removal"
        dpkg --remove cmwatch-portable
        echo "@@ left"
        cat /sys/kernel/tracing/kprobe_events; ls /sys/kernel/tracing/instances""")
    assert_names_the_faults(seen)
    assert Metrics(seen["metrics"])("rdma_cm_call_duration_seconds_count") > 0
    assert seen["left"] == ""


@pytest.fixture(scope="module")
def released():
    """The last release's packages, by their suffix."""
    source = CACHE / f"release-{RELEASE}"
    if not list(source.glob("build-portable/*.deb")):
        source.mkdir(parents=True, exist_ok=True)
        run("sh", "-c", 'git -C "$0" archive "$1" | tar -xC "$2"', ROOT, RELEASE, source)
        run(source / "packaging/build-portable", "amd64")
    return {path.suffix: path for path in source.glob("build-portable/cmwatch-*")}


def test_the_rpm_is_an_upgrade_of_the_last_release(directory, x86, released):
    root = old_root(directory / "upgraded")
    for package in released[".rpm"], x86[0][".rpm"]:
        run("rpm", "--root", root, "--upgrade", "--nodeps", package)  # refused unless its version is later
    assert run("rpm", "--root", root, "--query", "--queryformat", "%{VERSION}", "cmwatch") == VERSION


def test_an_upgrade_from_the_last_release_keeps_its_state(trixie, released):
    shutil.copy(released[".deb"], trixie / "released.deb")
    seen = sections_of(Guest(system=trixie), "set -e; dpkg --install /released.deb", JOB, f"""
        echo "@@ upgrade"
        dpkg --install /cmwatch.deb
        eventually has_metric '^cmwatch_build_info.*"{VERSION}"'
        eventually has_metric '^rdma_cm_faults_active.*port_down.* 1$'
        echo "@@ upgraded"
        cmwatch explain --agents 127.0.0.1 --format json
        echo "@@ ports"
        ls /var/lib/cmwatch/run/ports""")
    before, after = ({fault["id"] for fault in json.loads(seen[name])["faults"]} for name in ("explain", "upgraded"))
    assert before <= after and json.loads(seen["upgraded"])["conclusion"]["drain"] == ["lab"]
    assert seen["ports"].split() == ["rxe0.1"]


def test_arm64(directory, x86):
    packages, programs = build("arm64", "aarch64", directory)
    root, shared = directory / "arm64", directory / "shared"
    run("mmdebstrap", "--variant=extract", "--architectures=arm64", "--skip=output/dev",
        f"--include=bash,dash,coreutils,grep,kmod,libc-bin,util-linux,{TOOLS}",
        '--setup-hook=for d in bin sbin lib; do mkdir -p "$1/usr/$d" && ln -s "usr/$d" "$1/$d"; done',
        "bookworm", root, apt_source("bookworm"))
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n")
    (root / "etc/group").write_text("root:x:0:\nnobody:x:65534:\n")
    shared.mkdir()
    run("tar", "-C", programs, "-xf", packages[".gz"])
    seen = sections_of(Guest("arm64", readable=[programs], writable=[shared], userland=root),
                       f"PATH={programs}:{programs}/cmwatch/bin:$PATH", START, "agent=$!", JOB, f"""
        echo "@@ from x86-64"
        cmwatch analyze --format json {RECORDING}
        echo "@@ end"
        kill $agent && wait $agent
        cp -r /var/lib/cmwatch/traces {shared}""")
    assert_names_the_faults(seen)

    def analyzed(path):
        return json.loads(run(BUILT / "amd64/staged/opt/cmwatch/bin/cmwatch", "analyze", "--format", "json", path))

    def causes(report):
        return sorted(fault["cause"] for fault in report["faults"])

    assert causes(json.loads(seen["from x86-64"])) == causes(analyzed(RECORDING)) != []
    assert causes(analyzed(shared / "traces")) == causes(json.loads(seen["explain"]))
