"""Messages between opdiff and its worker: length-prefixed pickles of built-in types only."""

from __future__ import annotations

import pickle
import socket
import struct
from typing import Any

_HEADER = struct.Struct("!Q")
_PROTOCOL = 4

# What opdiff asks of the supervisor. The first two come with a socket for the new child.
SPAWN, SPAWN_DIRTY, REAP = b"s", b"d", b"r"


def send(channel: socket.socket, message: object) -> None:
    body = pickle.dumps(message, _PROTOCOL)
    channel.sendall(_HEADER.pack(len(body)) + body)


def receive(channel: socket.socket) -> Any:
    """Raises EOFError if the other end has gone."""
    (size,) = _HEADER.unpack(_read(channel, _HEADER.size))
    return pickle.loads(_read(channel, size))


def _read(channel: socket.socket, size: int) -> bytearray:
    data = bytearray(size)
    rest = memoryview(data)
    while rest:
        received = channel.recv_into(rest)
        if not received:
            raise EOFError
        rest = rest[received:]
    return data
