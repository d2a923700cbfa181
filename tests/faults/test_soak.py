"""100,000 mixed calls with backward: memory stays flat, and MPI objects do not pile up."""

import pytest

from faults.jobs import Job

pytestmark = [pytest.mark.mpi, pytest.mark.slow]

# MPI's Fortran handles are slots in its tables, so the next free ones rise if objects leak.
# Open MPI gives a request such a slot only when asked, so only MPICH shows leaked requests.
SOAK = Job("""
    import gc
    from mpi4py import MPI

    def next_handles():
        comms = [MPI.COMM_SELF.Dup() for _ in range(8)]
        requests = [comms[0].Irecv(bytearray(1)) for _ in range(64)]
        handles = [max(it.py2f() & 0xFFFFF for it in kind) for kind in (comms, requests)]
        for request in requests:
            request.Cancel()
            request.Wait()
        for comm in comms:
            comm.Free()
        return handles

    def state():
        gc.collect()
        resident = int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        return [resident, len(gc.get_objects()), *next_handles()]

    def twenty_calls(step):
        if step % 50 == 0:
            dk.init()
        rows = 40 + step % 37
        x = dk.normal(shape=(rows, 6), split=0).requires_grad_()
        w = dk.tensor(np.linspace(0, 1, 6), requires_grad=True)
        y = dk.concat([x[3:], x[::-2]])
        windows = dk.unfold(dk.roll(y, step % 11, 0), 0, 4, 2)
        loss = (dk.tanh(windows @ w) ** 2).mean() + dk.gather(x[[1, 30, 1]]).sum()
        loss.backward()
        dk.all_reduce([np.ones(3)])
        dk.split_data(x.grad, batch_axis=1).numpy(root=step % 3)
        try:
            x.reshape(7, 7, 7, 7)
        except ValueError:
            pass
        if step % 100 == 0:
            try:
                (x + rank).sum()
            except dk.MismatchError:
                pass

    states = []
    for step in range(5000):
        twenty_calls(step)
        if step % 1000 == 999:
            states.append(state())
    tell("states", states)
""")


@pytest.mark.timeout(1900)
def test_soak(tmp_path):
    job = SOAK.run(tmp_path, timeout=1800)
    job.assert_clean()
    print("bytes, Python objects, communicator and request handles:", job.told("states"))
    assert len(job.told("states")) == 3
    for _, warm, *_, last in job.told("states").values():
        memory, objects, communicators, requests = (b - a for a, b in zip(warm, last))
        # The caches of plans are bounded, but what they hold varies.
        assert memory < 4 << 20
        assert objects < 0.02 * warm[1]
        assert communicators <= 0
        assert requests < 64
