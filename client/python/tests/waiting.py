"""Waits for what another thread or process will do."""

import time

PATIENCE = 20


def eventually(condition):
    end = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.005)
