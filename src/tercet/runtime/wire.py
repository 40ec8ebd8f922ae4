"""How a command and its worker processes talk: messages over a socket, and large values through a mapped file.

Both use pickle's out-of-band buffers, so a NumPy array is never copied into a pickle.
"""

import mmap
import os
import pickle
import socket
import tempfile
import threading
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tercet.runtime.storage import explaining_full_disk

_ALIGNMENT = 64  # bytes


def _parts(value: object) -> list[memoryview]:
    """The pickle, and then the arrays that it refers to."""
    buffers: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    return [memoryview(pickled), *(buffer.raw() for buffer in buffers)]


def send(channel: socket.socket, message: object) -> None:
    parts = _parts(message)
    channel.sendall(np.array([len(parts), *map(len, parts)], np.int64).data)
    for part in parts:
        channel.sendall(part)
        if padding := -len(part) % _ALIGNMENT:
            channel.sendall(bytes(padding))


def _read(channel: socket.socket, size: int) -> NDArray[np.uint8]:
    """In one call, as a rule, which leaves the interpreter to the thread that trains."""
    data = np.empty(size, np.uint8)
    rest = data.data
    while rest:
        count = channel.recv_into(rest, 0, socket.MSG_WAITALL)
        if count == 0:
            raise EOFError
        rest = rest[count:]
    return data


def receive(channel: socket.socket) -> Any:
    """Raises EOFError or OSError when the other side has gone."""
    [count] = _read(channel, 8).view(np.int64)
    sizes = _read(channel, 8 * count).view(np.int64)
    padded = sizes + -sizes % _ALIGNMENT
    block, starts = _read(channel, int(padded.sum())).data, padded.cumsum() - padded
    pickled, *arrays = [block[start : start + size] for start, size in zip(starts, sizes, strict=True)]
    return pickle.loads(pickled, buffers=arrays)


class Region(NamedTuple):
    """Where a value lies in the shared file."""

    start: int
    bounds: list[tuple[int, int]]  # of each of its parts, from `start`

    def mapped(self, descriptor: int, access: int = mmap.ACCESS_READ) -> mmap.mmap:
        return mmap.mmap(descriptor, self.bounds[-1][1], access=access, offset=self.start)

    def load(self, descriptor: int) -> Any:
        """Its arrays are views of the file, so all workers share one copy."""
        memory = memoryview(self.mapped(descriptor))
        pickled, *arrays = [memory[low:high] for low, high in self.bounds]
        return pickle.loads(pickled, buffers=arrays)


class SharedFile:
    """A file that workers inherit. It has no name, so even a killed command leaves nothing behind."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115 (its pool closes it)
        self._appending = threading.Lock()

    def store(self, value: object) -> Region:
        return self._append(_parts(value))

    def reserve(self, size: int) -> Region:
        return self._append([memoryview(bytes(size))])

    def _append(self, parts: list[memoryview]) -> Region:
        bounds = []
        with self._appending, explaining_full_disk(tempfile.gettempdir()):
            self.file.seek(0, os.SEEK_END)
            start = self._pad(mmap.ALLOCATIONGRANULARITY)
            for part in parts:
                low = self._pad(_ALIGNMENT) - start
                self.file.write(part)
                bounds.append((low, low + len(part)))
            self.file.flush()
        return Region(start, bounds)

    def _pad(self, multiple: int) -> int:
        self.file.write(bytes(-self.file.tell() % multiple))
        return self.file.tell()
