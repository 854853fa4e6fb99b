"""Passes the signals that `dsexplore run` gets on to its command, each once.

A terminal and a scheduler send theirs to the command too, and a second would cut its checkpoint short. So a small
process stands by as a witness: a signal that has also ended the witness has reached the command by itself.
"""

import os
import signal
import subprocess
import sys
import time
from collections import deque
from contextlib import suppress
from typing import Any

NAMES = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGXCPU")
WITNESS = """
import os, signal, sys
for number in sys.argv[1:]:
    signal.signal(int(number), lambda number, _: os._exit(number))
while os.write(1, b"r") and os.read(0, 1):
    pass
"""
WITNESS_SECONDS = 0.2  # in which a scheduler has gone through all processes of a job


class Forwarding:
    """Use it in a `with`, in the main thread, and call `pass_on` now and then."""

    def __enter__(self) -> "Forwarding":
        numbers = [getattr(signal, name) for name in NAMES if hasattr(signal, name)]
        # One that is ignored, as under nohup, stays so for the command too.
        self._numbers = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
        self._received = deque[int]()
        self._witness = self._new_witness()
        self._handlers = {number: signal.signal(number, self._receive) for number in self._numbers}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        self._witness.kill()
        self._witness.communicate()

    def _receive(self, number: int, _frame: Any) -> None:
        self._received.append(number)

    def _new_witness(self) -> "subprocess.Popen[bytes]":
        words = [sys.executable, "-I", "-S", "-c", WITNESS, *(str(int(number)) for number in self._numbers)]
        witness = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        assert witness.stdout
        witness.stdout.read(1)
        return witness

    def pass_on(self, process: "subprocess.Popen[bytes]") -> None:
        if not self._received:
            return
        time.sleep(WITNESS_SECONDS)
        numbers = [self._received.popleft() for _ in range(len(self._received))]
        witnessed = self._witnessed()
        for number in numbers:
            if number != witnessed:
                process.send_signal(number)

    def _witnessed(self) -> int | None:
        """The signal that has ended the witness, if it no longer answers."""
        witness = self._witness
        assert witness.stdin and witness.stdout
        with suppress(OSError):
            os.write(witness.stdin.fileno(), b"?")
        if witness.stdout.read(1):
            return None
        witness.communicate()
        self._witness = self._new_witness()
        return witness.returncode
