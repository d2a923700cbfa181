"""The same programs on one process with two CPU devices."""

from harness.cases import Case, Pieces

import distkit as dk
from contenders.distkit_ranks import *  # noqa: F403

dk.init(["cpu"] * 2)


def all_reduce(inputs):
    replicas = [inputs.addend(0), inputs.addend(1)]
    return Case(lambda: dk.all_reduce([replicas]), lambda _: [Pieces(replicas, None)])
