"""The body of the stand-in's executable, which hands its command line to the daemon of tests/lab/multipass.py.

It imports built-in modules only, so that it starts in a few milliseconds.
"""

import _socket
import marshal
import os
import sys


def main(socket_path):
    arguments = sys.argv[1:]
    stdin = sys.stdin.buffer.read() if "-" in arguments else b""
    connection = _socket.socket(_socket.AF_UNIX)
    reply = b""
    try:
        connection.connect(socket_path)
        connection.sendall(marshal.dumps((os.getpid(), arguments, stdin)))
        connection.shutdown(_socket.SHUT_WR)
        while chunk := connection.recv(65536):
            reply += chunk
    except OSError:
        reply = b""
    down = (2, "", f"{arguments[0]} failed: cannot connect to the multipass socket\n")
    status, stdout, stderr = marshal.loads(reply) if reply else down
    sys.stdout.buffer.write(stdout.encode())
    sys.stderr.buffer.write(stderr.encode())
    sys.exit(status)
