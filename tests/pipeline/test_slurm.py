"""`explain --job`, the drain and the controller's epilog under real Slurm and slurmdbd, with stand-ins for agents."""
import contextlib
import json
import os
import re
import shutil
import subprocess
import time
from datetime import datetime
from pathlib import Path

import pytest
from reports import save
from slurm_cluster import NODES, running_slurm, slurm
from stand_ins import WELL, agent_with_status, agents_with_facts, facts_page, with_fault
from support import BUILD, CMWATCH, cmwatch, documented, wait_for

PORT = 10987
SPOOL = Path("/var/spool/cmwatch")


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    shutil.copytree(BUILD / "packaging/slurm", prefix / "share/cmwatch/slurm")
    (prefix / "bin").mkdir()
    (prefix / "bin/cmwatch").symlink_to(CMWATCH)
    return prefix


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, prefix):
    slurm("mount", "-t", "tmpfs", "spool", SPOOL.parent)
    SPOOL.mkdir()
    with running_slurm(tmp_path_factory.mktemp("slurm"),
                       f"EpilogSlurmctld={prefix}/share/cmwatch/slurm/epilog-slurmctld"):
        yield


def submit(script, *options):
    return slurm("sbatch", "--parsable", "--output=/dev/null", "--chdir=/", *options, "--wrap", script)


def accounted(job, field="State"):
    return [line[:-1] for line in slurm("sacct", "-nXpD", "-j", job, "-o", field).splitlines()]


def await_states(job, *states):
    wait_for(lambda: accounted(job) == list(states), describe=lambda: str(accounted(job)))


def died(host, job):
    """That host's facts, in which a rank of the job has just been killed."""
    now = dict.fromkeys(["begin", "known", "last"], time.time_ns())
    end = {"cmwatch_facts": 1, "host": NODES[host], "kind": "process_ended", "pid": 77, "process": "it's\\",
           "status": 9, "workload": f"slurm:{job}", **now}
    return facts_page(host, 1, []) + json.dumps(end).encode() + b"\n"


@contextlib.contextmanager
def agents(**pages):
    with agents_with_facts({host: pages.get(f"n{host}", facts_page(host, 1, [])) for host in range(4)}, PORT):
        yield


def explain(job, *flags, **options):
    return json.loads(cmwatch("explain", "--format", "json", "--job", job, *flags, **options).stdout)


def hosts(report):
    return sorted(host["name"] for host in report["hosts"])


def culprits(report):
    return [each["host"] for each in report["conclusion"]["culprits"]]


def test_every_task_of_an_array_or_one_of_them(cluster):
    job = submit("sleep 2; exit $((SLURM_ARRAY_TASK_ID == 2))", "--array=1-3", "--exclusive")
    await_states(job, "COMPLETED", "FAILED", "COMPLETED")
    nodes = accounted(job, "NodeList")
    with agents(**{f"n{NODES.index(nodes[1])}": died(NODES.index(nodes[1]), accounted(job, "JobIDRaw")[1])}):
        whole, first, second = explain(job), explain(f"{job}_1"), explain(f"{job}_2")
        assert culprits(explain(f"{job}_2", "--agents", "127.1.0.[1-4]")) == [nodes[1]]
    assert (hosts(whole), culprits(whole)) == (sorted(set(nodes)), [nodes[1]])
    assert (hosts(second), culprits(second), hosts(first), culprits(first)) == ([nodes[1]], [nodes[1]], [nodes[0]], [])
    assert [report["conclusion"]["job"] for report in (whole, first)] == [
        {"id": job, "state": "FAILED"}, {"id": f"{job}_1", "state": "COMPLETED"}]


def test_the_header_names_the_job_and_begins_with_it(cluster):
    await_states(job := submit("true"), "COMPLETED")
    with agents():
        header = cmwatch("explain", "--job", job).stdout.partition("cmwatch report:")[2].splitlines()[0]
    began = datetime.fromisoformat(re.search(r"\d{4}-\S+ \S+", header)[0] + "Z")
    assert f"job {job}" in header and 0 < time.time() - began.timestamp() < 600  # its host has watched for an hour


