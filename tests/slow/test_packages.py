"""The Debian packages, in a fresh Debian 12 that boots under systemd."""
import subprocess

import pytest

from lab.guest import Guest
from support import ROOT, Metrics

TOOLS = "systemd-sysv,iproute2,rdmacm-utils,ibverbs-providers,curl"


@pytest.fixture(scope="module")
def system(directory, packages):
    root = directory / "root"
    debs = [deb for deb in packages.glob("*.deb") if "dbgsym" not in deb.name]
    assert len(debs) == 5
    subprocess.run(["mmdebstrap", "--variant=apt", f"--include={TOOLS}", "--skip=output/dev",
                    '--customize-hook=mkdir "$1/debs"', *(f"--customize-hook=copy-in {deb} /debs" for deb in debs),
                    '--customize-hook=chroot "$1" sh -c "apt-get install -y --no-install-recommends /debs/*.deb"',
                    "bookworm", root], check=True)
    return root


@pytest.fixture(scope="module")
def seen(system):
    """What one life of the installed packages looked like: {section: text}."""
    with Guest(system=system).start((ROOT / "tests/slow/under-systemd").read_text()) as machine:
        status = machine.wait(900)
        log = machine.log()
    print(log)
    assert status == 0, log[-8000:]
    return dict(section.split("\n", 1) for section in log.split("@@ ")[1:])


def test_lintian_finds_no_errors_or_warnings(packages):
    result = subprocess.run(["lintian", "--fail-on", "error,warning", *packages.glob("*.changes")],
                            capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_units_start_at_boot_and_feed_their_watchdogs(seen):
    for unit in "agent", "kernel-probe":
        properties = dict(line.split("=") for line in seen[f"cmwatch-{unit}"].splitlines())
        assert (properties["ActiveState"], properties["NRestarts"]) == ("active", "0")
        assert int(properties["WatchdogTimestampMonotonic"]) > int(properties["ActiveEnterTimestampMonotonic"])
    assert seen["agent user"].strip() == "cmwatch"


def test_rping_is_counted_with_no_configuration(seen):
    metrics = Metrics(seen["metrics"])
    assert metrics.by("rdma_cm_connects_total", "device", "side", "outcome") == {
        ("rxe0", "active", "established"): 1, ("rxe0", "passive", "established"): 1, ("rxe0", "active", "rejected"): 1}
    assert set(metrics.by("cmwatch_source_up", "source")) == {"lttng", "tracefs", "kprobe", "kmsg", "sysfs", "netlink"}


def test_programs_of_other_users_are_traced(seen):
    assert Metrics(seen["metrics"])("rdma_cm_call_duration_seconds_count") > 0


def test_the_prober_is_off_until_started_and_works_in_its_sandbox(seen):
    assert set(seen["prober at boot"].split()) == {"ActiveState=inactive", "UnitFileState=disabled"}
    assert Metrics(seen["probe"])("probe_success") == 1


def test_the_journal_names_the_failure(seen):
    assert "192.0.2.1:9" in seen["journal"]


def test_the_sandbox_lets_a_hang_be_diagnosed(seen):
    assert "ucmatose" in seen["status"]
    assert "Faults:" in seen["user's status"] and "ucmatose" not in seen["user's status"]
    assert "cm_destroy_id" in seen["incident"]


def test_purging_leaves_nothing(seen):
    for trace in "instances/cmwatch", ":cmwatch/", "session cmwatch", "/var/lib/cmwatch":
        assert trace in seen["before purge"]
    assert seen["after purge"] == ""


def test_installing_on_a_running_system_starts_the_agent(seen):
    assert Metrics(seen["reinstalled"])("cmwatch_source_up", source="tracefs") == 1
