"""`cmwatch check` in each caller's convention, and the scripts that call it. test_slurm.py has real Slurm."""
import contextlib
import json
import os
import shutil
import subprocess

import pytest
from reports import save
from stand_ins import WELL, agent_with_status, with_fault
from support import BUILD, CMWATCH, cmwatch

CALLERS = "nagios", "npd", "prolog"


@pytest.mark.parametrize("status, expected", [
    (WELL, (0, 0, 0)), (with_fault("port_down"), (2, 1, 1)), (with_fault("flapping"), (2, 1, 1)),
    (with_fault("paused"), (1, 0, 0)), (with_fault("link_errors"), (1, 0, 0)), (with_fault("link_slow"), (1, 0, 0)),
    (with_fault("qp_failures", "suspected"), (0, 0, 0)), (with_fault("silent"), (0, 0, 0)),
    (with_fault("memlock"), (0, 0, 0)), (WELL | {"ports": {"devices": 1, "known": 1, "active": 0}}, (3, 2, 0)),
    (WELL | {"ports": {"devices": 0}}, (3, 2, 0)), (WELL | {"ports": WELL["ports"] | {"awaited": 1}}, (3, 2, 0)),
    (with_fault("qp_failures"), (0, 0, 0)),
    (WELL | {"coverage": {}}, (3, 2, 0))])
def test_only_an_observed_fault_of_a_device_fails_it(tmp_path, status, expected):
    with agent_with_status(tmp_path, status):
        results = [cmwatch("check", "--state-dir", tmp_path, "--for", caller, status=None) for caller in CALLERS]
    assert tuple(result.returncode for result in results) == expected
    assert [result.stdout.count("\n") for result in results] == [1, 1, 1]
    assert "|" not in results[0].stdout and len(results[1].stdout) <= 80


def test_a_suspicion_is_no_all_clear(tmp_path):
    with agent_with_status(tmp_path, with_fault("sends_stuck", "suspected")):
        line = cmwatch("check", "--state-dir", tmp_path).stdout
    assert "Suspected" in line and "mlx5_3" in line and "no device has a fault" not in line


def test_a_dead_agent_is_unknown_and_drains_nothing(tmp_path):
    assert [cmwatch("check", "--state-dir", tmp_path, "--for", caller, status=None).returncode
            for caller in (*CALLERS, "slurm")] == [3, 2, 0, 0]
    answer = cmwatch("check", "--state-dir", tmp_path, "--format", "json", status=3).stdout
    assert json.loads(answer)["health"] == "unknown"


JUST_UP = WELL | {"ports": WELL["ports"] | {"unchanged_seconds": 5}}
DOWN = with_fault("port_down")


@pytest.fixture
def tell(tmp_path):
    """tell(status, state, ...) returns what `scontrol update` is told of a node that it shows in that state."""
    def run(status, state, *flags, config="{}"):
        shown = f"echo 'NodeName=n1\n   State={state}'" if state else "exit 1"
        (told := tmp_path / "told").write_text("")
        save(tmp_path, f'#!/bin/sh\nif [ $1 = show ]; then {shown}; else echo "$*" >{told}; fi\n',
             "scontrol").chmod(0o755)
        with agent_with_status(tmp_path, status):
            cmwatch("check", "--state-dir", tmp_path, "--config", save(tmp_path, config), "--for", "slurm", *flags,
                    status=0 if state else 1, env={"PATH": str(tmp_path), "SLURMD_NODENAME": "n1"})
        return told.read_text().strip().removeprefix("update NodeName=n1 ")
    return run


def test_slurm_is_told_only_of_our_own_drain(tell):
    assert tell(DOWN, "ALLOCATED").startswith("State=DRAIN Reason=cmwatch:mlx5_3 down")
    assert tell(DOWN, "ALLOCATED", "--dry-run") == tell(DOWN, None) == ""
    assert tell(DOWN, "IDLE+DRAIN\n   Reason=new fans [root@2026-03-05T02:31:07]") == ""
    assert tell(WELL, "IDLE+DRAIN\n   Reason=NHC: full disk") == ""


