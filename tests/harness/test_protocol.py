"""A program that knows only docs/protocol.md can talk to the worker."""

import json
import socket
import struct
import subprocess
import sys
from importlib import resources

import pytest
from helpers import floats, node_case


class Client:
    """Shares no code with opdiff."""

    def __init__(self, connection):
        self._stream = connection.makefile("rwb")

    def send(self, message, raw=b""):
        text = json.dumps(message, indent=1).encode()
        self._stream.write(struct.pack(">QQ", len(text), len(raw)) + text + raw)
        self._stream.flush()

    def receive(self):
        text, raw = map(self._stream.read, struct.unpack(">QQ", self._stream.read(16)))
        return json.loads(text), raw

    def run(self, node, raw_input, **value):
        model = node_case(node, 13, floats([0, 0])).model.SerializeToString()
        request = {
            "ask": "run",
            "model": {"$bytes": [len(raw_input), len(model)]},
            "optimizations": [["off", []], ["all", []]],
            "threads": 1,
            "names": ["a"],
            "runs": [[{**value, "data": {"$bytes": [0, len(raw_input)]}}]],
        }
        self.send([request], raw_input + model)


@pytest.fixture
def client():
    script = resources.files("opdiff.backends.worker") / "start.py"
    ours, theirs = socket.socketpair()
    command = [sys.executable, str(script), "child", str(theirs.fileno())]
    with subprocess.Popen(command, pass_fds=[theirs.fileno()]), ours:
        theirs.close()
        client = Client(ours)
        unset = dict.fromkeys(["provider", "library", "transform"])
        client.send({"protocol": 1, "backend": "onnxruntime", "options": {}, **unset})
        client.greeting, _ = client.receive()
        yield client
        ours.shutdown(socket.SHUT_RDWR)


def test_a_case_is_answered_once_for_each_level(client):
    assert (client.greeting["protocol"], client.greeting["levels"][-1]) == (1, "all")
    client.run("y = Neg(a)", struct.pack("=2f", 1.5, -2), type="float32", shape=[2])
    answer, raw = client.receive()
    output = {"type": "float32", "shape": [2], "data": {"$bytes": [0, 8]}}
    assert answer == {"status": "ran", "outputs": [[output]]}
    assert struct.unpack("=2f", raw) == (-1.5, 2)
    assert client.receive() == ({"status": "same"}, b"")


def test_an_error_is_answered_once_and_the_worker_goes_on(client):
    client.run("y = Neg(a)", bytes(2), type="int8", shape=[2])
    client.run("y = Abs(a)", bytes(8), type="float32", shape=[2])
    assert [client.receive()[0]["status"] for _ in range(3)] == ["error", "ran", "same"]
