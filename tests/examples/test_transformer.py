import re

import pytest


@pytest.mark.mpi
def test_sharded_state_gives_the_same_weights_in_less_memory(launch):
    output = launch("transformer", "--steps", 3, ranks=2)
    replicated, sharded = re.findall(r"checksum (\w+)", output)
    assert replicated == sharded
    assert max(output.numbers("sharded peak")) < 0.8 * min(output.numbers("replicated peak"))


@pytest.mark.ci_only
def test_it_learns(launch):
    first, last = launch("transformer", "--layers", 2, ranks=1).numbers("sharded loss")
    assert last < first / 10
