"""Writes an agent's recording as CTF, from docs/formats.md and probes/events/payloads.h."""
import struct
from pathlib import Path

# The stored numbers are written out, so that a renumbering fails a test.
KINDS = {"port_event": 6, "cm_attach": 12, "cm_event": 13, "cm_send": 15, "inventory_begin": 35, "inventory_end": 37,
         "device_seen": 38, "coverage": 40, "loss": 41, "tick": 43, "inventory_device": 56, "port_listed": 57,
         "boot": 58, "qp_move": 60, "qp_destroy": 61, "qp_errors": 62, "qp_listed": 63, "qp_dump_end": 64,
         "qp_watch": 65, "process_end": 68, "gids_listed": 70}
ORIGINS = {"tracefs": 2, "kprobe": 3, "netlink": 5, "sysfs": 6, "agent": 7}
METADATA = """/* CTF 1.8 */
typealias integer { size = 8; align = 8; } := u8;
typealias integer { size = 64; align = 8; signed = true; } := i64;
trace { major = 1; minor = 8; byte_order = le; };
env { hostname = "%s"; };
clock { name = monotonic; freq = 1000000000; offset = %d; };
typealias integer { size = 64; align = 8; map = clock.monotonic.value; } := stamp;
stream { packet.context := struct { stamp timestamp_begin; stamp timestamp_end; };
  event.header := struct { stamp timestamp; }; };
event { name = "cmwatch:host_event"; fields := struct {
  u8 version; u8 kind; u8 origin; i64 time_ns; i64 pid; i64 id; i64 code; i64 detail; i64 status; i64 value; i64 extra;
  string process; string workload; string src; string dst; string device; string text; }; };
"""
NUMBERS = struct.Struct("<QBBB8q")


class Recording:
    def __init__(self, host: str, booted: float) -> None:
        """`booted` is when, by the host's own calendar. Events are timed in seconds since then."""
        self._metadata = METADATA % (host, booted * 1e9)
        self._events: list[tuple[float, bytes]] = []

    def add(self, time: float, kind: str, origin: str, pid: int = 0, id: int = 0, code: int = 0, detail: int = 0,
            status: int = 0, value: int = 0, extra: int = 0, process: str = "", workload: str = "", src: str = "",
            dst: str = "", device: str = "", text: str = "") -> None:
        nanos = int(time * 1e9)
        numbers = NUMBERS.pack(nanos, 1, KINDS[kind], ORIGINS[origin], nanos, pid, id, code, detail, status, value,
                               extra)
        self._events.append((time, numbers + "\0".join((process, workload, src, dst, device, text, "")).encode()))

    def lose(self, begin: float, end: float) -> None:
        self._events = [event for event in self._events if not begin <= event[0] < end]

    def save(self, directory: Path) -> None:
        directory.mkdir(parents=True)
        (directory / "metadata").write_text(self._metadata)
        events = [data for _, data in sorted(self._events, key=lambda event: event[0])]
        # Babeltrace 2.1 aborts on a packet without times, which LTTng never writes. An event begins with its own.
        times = [events[0][:8], events[-1][:8]] if events else []
        (directory / "stream").write_bytes(b"".join(times + events))
