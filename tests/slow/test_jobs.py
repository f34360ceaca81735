"""On the lab's four hosts: what a job's user can do before the job, and at its end."""
import json

import pytest

from four_hosts.hosts import RANK, on_each, running_cluster
from peer import await_condition
from support import documented

# Slurm wants an account that exists, and not nobody's: the lab's agents run as nobody, who sees everything.
AS_USER = "prlimit", "--memlock=unlimited", "setpriv", "--reuid=daemon", "--regid=daemon", "--clear-groups"


@pytest.fixture(scope="module")
def cluster():
    with running_cluster() as running:
        yield running


def test_a_user_explains_their_own_job_and_sees_nothing_of_another(cluster):
    another = cluster.submit(shape="ring", on_error="wait").await_running()
    (home := cluster.shared / "home").mkdir()
    home.chmod(0o777)
    on_each(cluster.hosts.values(), f"chmod 755 {cluster.shared.parent}")
    script = f"srun {RANK} {home} shape=all on_error=abort\n" + documented("explain.md", "sleep")
    batch = cluster.controller.spawn(*AS_USER, "sbatch", "--wait", "-N4", "--chdir", home, "-o", "out",
                                     "--wrap", script)
    await_condition(lambda: len([*home.glob("*.running")]) == 4 or batch.poll() is not None, 90, "start of the job")
    assert batch.poll() is None, batch.output() + "".join(path.read_text() for path in home.glob("out"))
    pid = (home / "2.running").read_text().split()[0]
    cluster.hosts[3].run("kill", "-KILL", pid)
    assert batch.wait() == 0, batch.output()
    another.cancel()
    print(said := (home / "out").read_text())
    assert f"Conclusion: application: rank[{pid}] " in said and "on n3 was killed by SIGKILL" in said
    assert "drain nothing" in said and "4 of 4 hosts" in said
    facts = "".join(path.read_text() for path in home.glob("facts-*"))
    theirs = f"slurm:{another.record()[0]}"
    assert theirs not in facts and theirs in cluster.controller.run("cmwatch", "facts")


def test_ping_of_a_jobs_hosts_finds_a_black_hole(cluster):
    def failures(*arguments, status):
        printed = cluster.controller.run("cmwatch", "ping", *arguments, "--format", "json", status=status)
        return {each["destination"]: [failure["reason"] for failure in each["failures"]]
                for each in json.loads(printed)["hosts"]}

    number = cluster.controller.run("sbatch", "--parsable", "-N4", "-o", "/dev/null", "--wrap", "sleep 300").strip()
    cluster.controller.run("sh", "-c", f"until squeue -hj {number} -t RUNNING | grep -q .; do sleep 0.3; done")
    well = {form.format(host): [] for host in cluster.hosts for form in ("192.0.2.{}:7471", "[2001:db8::{}]:7471")}
    assert failures("--job", number, status=0) == well
    cluster.fabric.loss[3] = 1  # of IPv4 alone
    found = failures("--job", number, status=1)
    said = cluster.controller.run("cmwatch", "ping", "--agents", "n[1-4],n2:9", "--timeout", "3s", status=1)
    print(said)
    cluster.fabric.loss.clear()
    cluster.controller.run("scancel", number)
    assert found.pop("192.0.2.3:7471") in (["no_answer"], ["no_neighbour"]) and found.items() < well.items()
    assert "n3 rxe0: " in said and "not tested: n2:9" in said and "7 of 8 RDMA addresses answered" in said
