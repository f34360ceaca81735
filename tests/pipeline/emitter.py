"""A stand-in application: it emits the events that a test asks for through the real rdma_cm provider."""
import os
import subprocess

from support import BUILD

PROGRAM = BUILD / "tests/pipeline/emit_events"
# The kernel's and the provider's numbers, written out so that a renumbering fails a test.
ESTABLISHED, REJECTED, UNREACHABLE = 0, 1, 2
REQUEST_SENT, LISTENING = 2, 4
CONNECTS = "rdma_cm_connects_total"


class Emitter:
    def __init__(self, *wrapper, name=b"app"):
        self.process = subprocess.Popen([*wrapper, PROGRAM, name], stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                        env={**os.environ, "LTTNG_UST_REGISTER_TIMEOUT": "30000"})
        assert self.process.stdout.readline() == b"ready\n"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def emit(self, kind, id=1, count=1, code=0, detail=0, status=0, value=0, extra=0, origin=0,
             dst=b"192.0.2.2:7471", device=b"mlx5_0", wait=True):
        """`count` events with ids from `id` on. A `dst` of b"*" gives each its own peer; a count of 0 never ends."""
        numbers = f"{kind} {id} {count} {code} {detail} {status} {value} {extra} {origin}"
        self.process.stdin.write(f"{numbers} x{dst.hex()} x{device.hex()}\n".encode())
        self.process.stdin.flush()
        assert not wait or self.process.stdout.readline() == b"done\n"

    def connect(self, outcome=ESTABLISHED, status=0, **options):
        self.emit("connect_begin", **options)
        self.emit("connect", code=outcome, status=status, value=2_000_000, **options)
