"""A daemon whose allocations fail on request; see tests/faults/failing_memory.c."""

import contextlib
import ctypes
import itertools
import mmap
import tempfile
from collections.abc import Iterator

from harness.daemon import Daemon, build_folder


class Control(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int64) for name in ("first", "last", "count", "blocks", "pages")]


class FailingDaemon(Daemon):
    def __init__(self, *flags: object) -> None:
        with tempfile.NamedTemporaryFile() as file:
            file.truncate(ctypes.sizeof(Control))
            self.control = Control.from_buffer(mmap.mmap(file.fileno(), 0))
            env = {"OPD_FAULTS": file.name}
            super().__init__(*flags, opd=build_folder() / "opd_failing", env=env)

    def points(self) -> Iterator[int]:
        """The numbers of allocations to fail, until a run ends before it comes to its own."""
        for number in itertools.count(1):
            yield number
            if self.control.count < number:
                return

    @contextlib.contextmanager
    def failing(self, number: int, lasting: bool, what: object) -> Iterator[None]:
        """Fails the allocation with this number, from 1, and if `lasting` all that follow it."""
        self.control.count, self.control.first = 0, number
        self.control.last = 1 << 62 if lasting else number
        try:
            yield
        except BaseException as error:
            error.add_note(f"allocation {number} of {what}, {lasting=}; the log:\n{self.log()}")
            raise
        finally:
            self.relent()

    def relent(self) -> None:
        self.control.last = 0

    def has_failed(self) -> bool:
        """Whether it is failing allocations, and has come to the first."""
        return bool(self.control.last and self.control.count >= self.control.first)

    def left_at_exit(self) -> dict[str, int]:
        """Stops the daemon, and says what it had not freed."""
        self.stop()
        return {"blocks": self.control.blocks, "pages": self.control.pages}
