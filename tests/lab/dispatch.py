"""The pytest plugin on the host: deals the scenarios out to several guests, and shows their reports as its own."""
import contextlib
import json
import shlex
import tempfile
import time
from collections import Counter, deque
from dataclasses import replace
from pathlib import Path

import pytest

from guest import EmulatorFault, Guest
from tools import GuestError

SILENCE_SECONDS = 600  # more than a scenario may take
CHECK_SECONDS = 20
REPEATS = 2

Batch = list[pytest.Item]


def marked(batch: Batch, name: str) -> bool:
    return any(item.get_closest_marker(name) for item in batch)


def batches(items: list[pytest.Item]) -> deque[Batch]:
    """The lengthy ones first, so that the guests finish together, and last those that run alone."""
    grouped: dict[object, Batch] = {}
    for item in items:
        grouped.setdefault(item.path if item.get_closest_marker("together") else item, []).append(item)
    return deque(sorted(grouped.values(), key=lambda batch: (marked(batch, "alone"), not marked(batch, "lengthy"))))


class Seat:
    """Room for one guest, which boots when it is first given work. worker.py is the other end."""

    def __init__(self, guest: Guest, command: list[str]) -> None:
        self._guest = guest
        self._command = command
        self._stack: contextlib.ExitStack | None = None
        self.batch: Batch = []

    def _boot(self) -> None:
        self._stack = contextlib.ExitStack()
        self._mailbox = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="cmwatch-mailbox-")))
        self._reports = self._stack.enter_context((self._mailbox / "reports").open("w+b"))
        self._unread = b""
        self._orders = 0
        script = f"CMWATCH_MAILBOX={shlex.quote(str(self._mailbox))} {shlex.join(self._command)}"
        guest = replace(self._guest, writable=[*self._guest.writable, self._mailbox])
        self._machine = self._stack.enter_context(guest.start(script))

    def give(self, batch: Batch) -> None:
        if self._stack is None:
            self._boot()
        (self._mailbox / "draft").write_text(json.dumps([item.nodeid for item in batch]))
        (self._mailbox / "draft").rename(self._mailbox / f"order{self._orders}")
        self._orders += 1
        self._heard = self._checked = time.monotonic()
        self.batch = batch

    def records(self) -> list[object]:
        """The new reports; None ends the batch."""
        running = self._machine.running()
        *lines, self._unread = (self._unread + self._reports.read()).split(b"\n")
        if lines:
            self._heard = time.monotonic()
        elif not running:
            raise self._machine.failure()
        elif time.monotonic() > self._heard + SILENCE_SECONDS:
            raise GuestError(f"the guest hangs. Console:\n{self._machine.console()[-4000:]}")
        elif time.monotonic() > max(self._heard, self._checked) + CHECK_SECONDS:
            self._checked = time.monotonic()
            self._machine.check_emulator()
        return [json.loads(line) for line in lines]

    def power_off(self) -> None:
        if self._stack is not None:
            self._stack.close()
        self._stack = None
        self.batch = []


class Dispatcher:
    def __init__(self, guest: Guest, command: list[str], guests: int, timeout: float) -> None:
        self._guest = guest
        self._command = command
        self._guests = guests
        self._timeout = timeout
        self._waiting: deque[Batch] = deque()
        self._reports: dict[pytest.Item, list[pytest.TestReport]] = {}
        self._crashes: Counter[pytest.Item] = Counter()

    def _show(self, batch: Batch) -> None:
        for item in batch:
            item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
            for report in self._reports[item]:
                item.ihook.pytest_runtest_logreport(report=report)
            item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)

    def _lose(self, seat: Seat, error: GuestError) -> None:
        batch = seat.batch
        seat.power_off()
        self._crashes[batch[0]] += 1
        if isinstance(error, EmulatorFault) and self._crashes[batch[0]] <= REPEATS:
            print(f"\nlab: QEMU ran code that the kernel had replaced, and stopped it; repeating {batch[0].nodeid}")
            self._waiting.appendleft(batch)
            return
        for item in batch:
            if not any(report.when == "teardown" for report in self._reports[item]):
                self._reports[item] = [pytest.TestReport(item.nodeid, item.location, {}, "failed", str(error), "call"),
                                       pytest.TestReport(item.nodeid, item.location, {}, "passed", None, "teardown")]
        self._show(batch)

    def _repeats_after_missed_hit(self, batch: Batch) -> bool:
        """Up to Linux 6.1, Soft-RoCE's tasklet can interrupt one kprobe and hit another, which the kernel skips."""
        failures = (report for item in batch for report in self._reports[item] if report.failed)
        logs = (text for report in failures for _, text in report.sections)
        if not any("missed hits on cmwatch_qp_event" in log for log in logs) or self._crashes[batch[0]] >= REPEATS:
            return False
        self._crashes[batch[0]] += 1
        print(f"\nlab: the kernel missed a kprobe's hit, as the agent said; repeating {batch[0].nodeid}")
        self._waiting.appendleft(batch)
        return True

    def _collect(self, seat: Seat, config: pytest.Config) -> None:
        batch = seat.batch
        for record in seat.records():
            if record is not None:
                report = config.hook.pytest_report_from_serializable(config=config, data=record)
                self._reports[next(item for item in batch if item.nodeid == report.nodeid)].append(report)
                continue
            if self._repeats_after_missed_hit(batch):
                return seat.power_off()
            self._show(batch)
            seat.batch = []
            # A scenario that failed may have left a fault behind, which would fail the next ones too.
            untidy = any(report.failed for item in batch for report in self._reports[item])
            if untidy or marked(batch, "spoils_guest"):
                seat.power_off()

    def _serve(self, seat: Seat, seats: list[Seat], config: pytest.Config) -> None:
        if seat.batch:
            try:
                self._collect(seat, config)
            except GuestError as error:
                self._lose(seat, error)
        busy = any(other.batch for other in seats)
        if not seat.batch and self._waiting and not (busy and marked(self._waiting[0], "alone")):
            seat.give(self._waiting.popleft())
            self._reports |= {item: [] for item in seat.batch}
        elif not seat.batch:
            seat.power_off()

    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        if session.testsfailed or session.config.option.collectonly:
            return None  # pytest's own loop reports these, and runs nothing
        self._waiting = batches(session.items)
        guest = replace(self._guest, iwarp=marked(session.items, "iwarp"))
        seats = [Seat(guest, self._command) for _ in range(self._guests)]
        deadline = time.monotonic() + self._timeout
        try:
            while (self._waiting or any(seat.batch for seat in seats)) and not session.shouldfail:
                if time.monotonic() > deadline:
                    for seat in filter(lambda seat: seat.batch, seats):
                        self._lose(seat, GuestError("the run was out of time"))
                    raise GuestError("out of time")
                for seat in seats:
                    self._serve(seat, seats, session.config)
                time.sleep(0.1)
        except GuestError as error:
            raise session.Interrupted(f"lab: {error}") from None
        finally:
            for seat in seats:
                seat.power_off()
        return True
