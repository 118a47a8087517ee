"""A loopback link that counts bytes, and can delay, stall or cut them."""

import queue
import socket
import threading
import time
from contextlib import suppress


class Proxy:
    def __init__(self, target, round_trip=0.0):
        self._target, self._delay = target, round_trip / 2
        self._server = socket.create_server(("127.0.0.1", 0))
        self.port = self._server.getsockname()[1]
        self.bytes = self.connections = 0
        self.cut_at = None  # a count of bytes
        self.cut_every = None  # bytes until the next cut
        self.pause = 0.0  # seconds after each piece, to make a slow link
        self.rate = None  # bytes a second, each way
        self.flowing = threading.Event()
        self.flowing.set()
        self._open = []
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                near = self._server.accept()[0]
                self.connections += 1
                try:
                    far = socket.create_connection(("127.0.0.1", self._target))
                except ConnectionRefusedError:
                    near.close()
                    continue
                self._open += [near, far]
                for source, sink in ((near, far), (far, near)):
                    source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    pieces = queue.SimpleQueue()
                    threading.Thread(target=self._read, args=[source, pieces], daemon=True).start()
                    threading.Thread(target=self._write, args=[sink, pieces], daemon=True).start()

    def _read(self, source, pieces):
        sent = 0.0  # when the link has passed all that came so far
        with suppress(OSError):
            while data := source.recv(1 << 15 if self.pause or self.rate else 1 << 20):
                sent = max(sent, time.monotonic()) + (len(data) / self.rate if self.rate else 0)
                pieces.put((sent + self._delay, data))
        pieces.put((0, b""))

    def _write(self, sink, pieces):
        with suppress(OSError):
            while (piece := pieces.get())[1]:
                self.flowing.wait()
                if (wait := max(self.pause, piece[0] - time.monotonic())) > 0:
                    time.sleep(wait)
                self.bytes += len(piece[1])
                if self.cut_at is not None and self.bytes >= self.cut_at:
                    self.cut()
                sink.sendall(piece[1])
            sink.shutdown(socket.SHUT_WR)

    def cut(self):
        self.cut_at, ends, self._open = self.cut_every and self.bytes + self.cut_every, self._open, []
        for end in ends:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def close(self):
        with suppress(OSError):
            self._server.shutdown(socket.SHUT_RDWR)
        self._server.close()
        self.cut()
        self.flowing.set()
