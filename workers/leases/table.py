"""The leases that a worker holds, in memory that it shares with its companion.

Writing here takes no system call, so it costs a call next to nothing and never gives up the GIL.
Times are `time.monotonic()`, which is the same in every process of a machine.
"""

import mmap
import os
import struct
import tempfile
from enum import IntEnum
from typing import Literal, NamedTuple, Self, get_args

Gauge = Literal["worker_seen", "renewed_at", "listed", "capacity", "stuck"]
"""The numbers at the top of the table:

- `worker_seen`: when the worker's control loop last had a turn;
- `renewed_at`: when the companion last completed a renewal. It writes nothing else;
- `listed`: 1 while the worker should be in the catalog;
- `capacity`: how many of its slots are in working order;
- `stuck`: how many of its slots are held by code that would not stop.
"""

_GAUGE = struct.Struct("d")
_GAUGE_OFFSETS = {name: i * _GAUGE.size for i, name in enumerate(get_args(Gauge))}
_HEADER_BYTES = len(_GAUGE_OFFSETS) * _GAUGE.size
_MAX_ID_BYTES = 199
_ROW = struct.Struct(f"=Bd47p{_MAX_ID_BYTES + 1}p")


class Stage(IntEnum):
    FREE = 0
    CLAIMING = 1
    """The worker has taken the call up, and has not read the reply to any claim yet."""
    GRANTED = 2
    RETURNED = 3
    """The tool has returned or been cut off, and only the report remains."""


class Row(NamedTuple):
    stage: Stage
    times_out_at: float
    token: str
    call_id: str


class LeaseTable:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._memory = mmap.mmap(descriptor, 0)
        self._free = list(reversed(range(_HEADER_BYTES, len(self._memory), _ROW.size)))

    @classmethod
    def create(cls, rows: int) -> Self:
        if hasattr(os, "memfd_create"):  # It needs no folder, which a container may not have.
            descriptor = os.memfd_create("toolrelay-leases")
        else:
            with tempfile.TemporaryFile() as file:
                descriptor = os.dup(file.fileno())
        os.ftruncate(descriptor, _HEADER_BYTES + rows * _ROW.size)
        return cls(descriptor)

    def __getitem__(self, gauge: Gauge) -> float:
        return float(_GAUGE.unpack_from(self._memory, _GAUGE_OFFSETS[gauge])[0])

    def __setitem__(self, gauge: Gauge, value: float) -> None:
        # Not `pack_into`, which clears the bytes first: a reader could see that zero.
        offset = _GAUGE_OFFSETS[gauge]
        self._memory[offset : offset + _GAUGE.size] = _GAUGE.pack(value)

    def add(self, call_id: str, token: str) -> int:
        """Fill a free row, and give its place."""
        if len(encoded := call_id.encode()) > _MAX_ID_BYTES:
            raise ValueError(f"A call's id must fit in {_MAX_ID_BYTES} bytes.")
        if not self._free:
            self._grow()
        place = self._free.pop()
        _ROW.pack_into(self._memory, place, Stage.FREE, 0, token.encode(), encoded)
        self._memory[place] = Stage.CLAIMING
        return place

    def set_timeout(self, place: int, times_out_at: float) -> None:
        self._memory[place + 1 : place + 1 + _GAUGE.size] = _GAUGE.pack(times_out_at)

    def mark(self, place: int, stage: Stage) -> None:
        self._memory[place] = stage

    def remove(self, place: int) -> None:
        self._memory[place] = Stage.FREE
        self._free.append(place)

    def rows(self) -> list[Row]:
        if os.fstat(self.descriptor).st_size > len(self._memory):
            self._memory = mmap.mmap(self.descriptor, 0)
        found = []
        for place in range(_HEADER_BYTES, len(self._memory), _ROW.size):
            while self._memory[place] != Stage.FREE:
                # The worker takes no lock, so a row counts only if it reads the same twice.
                row = _ROW.unpack_from(self._memory, place)
                if row[0] != Stage.FREE and row == _ROW.unpack_from(self._memory, place):
                    found.append(Row(Stage(row[0]), row[1], row[2].decode(), row[3].decode()))
                    break
        return found

    def _grow(self) -> None:
        """Batches and waiting results have more leases than slots. `rows` finds the new ones."""
        end = len(self._memory)
        os.ftruncate(self.descriptor, 2 * end - _HEADER_BYTES)
        self._memory = mmap.mmap(self.descriptor, 0)
        self._free = list(reversed(range(end, len(self._memory), _ROW.size)))