@pytest.mark.parametrize("status, flags, edit, config, lifts", [
    (WELL, "", "{}", "{}", True), (WELL, "", "{} : Not responding : reboot issued : reboot complete", "{}", True),
    (JUST_UP, "", "{}", "{}", False), (WELL, "", "{}, ticket 12", "{}", False),
    (WELL, "+REBOOT_REQUESTED", "{}", "{}", False), (WELL, "+REBOOT_ISSUED", "{}", "{}", False),
    (WELL, "+POWER_DOWN", "{}", "{}", False), (WELL, "+POWERING_DOWN", "{}", "{}", False),
    (WELL, "", "{}", '{"slurm": {"lifted_by": "operator"}}', False), (WELL, "", "{}", '{"slurm": ', False)])
def test_our_drain_is_lifted_only_if_nobody_else_wants_it(tell, status, flags, edit, config, lifts):
    reason = edit.format(tell(DOWN, "IDLE", config=config).partition("Reason=")[2])
    state = f"IDLE+DRAIN{flags}\n   Reason={reason} [root@2026-03-05T02:31:07]"
    assert tell(status, state, config=config) == ("State=UNDRAIN" if lifts else "")


@pytest.fixture
def prefix(tmp_path):
    """The scripts under a prefix that they were not built for, beside a cmwatch that asks the test's agent."""
    shutil.copytree(BUILD / "packaging/slurm", tmp_path / "prefix/share/cmwatch/slurm")
    (tmp_path / "prefix/bin").mkdir()
    save(tmp_path, f'#!/bin/sh\nexec {CMWATCH} "$@" --state-dir {tmp_path}\n', "prefix/bin/cmwatch").chmod(0o755)
    save(tmp_path, "#!/bin/sh\necho ' State=IDLE'\n", "prefix/bin/scontrol").chmod(0o755)
    return tmp_path / "prefix"


@pytest.mark.parametrize("script, status", [("prolog", 1), ("health-check", 0)])
def test_the_scripts_work_under_any_prefix(tmp_path, prefix, script, status):
    with agent_with_status(tmp_path, DOWN):
        result = subprocess.run(prefix / "share/cmwatch/slurm" / script, env={}, capture_output=True, text=True)
    assert (result.returncode, "(drained " in result.stdout) == (status, True), result


@pytest.fixture
def nhc_fails(tmp_path, prefix):
    """nhc_fails(status) runs the check as NHC does. Without a status, no agent runs."""
    (tmp_path / "cmwatch.nhc").symlink_to(prefix / "share/cmwatch/slurm/cmwatch.nhc")
    script = f'die() {{ echo "died: $2"; }}; source {tmp_path}/cmwatch.nhc; check_cmwatch'

    def run(status=None):
        with agent_with_status(tmp_path, status) if status else contextlib.nullcontext():
            result = subprocess.run(["bash", "-c", script], env={"PATH": os.defpath}, capture_output=True, text=True)
        assert result.stdout.startswith("died: check_cmwatch: RDMA CRITICAL") == bool(result.returncode), result
        return bool(result.returncode)
    return run


def test_nhc_keeps_the_last_known_answer(nhc_fails):
    steps = [(None, False), (JUST_UP, False), (with_fault("paused"), False), (with_fault("flapping"), True),
             (None, True), (WELL | {"coverage": {}}, True), (JUST_UP, True), (WELL, False), (None, False)]
    assert [(status, nhc_fails(status)) for status, _ in steps] == steps


def test_the_prolog_can_leave_its_drain_for_nhc_to_lift(tell, nhc_fails):
    assert tell(DOWN, "IDLE", config='{"slurm": {"lifted_by": "nhc"}}').startswith("State=DRAIN Reason=NHC: cmwatch:")
    assert [nhc_fails(JUST_UP), nhc_fails(WELL)] == [True, False]


def test_200_checks_at_once_all_get_the_agents_answer(agent):
    command = [CMWATCH, "check", "--state-dir", agent.state, "--format", "json"]
    alone = json.loads(subprocess.run(command, capture_output=True).stdout)
    checks = [subprocess.Popen(["sh", "-c", 'read -r _; exec "$@"', "sh", *command], stdin=subprocess.PIPE,
                               stdout=subprocess.PIPE) for _ in range(200)]
    for check in checks:
        check.stdin.close()
    answers = [json.loads(check.stdout.read())["cause"] for check in checks]
    assert alone["cause"] != "no_agent" and answers == [alone["cause"]] * 200
