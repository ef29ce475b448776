"""Messages between opdiff and its worker: length-prefixed pickles of built-in types only."""

from __future__ import annotations

import pickle
import socket
import struct
from typing import Any

_HEADER = struct.Struct("!Q")
_PROTOCOL = 4
_CHUNK = 100_000

# What opdiff asks of the supervisor. The first two come with a socket for the new child, and the
# last with a socket and a log for the new supervisor.
SPAWN, SPAWN_DIRTY, REAP, CLONE = b"s", b"d", b"r", b"c"


def send(channel: socket.socket, message: object) -> int:
    body = pickle.dumps(message, _PROTOCOL)
    channel.sendall(_HEADER.pack(len(body)) + body)
    return len(body)


def receive(channel: socket.socket) -> Any:
    """Raises EOFError if the other end has gone."""
    (size,) = _HEADER.unpack(_read(channel, _HEADER.size))
    return pickle.loads(_read(channel, size))


class Inbox:
    """Receives a stream of messages, in as few system calls as it can."""

    def __init__(self, channel: socket.socket) -> None:
        self._channel, self._buffer = channel, bytearray()

    @property
    def is_empty(self) -> bool:
        return not self._buffer

    def receive(self) -> Any:
        (size,) = _HEADER.unpack(self._take(_HEADER.size))
        return pickle.loads(self._take(size))

    def _take(self, size: int) -> bytearray:
        while len(self._buffer) < size:
            if not (received := self._channel.recv(_CHUNK)):
                raise EOFError
            self._buffer += received
        taken = self._buffer[:size]
        del self._buffer[:size]
        return taken


def _read(channel: socket.socket, size: int) -> bytearray:
    data = bytearray(size)
    rest = memoryview(data)
    while rest:
        received = channel.recv_into(rest)
        if not received:
            raise EOFError
        rest = rest[received:]
    return data
