"""Live, under real Slurm: `explain` on jobs that hang, crawl or pause. With CMWATCH_RECORD set to a directory, each
keeps the agents' pages there, as tests/data/hangs has them."""
import json
import os
import shutil
import time
from pathlib import Path

import pytest
from support import Metrics

from four_hosts.hangs import check
from four_hosts.hosts import on_each

STALL = 15 + 2  # the agent reads the counters every 2 s
NCCL = {"on_error": "wait"}
UCX = {"on_error": "abort", "shape": "all"}


class Scene:
    def __init__(self, cluster):
        self._cluster = cluster
        self._jobs = []
        self.victim = cluster.hosts[3]
        self.mending = []

    def start(self, **options):
        self._since = int(time.time())
        self._jobs.append(job := self._cluster.submit(**options).await_running())
        self.number, self.pid = job.number(), job.pid_on(self.victim)
        return job

    def signal(self, name):
        on_each([self.victim], f"kill -{name} {self.pid}")

    def explain(self):
        """Timed in the guest, because the lab's own way there and back takes seconds when every guest is busy."""
        began, *lines, ended = self._cluster.controller.run("bash", "-c", f"""echo $EPOCHREALTIME
            cmwatch explain --job {self.number} --format json 2>/dev/null && echo $EPOCHREALTIME""").splitlines()
        report = json.loads("\n".join(lines))
        self._took = float(ended) - float(began)
        print(f"answered in {self._took:.1f} s: {report['conclusion']['summary']}")
        return report

    def expect(self, name):
        report = self.explain()
        if "CMWATCH_RECORD" in os.environ:
            kept = self._cluster.shared / name
            kept.mkdir()
            on_each(self._cluster.hosts.values(), f"curl -s '127.0.0.1:10987/progress?job={self.number}' "
                    f"'127.0.0.1:10987/facts?since={self._since}' >{kept}/$HOSTNAME.facts")
            (kept / "truth.json").write_text(json.dumps({"job": self.number, "pid": self.pid}) + "\n")
            shutil.copytree(kept, Path(os.environ["CMWATCH_RECORD"]) / name, dirs_exist_ok=True)
        check(name, report, self.pid)
        assert self._took < 10

    def clear(self):
        self._cluster.fabric.loss.clear()
        on_each([self.victim], "\n".join([*self.mending, "true"]))
        for job in self._jobs:
            job.cancel("--signal=KILL")
            job.srun.wait()
        self._cluster.await_idle()


@pytest.fixture
def scene(cluster):
    yield (scene := Scene(cluster))
    scene.clear()


def test_a_job_moves_until_a_rank_is_stopped_or_frozen(scene):
    scene.start(**UCX)
    scene.expect("healthy")
    scene.signal("STOP")
    scene.expect("stopped")
    scene.signal("CONT")
    freeze = f"/sys/fs/cgroup$(cut -d: -f3 /proc/{scene.pid}/cgroup)/cgroup.freeze"
    scene.mending.append(f"echo 0 >{freeze}")
    on_each([scene.victim], f"echo 1 >{freeze}")
    scene.expect("frozen")


def test_a_rank_that_is_blocked_is_named_with_its_wait_channel(scene):
    scene.mending.append("fsfreeze -u /tmp/mounted; umount -l /tmp/mounted")
    on_each([scene.victim], "modprobe -a loop ext4 crc32c_generic; cd /tmp && mkdir mounted && truncate -s 8M disk && "
            "mkfs.ext4 -qF disk && mount -o loop disk mounted && fsfreeze -f mounted")
    scene.start(**UCX)
    scene.signal("RTMIN+2")
    time.sleep(STALL)
    scene.expect("blocked")


def test_a_receiver_that_posts_nothing_is_named(scene):
    scene.start(**NCCL, step_ms=50)
    scene.signal("RTMIN")
    time.sleep(STALL + 1)
    scene.expect("no-receives")


@pytest.mark.parametrize("shape", ["ring", "all"])
def test_data_is_stuck_before_a_black_hole_under_endless_retries(cluster, scene, shape):
    scene.start(**NCCL, shape=shape, retries=7)
    cluster.fabric.loss[scene.victim.number] = 1
    time.sleep(STALL + 1)
    scene.expect(f"black-hole-{shape}")


def test_a_rank_that_spins_among_ranks_that_poll_gets_nobody_blamed(cluster, scene):
    job = scene.start(**NCCL, shape="all", wait="spin")
    for host in cluster.hosts.values():  # a real host has other processors for the agent, and a guest has one
        host.run("renice", "19", job.pid_on(host))
    scene.signal("RTMIN+1")
    time.sleep(STALL + 1)
    scene.expect("spinning")


def test_a_job_that_pauses_for_a_minute_has_no_fault(scene):
    scene.start(**UCX, pause_s=60)
    resumes = time.monotonic() + 60
    scene.expect("short-pause")
    time.sleep(resumes - 16 - time.monotonic())
    scene.expect("pause")
    time.sleep(max(resumes - time.monotonic(), 0))
    check("healthy", scene.explain(), scene.pid)


def test_beside_another_job_a_second_question_shows_the_stall(scene):
    scene.start(**NCCL)
    scene.start(**NCCL, step_ms=50)
    scene.signal("RTMIN")
    time.sleep(2)
    first = scene.explain()
    assert (first["conclusion"]["progress"], first["faults"]) == ("unknown", [])
    time.sleep(12)
    scene.expect("no-receives-beside-a-job")


def test_many_callers_share_a_sampling_of_6000_qps_inside_the_budget(cluster, scene):
    def queries():
        return Metrics(host.run("curl", "-s", "127.0.0.1:10987/metrics"))("cmwatch_device_queries_total")

    host = cluster.hosts[4]
    scene.start(**NCCL, idle_qps=6000)
    assert int(host.run("sh", "-c", "rdma resource show qp | wc -l")) > 6000
    scene.signal("STOP")
    before = queries()
    pages = host.run("curl", "--no-progress-meter", "--parallel", "--parallel-immediate",
                     f"127.0.0.1:10987/progress?job={scene.number}&caller=[1-8]")
    time.sleep(1)
    spent = queries() - before
    print(f"{spent:.0f} queries")
    assert pages.count("progress_sampled") == 8
    assert 1000 < spent < 500 * 15 / 2  # far inside the half of the savings that is not kept for failures
    scene.expect("many-qps")


def test_a_throttled_link_is_named(scene):
    scene.start(**NCCL, retries=7, bytes=49152, step_ms=50)
    scene.mending.append("tc qdisc del dev v0 root")
    on_each([scene.victim], "tc qdisc add dev v0 root tbf rate 512kbit burst 4k limit 400k")
    time.sleep(25)
    scene.expect("throttled")