def test_every_part_of_a_heterogeneous_job_or_one_of_them(cluster):
    job = submit("true", "-w", NODES[0], ":", "-w", ",".join(NODES[2:]))
    await_states(job, "COMPLETED", "COMPLETED")
    with agents(n3=died(3, int(job) + 1)):
        whole, part = explain(job), explain(f"{job}+1")
    assert (hosts(whole), hosts(part)) == ([NODES[0], *NODES[2:]], NODES[2:])
    assert culprits(whole) == culprits(part) == [NODES[3]]


def test_the_run_that_failed_of_a_job_that_was_requeued(cluster, tmp_path):
    job = submit("sleep 600", "-N2", "--exclude", ",".join(NODES[2:]))
    await_states(job, "RUNNING")
    slurm("scontrol", "update", f"NodeName={NODES[1]}", "State=DOWN", "Reason=Not responding")
    wait_for(lambda: slurm("squeue", "-hj", job, "-o", "%T") == "PENDING" and "NODE_FAIL" in accounted(job))
    save(tmp_path, "#!/bin/sh\nexit 1\n", "sacct").chmod(0o755)
    no_accounting = {"env": os.environ | {"PATH": f"{tmp_path}:{os.defpath}"}}
    with agents():
        waiting = explain(job)
        assert "no longer knows the run" in cmwatch("explain", "--job", job, status=2, **no_accounting).stderr
        time.sleep(2)  # Slurm's times are whole seconds
        slurm("scontrol", "update", f"JobId={job}", "StartTime=now", f"ExcNodeList={','.join(NODES[:2])}")
        await_states(job, "NODE_FAIL", "RUNNING")
        rerun, latest = explain(job), explain(job, "--since", "-0s")
        forgetful = explain(job, **no_accounting)
        wait_for(lambda: any(comment.startswith("cmwatch ") for comment in accounted(job, "AdminComment")))
    slurm("scancel", job)
    for report in waiting, rerun:
        assert (hosts(report), report["conclusion"]["job"]["state"]) == (NODES[:2], "NODE_FAIL")
    assert "ran 2 times" in str(rerun["notes"])
    assert (hosts(latest), latest["conclusion"]["job"]["state"], latest["warnings"]) == (NODES[2:], "RUNNING", [])
    assert "no longer knows the run" in str(forgetful["warnings"])
    assert forgetful["conclusion"]["outcome"] == "unknown"
    slurm("scontrol", "update", f"NodeName={NODES[1]}", "State=RESUME", check=False)


def test_a_job_that_has_not_started_or_is_unknown(cluster):
    assert "has not started" in cmwatch("explain", "--job", submit("true", "--hold"), status=2).stderr
    assert "does not know job 99" in cmwatch("explain", "--job", 99, status=2).stderr


def test_sacct_shows_the_conclusion_of_a_killed_rank_and_the_documented_line_counts_hosts(cluster):
    well, kept = submit("true"), submit("exit 1", "--hold")
    slurm("scontrol", "update", f"JobId={kept}", "AdminComment={\"gpus\":8}")
    slurm("scontrol", "release", kept)
    job = submit("kill -KILL $$", "-w", NODES[2])
    await_states(job, "FAILED")
    with agents(n2=died(2, job)):
        (comment,) = wait_for(lambda: list(filter(None, accounted(job, "AdminComment"))))
        wait_for(lambda: accounted(kept, "SystemComment")[0].startswith("cmwatch "))
    assert comment.startswith(f"cmwatch application culprits={NODES[2]} drain= its[77]")
    assert "sigkill" in comment.lower()  # sacctmgr lowers the case
    assert accounted(kept, "AdminComment") == ['{"gpus":8}'] and not any(accounted(well, "AdminComment"))
    slurm("sacctmgr", "-i", "modify", "job", "where", f"JobID={well}", "set",
          "AdminComment=cmwatch rdma_fault culprits=gpu-001,gpu-003 drain= Their links went down.")
    assert slurm("bash", "-c", documented("explain.md", "sacct")).split() == ["1", "gpu-003", "1", "gpu-001"]


