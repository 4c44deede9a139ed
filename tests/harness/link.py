"""A network link between two ports on loopback, which can be slow or down."""

import socket
import threading
import time
from contextlib import suppress
from typing import Self


class Link:
    """Relays connections to `target`. While `up` is clear, no byte crosses and no end is told."""

    def __init__(self, target: int, delay_seconds: float = 0) -> None:
        self._target, self._delay_seconds = target, delay_seconds
        self.up = threading.Event()
        self.up.set()
        self._open = set[socket.socket]()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self) -> None:
        """Close every connection, as a restarted router would."""
        for connection in list(self._open):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                threading.Thread(target=self._relay, args=(near,), daemon=True).start()

    def _relay(self, near: socket.socket) -> None:
        self.up.wait()
        with near, suppress(OSError), socket.create_connection(("127.0.0.1", self._target)) as far:
            back = threading.Thread(target=self._copy, args=(far, near), daemon=True)
            back.start()
            self._open.add(near)
            self._copy(near, far)
            back.join()
            self._open.remove(near)

    def _copy(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 20):
                time.sleep(self._delay_seconds)
                self.up.wait()
                sink.sendall(data)
        self.up.wait()
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.up.set()
        with self._listener, suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
