"""Frames between opdiff and a worker: two lengths, JSON, and the raw bytes that it points into."""

import json
import socket
import struct
from typing import Any

PROTOCOL = 1
_HEADER = struct.Struct("!QQ")
_CHUNK, _MOST_BYTES, _SHOWN = 1 << 17, 1 << 34, 120

# What opdiff asks of the supervisor. The first two come with a socket for the new child, and the
# last with a socket and a log for the new supervisor.
SPAWN, SPAWN_DIRTY, REAP, CLONE = b"s", b"d", b"r", b"c"


class Garbled(Exception):
    """What came is no frame. Its argument is how that began."""


class Channel:
    """Sends and receives messages: anything that JSON holds, and bytes."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket, self._buffer = connection, bytearray()
        self._raw = bytearray()  # of the frame in hand
        self._encoder = json.JSONEncoder(default=self._put, separators=(",", ":"))
        self._encoder.check_circular = False
        self._decoder = json.JSONDecoder(object_hook=self._get)

    @property
    def has_unread(self) -> bool:
        return bool(self._buffer)

    def send(self, message: object) -> int:
        """Returns the size of its frame."""
        self._raw = bytearray()
        text = self._encoder.encode(message).encode()
        self.socket.sendall(frame := _HEADER.pack(len(text), len(self._raw)) + text + self._raw)
        return len(frame)

    def receive(self) -> Any:
        """Raises EOFError if the other end has gone."""
        self._fill(1)
        if self._buffer[0]:  # a length begins with zeros, and text never does
            raise Garbled(bytes(self._buffer[:_SHOWN]))
        self._fill(_HEADER.size)
        text_size, raw_size = _HEADER.unpack_from(self._buffer)
        if text_size + raw_size > _MOST_BYTES:
            raise Garbled(bytes(self._buffer[:_SHOWN]))
        self._fill(end := (middle := _HEADER.size + text_size) + raw_size)
        text, self._raw = self._buffer[_HEADER.size : middle], self._buffer[middle:end]
        del self._buffer[:end]
        try:
            return self._decoder.decode(text.decode())
        except (ValueError, TypeError, RecursionError):
            raise Garbled(bytes(text[:_SHOWN])) from None

    def _put(self, data: bytes) -> dict[str, tuple[int, int]]:
        self._raw += data
        return {"$bytes": (len(self._raw) - len(data), len(data))}

    def _get(self, fields: dict[str, Any]) -> Any:
        if "$bytes" not in fields:
            return fields
        start, length = fields["$bytes"]
        if not 0 <= start <= start + length <= len(self._raw):
            raise ValueError("outside the frame")
        return bytes(memoryview(self._raw)[start : start + length])

    def _fill(self, size: int) -> None:
        while len(self._buffer) < size:
            if not (received := self.socket.recv(_CHUNK)):
                raise EOFError
            self._buffer += received