def test_a_burst_of_1000_ends_has_two_workers_at_most(cluster, prefix):
    script = prefix / "share/cmwatch/slurm/epilog-slurmctld"
    subprocess.run(["xargs", "-P16", "-I@", "env", "-i", "SLURM_JOB_ID=@", script], check=True, text=True,
                   input="\n".join(map(str, range(9000, 10000))))
    workers = set(slurm("pgrep", "-f", f"{script} --work").split())
    assert len({slurm("ps", "-o", "sid=", "-p", pid, check=False) for pid in workers} - {""}) <= 2
    assert len(list(SPOOL.glob("9???"))) == 1000


def test_a_drain_stays_for_an_edited_reason_and_for_a_reboot(cluster, tmp_path):
    def check(status):
        """Returns the node's reason if it is drained."""
        with agent_with_status(tmp_path, status):
            cmwatch("check", "--for", "slurm", "--state-dir", tmp_path, env=os.environ | {"SLURMD_NODENAME": NODES[0]})
        drained = "DRAIN" in slurm("scontrol", "show", "node", NODES[0])
        return drained and slurm("sinfo", "-hn", NODES[0], "-o", "%E")

    await_states(job := submit("sleep 600", "-w", NODES[0]), "RUNNING")  # so the reboot waits
    ours = check(with_fault("port_down"))
    assert ours.startswith("cmwatch:mlx5_3 down") and not check(WELL)
    for edited in ours.replace("down:", "down, ticket 12:"), f"{ours}\nticket 12", f"{ours} [ticket 12]":
        slurm("scontrol", "update", f"NodeName={NODES[0]}", "State=DRAIN", f"Reason={edited}")
        assert check(WELL) == check(with_fault("flapping")) == edited
    slurm("scontrol", "update", f"NodeName={NODES[0]}", "State=DRAIN", f"Reason={ours}")
    slurm("scontrol", "reboot", "ASAP", NODES[0])
    assert check(WELL) == ours
    slurm("scontrol", "cancel_reboot", NODES[0])
    slurm("scancel", job)


# Debian's Slurm has neither field. These answers are written from the source of 26.05.
NEWEST = """#!/bin/sh
case "${0##*/} $*" in
  "sacct --helpformat") echo FailedNode JobID OriginalSLUID SLUID ;;
  sacct*--jobs=4711\\ *State,OriginalSLUID,FailedNode | sacct*--jobs=s5K1KKYAYG5D00\\ *State,OriginalSLUID,FailedNode)
    echo "4711|4711|gpu-[000-001]|$(date +%s -d -2min)|$(date +%s)|$STATE|s5K1KKYAYG5D00|$FAILED" ;;
  sinfo*) printf '%s\\n' 'gpu-000|127.1.0.1|idle|Unknown|none' "gpu-001|127.1.0.2|$NODE" ;;
  *) exit 1 ;;
esac
"""


@pytest.fixture
def newest_slurm(tmp_path):
    for command in "sacct", "squeue", "sinfo":
        save(tmp_path, NEWEST, command).chmod(0o755)
    return {"PATH": f"{tmp_path}:{os.defpath}", "NODE": "idle|Unknown|none", "STATE": "FAILED"}


@pytest.mark.parametrize("job", ["4711", "s5K1KKYAYG5D00"])
def test_a_job_whose_cgroup_is_named_by_its_sluid(newest_slurm, job):
    with agents(n1=died(1, "s5K1KKYAYG5D00")):
        assert culprits(explain(job, env=newest_slurm)) == [NODES[1]]


@pytest.mark.parametrize("failed, node, drained", [
    ("", "idle|Unknown|none", []), ("", "drained|{now}|new fans", []), ("", "down|{yesterday}|Not responding", []),
    ("gpu-001", "idle|Unknown|none", ["gpu-001"]), ("", "down*|{now}|Not responding", ["gpu-001"])])
def test_a_silent_host_is_drained_only_if_slurm_lost_it_during_the_job(newest_slurm, failed, node, drained):
    node = node.format(now=int(time.time()), yesterday=int(time.time()) - 86400)
    with agents_with_facts({0: facts_page(0, 1, [], lost=1)}, PORT):
        report = explain(4711, env=newest_slurm | {"STATE": "NODE_FAIL", "FAILED": failed, "NODE": node})
    assert report["conclusion"]["drain"] == drained
