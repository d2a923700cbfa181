"""An in-place write holds signals back, and leaves the program's own settings for them alone."""

import asyncio
import ctypes
import faulthandler
import os
import signal
import sys
import threading

import numpy as np
import pytest

import distkit as dk

NUMBER = signal.SIGUSR1


@pytest.fixture(autouse=True)
def received():
    dk.init()
    numbers = []
    before = signal.signal(NUMBER, lambda number, frame: numbers.append(number))
    yield numbers
    signal.signal(NUMBER, before)


def write():
    x = dk.zeros(4, split=0)
    x += 1


def test_faulthandler_still_dumps_after_a_write(tmp_path, received):
    with open(tmp_path / "dump", "w") as file:
        faulthandler.register(NUMBER, file, chain=True)
        try:
            write()
            signal.raise_signal(NUMBER)
        finally:
            faulthandler.unregister(NUMBER)
    assert "test_faulthandler_still_dumps" in (tmp_path / "dump").read_text()
    assert received == [NUMBER]


def test_system_calls_still_restart_after_a_write():
    signal.siginterrupt(NUMBER, False)
    write()
    reader, writer = os.pipe()
    timers = [
        threading.Timer(0.05, signal.pthread_kill, (threading.get_ident(), NUMBER)),
        threading.Timer(0.15, os.write, (writer, b"x")),
    ]
    for timer in timers:
        timer.start()
    # Python's own `read` would hide an interruption by trying again.
    count = ctypes.CDLL(None).read(reader, ctypes.create_string_buffer(1), ctypes.c_size_t(1))
    for timer in timers:
        timer.join()
    os.close(reader)
    os.close(writer)
    assert count == 1


def test_asyncio_gets_a_signal_that_comes_during_a_write_once():
    async def main():
        seen, x = [], dk.ones(4)
        asyncio.get_running_loop().add_signal_handler(NUMBER, seen.append, NUMBER)
        with np.errstate(divide="call", call=lambda *_: signal.raise_signal(NUMBER)):
            x /= 0
        await asyncio.sleep(0.01)
        return seen

    assert asyncio.run(main()) == [NUMBER]


def test_a_handler_never_sees_the_zeros_by_which_clipping_counts_tied_arrays_once():
    tied, seen = np.ones(4), set()
    signal.signal(NUMBER, lambda *_: seen.add(tied.sum()))
    sys.setprofile(lambda frame, event, _: event == "call" and signal.raise_signal(NUMBER))
    try:
        dk.clip_global_norm([tied, tied], 10.0)
    finally:
        sys.setprofile(None)
    assert seen == {4}
