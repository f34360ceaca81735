"""What is packaged: the version, and the units under the filter that RHEL 8's systemd makes of them."""
import ctypes
import errno
import re
import struct
import subprocess

import pytest

from support import CMWATCH, ROOT, VERSION, Agent, cmwatch, wait_for

FIRST_UNKNOWN = 424  # to that systemd, on every architecture; clone3 is 435
PR_SET_SECCOMP, SECCOMP_MODE_FILTER = 22, 2


def filter_of(unit):
    """A function for the child to call before its exec."""
    text = (ROOT / f"packaging/systemd/{unit}.service.in").read_text()
    name = re.search(r"^SystemCallErrorNumber=(\w+)$", text, re.M)
    load_number, jump_if_at_least, answer = 0x20, 0x35, 0x06
    steps = [(load_number, 0, 0, 0), (jump_if_at_least, 0, 1, FIRST_UNKNOWN),
             (answer, 0, 0, 0x50000 | getattr(errno, name[1])), (answer, 0, 0, 0x7FFF0000)]

    def install():
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
        program = struct.pack("HP", len(steps), ctypes.addressof(code))
        assert ctypes.CDLL(None).prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, program, 0, 0) == 0
    return install


@pytest.mark.parametrize("unit", ["cmwatch-agent", "cmwatch-kernel-probe", "cmwatch-prober"])
def test_threads_and_children_start_under_each_units_filter(tmp_path, unit):
    """The kernel probe needs a kernel of its own, so the agent stands in for it."""
    agent = Agent(tmp_path, "--no-kernel")
    command = [CMWATCH, "prober", "--listen", "127.0.0.1:0"] if unit == "cmwatch-prober" else agent.command
    with agent.log_path.open("w") as log, subprocess.Popen(command, stderr=log, preexec_fn=filter_of(unit)) as daemon:
        try:
            agent.url = wait_for(lambda: re.search(r"http://[\d.:]+", agent.log()), describe=agent.log)[0]
            assert agent.get("/healthz")
            if command is agent.command:
                agent.wait_until(lambda metrics: metrics("cmwatch_source_up", source="lttng"))
        finally:
            daemon.terminate()
    assert daemon.returncode == 0, agent.log()


def test_the_command_and_the_chart_have_the_projects_version():
    assert cmwatch("--version").stdout.split() == ["cmwatch", VERSION]
    assert f"\nversion: {VERSION} " in (ROOT / "packaging/chart/Chart.yaml").read_text()
