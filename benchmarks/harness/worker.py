"""One process of a contender. Between the driver's requests it sleeps on a socket."""

import gc
import importlib
import sys
import time
from multiprocessing.connection import Client

import numpy as np
from contenders import CONTENDERS

from harness.cases import Refusal
from harness.inputs import Inputs
from harness.memory import with_peak
from harness.timing import Alone, calls_to_fill, seconds_per_call
from harness.workloads import WORKLOADS

# A contender whose first call takes this many seconds is not called again.
SLOW = 10


def _blocks(case, result):
    return [block for pieces in case.read(result) for block in pieces.blocks]


def without_views(case, comm):
    """`case`, made to copy whichever blocks of its result are views of something that exists."""
    first, second = case.run(), case.run()
    views = list(map(np.may_share_memory, _blocks(case, first), _blocks(case, second)))
    if not any(comm.allgather(any(views))):
        return case

    def run():
        result = case.run()
        return [block.copy() for block, is_view in zip(_blocks(case, result), views) if is_view]

    note = "returns a view, so the time includes copying it"
    return case._replace(run=run, note="; ".join(filter(None, [case.note, note])))


class Worker:
    def __init__(self, module, inputs):
        self.module, self.inputs, self.comm = module, inputs, inputs.comm
        self.case = None
        self.only_call = None  # its seconds and its peak bytes, for a slow contender

    def prepare(self, name, seconds):
        """Set a workload up and check its first result. Returns (whether it runs, a note)."""
        self.case = self.only_call = None
        gc.collect()
        if not hasattr(self.module, name):
            return False, ""
        try:
            entry = getattr(self.module, name)(self.inputs)
        except Refusal as refusal:
            return False, str(refusal)
        idioms = entry if isinstance(entry, list) else [entry]
        idioms = [self._checked(case, name) if case.read else case for case in idioms]
        case = min(idioms, key=self._best_of_three) if len(idioms) > 1 else idioms[0]
        if self.only_call:
            return True, "; ".join(filter(None, [case.note, "is slow, so it ran once"]))
        self.case, self.calls = case, calls_to_fill(seconds, case.run, self.comm)
        return True, case.note

    def _best_of_three(self, case):
        return min(seconds_per_call(case.run, 1, self.comm) for _ in range(3))

    def _checked(self, case, name):
        workload, start = WORKLOADS[name], time.perf_counter()
        result, peak = with_peak(case.run) if workload.input_bytes else (case.run(), None)
        seconds = max(self.comm.allgather(time.perf_counter() - start))
        workload.check(case.read(result), self.inputs)
        if workload.input_bytes and seconds > SLOW:
            self.only_call = seconds, peak
            return case
        if name == "all_reduce":
            # Summing in place again and again would overflow. Zeros take the same time.
            for block in _blocks(case, result):
                if block.flags.writeable:
                    block.fill(0)
        return case if workload.in_place else without_views(case, self.comm)

    def time(self):
        if self.only_call:
            return self.only_call[0]
        return seconds_per_call(self.case.run, self.calls, self.comm)

    def peak(self, name):
        """The fullest process's memory during a call, in its shares of the input, which is one."""
        added = self.only_call[1] if self.only_call else with_peak(self.case.run)[1]
        share = WORKLOADS[name].input_bytes(self.inputs) / self.comm.size
        return 1 + max(self.comm.allgather(added)) / share


def main(name, address, shrink):
    contender = CONTENDERS[name]
    comm = importlib.import_module("mpi4py.MPI").COMM_WORLD if contender.processes > 1 else Alone()
    module = importlib.import_module(f"contenders.{contender.module}")
    worker = Worker(module, Inputs(int(shrink), comm))
    # Freeing this makes glibc keep freed memory for reuse. distkit does so, so all get to.
    np.empty(31 << 20, np.uint8)
    # Otherwise a collection during a turn would walk all of a large library's objects.
    gc.freeze()
    with Client(address) as driver:
        while True:
            try:
                request, *args = driver.recv()
            except EOFError:
                return
            driver.send(getattr(worker, request)(*args))


if __name__ == "__main__":
    main(*sys.argv[1:])
