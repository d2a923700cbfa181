import pytest


@pytest.mark.mpi
def test_three_ranks_match_one_process(launch):
    output = launch("torch_training", "--epochs", 6)
    first, last = output.numbers("loss")
    assert last < first
    assert output.numbers("largest difference from one-process weights")[0] < 1e-10
