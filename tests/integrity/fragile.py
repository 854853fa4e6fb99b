"""A dataset whose rows crash, hang or interrupt. Children import its module, so that imports nothing heavy."""

import faulthandler
import os
import signal
import time

import numpy as np


def fragile(rows=100, crashes=(), hangs=(), interrupts=()):
    """Made in a function, as a class from a notebook has to travel by value."""
    kernel = os.getpid()

    class Fragile:
        def __len__(self):
            return rows

        def __getitem__(self, index):
            assert os.getpid() != kernel
            if index in crashes:
                faulthandler.disable()
                os.kill(os.getpid(), signal.SIGSEGV)
            if index in interrupts:
                os.kill(kernel, signal.SIGINT)
            if index in hangs:
                time.sleep(600)
            return {"x": 1 / (index - 20), "y": np.float32("nan" if index in (40, 42) else 1)}

    return Fragile()
