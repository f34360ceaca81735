"""`cmwatch check` in each caller's convention, and the scripts that call it. The lab has real Slurm."""
import json
import os
import subprocess

import pytest
from stand_ins import WELL, agent_with_status, with_fault
from support import CMWATCH, ROOT, cmwatch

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


OURS = "IDLE+DRAIN\n   Reason=cmwatch:mlx5_3 down: x [root@2026-03-05T02:31:07]"
JUST_UP = WELL | {"ports": WELL["ports"] | {"unchanged_seconds": 5}}


@pytest.mark.parametrize("status, state, flags, update", [
    (with_fault("port_down"), "ALLOCATED", [], "State=DRAIN Reason=cmwatch:mlx5_3 down"),
    (with_fault("port_down"), "ALLOCATED", ["--dry-run"], None),
    (with_fault("port_down"), "IDLE+DRAIN\n   Reason=new fans [root@2026-03-05T02:31:07]", [], None),
    (with_fault("port_down"), None, [], None), (WELL, "IDLE+DRAIN\n   Reason=NHC: full disk", [], None),
    (WELL, OURS, [], "State=UNDRAIN"), (JUST_UP, OURS, [], None)])
def test_slurm_is_told_only_of_our_own_drain(tmp_path, status, state, flags, update):
    shown = f"echo 'NodeName=n1\n   State={state}'" if state else "exit 1"
    (tmp_path / "scontrol").write_text(
        f'#!/bin/sh\nif [ $1 = show ]; then {shown}; else echo "$*" >{tmp_path}/told; fi\n')
    (tmp_path / "scontrol").chmod(0o755)
    with agent_with_status(tmp_path, status):
        cmwatch("check", "--state-dir", tmp_path, "--for", "slurm", *flags, status=0 if state else 1,
                env={"PATH": str(tmp_path), "SLURMD_NODENAME": "n1"})
    told = tmp_path / "told"
    assert told.read_text().startswith(f"update NodeName=n1 {update}") if update else not told.exists()


@pytest.mark.parametrize("status, dies", [(WELL, False), (with_fault("paused"), False), (with_fault("flapping"), True)])
def test_the_nhc_check(tmp_path, status, dies):
    (tmp_path / "cmwatch").write_text(f'#!/bin/sh\nexec {CMWATCH} "$@" --state-dir {tmp_path}\n')
    (tmp_path / "cmwatch").chmod(0o755)
    script = f'die() {{ echo "died: $2"; }}; source {ROOT}/packaging/slurm/cmwatch.nhc; check_cmwatch'
    with agent_with_status(tmp_path, status):
        result = subprocess.run(["bash", "-c", script], env={"PATH": f"{tmp_path}:{os.defpath}"}, capture_output=True)
    assert (result.returncode, b"mlx5_3" in result.stdout) == (dies, dies)
