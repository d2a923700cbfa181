"""The errors that stand in for a hang."""


class MismatchError(RuntimeError):
    """Ranks made different calls, or passed different arguments to one."""


class RankError(RuntimeError):
    """Another rank failed or left, so this call cannot complete."""


class RankTimeoutError(RuntimeError):
    """Other ranks did not reach this call within the mesh's timeout."""
