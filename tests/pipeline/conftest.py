"""Runs these tests as root in private namespaces, so that their daemons are theirs alone and end with them."""
import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

from emitter import Emitter
from lab.kernels import cached_kernel
from support import BUILD, Agent, wait_for

ENTER = """set -e
mount -t tmpfs -o mode=755 run /run
mount -t tmpfs shm /dev/shm
ip link set lo up
"$@"
exit"""


def pytest_configure(config):
    if os.environ.get("CMWATCH_IN_NAMESPACES"):
        return
    cached_kernel("6.12")  # there is no network inside
    prefixes = ("CMWATCH", "PYTEST", "TSAN", "XDG")
    kept = [f"{name}={value}" for name, value in os.environ.items() if name.startswith(prefixes)]
    os.execvp("env", ["env", *(["sudo"] if os.geteuid() else []), "env", *kept, "CMWATCH_IN_NAMESPACES=1",
                      f"CMWATCH_BUILD={BUILD}", f"HOME={os.path.expanduser('~')}",
                      "unshare", "--pid", "--fork", "--mount", "--net", "--ipc", "--mount-proc", "--kill-child",
                      "bash", "-c", ENTER, "bash", sys.executable, "-B", "-m", "pytest",
                      *config.invocation_params.args])


@pytest.fixture(autouse=True)
def no_daemon_is_left():
    yield
    # A killed daemon keeps its lock and its sockets until it is gone, and the next test starts another.
    wait_for(lambda: subprocess.run(["pkill", "-KILL", "^lttng-"]).returncode == 1)


@pytest.fixture
def start_agent(tmp_path):
    with ExitStack() as stack:
        def start(directory=tmp_path, **options):
            return stack.enter_context(Agent(directory, "--no-kernel", **options))
        yield start


@pytest.fixture
def agent(start_agent):
    return start_agent()


@pytest.fixture
def start_emitter():
    with ExitStack() as stack:
        yield lambda *wrapper, **options: stack.enter_context(Emitter(*wrapper, **options))
