"""`should_stop`: every rank learns at the same step that the job is being pre-empted."""

from distkit.core.mesh import Mesh, get_mesh
from distkit.core.profiling.recorder import timed
from distkit.core.transports.process import preemption
from distkit.engine.toolkit.calls import note

_STOP = 0x5709  # the signature of its round


@timed
def should_stop(*, mesh: Mesh | None = None) -> bool:
    """Whether the job has been asked to stop, by SIGTERM or SIGUSR1 to the launcher or any rank.

    Collective: every rank gets the same answer, and once it is True it stays so. From the first
    call on, those two signals no longer end the process, and earlier handlers for them do not run.

    If start-up is slow, make a first call before it. A call takes one small message between ranks.
    A job that it stops ends with the script's own status, and is not restarted. It also works under
    plain `python` or `mpiexec`, but there nothing keeps a grace time.

    The workers of `dk.torch.batches` outlive both signals, so the step can finish. Other processes
    that the script starts need their own handler for a signal that is sent to them.
    """
    requested = preemption.is_requested()
    mesh = mesh or get_mesh()
    note(mesh, "should_stop")
    # The agreement check finds the largest of a number anyway, so this takes no other message.
    if mesh.transport.check(_STOP, always=True, size=int(requested)):
        preemption.grant()
        return True
    return False
