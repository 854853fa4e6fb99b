"""A relay on loopback in front of the test's own server: it counts bytes, and can delay, drop or stall requests."""

import socket
import threading
import time
from contextlib import suppress


class Proxy:
    def __init__(self, options, delay=0.0):
        self.delay = delay
        self.received = 0  # bytes of answers
        self.drops = 0  # requests that are still to be dropped
        self.stalls = False
        self._port = int(options["endpoint_url"].rpartition(":")[2])
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.options = {**options, "endpoint_url": f"http://127.0.0.1:{self._listener.getsockname()[1]}"}
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.create_connection(("127.0.0.1", self._port))
                for ends in ((client, server, True), (server, client, False)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._relay, args=ends, daemon=True).start()

    def _relay(self, source, target, is_request):
        with suppress(OSError):
            while data := source.recv(2**20):
                if is_request and self.drops:
                    self.drops -= 1
                    break
                if is_request and self.delay:
                    time.sleep(self.delay)
                if not is_request:
                    self.received += len(data)
                if not self.stalls:
                    target.sendall(data)
        for end in (source, target):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        source.close()
