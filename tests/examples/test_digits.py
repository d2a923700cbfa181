import re

import pytest

SHORT = "--epochs", 2


def checksum(output):
    return re.search(r"^checksum ([0-9a-f]{16})$", output, re.MULTILINE)[1]


def test_accuracy(launch):
    assert launch("digits", ranks=1).numbers("held-out accuracy")[0] >= 95


@pytest.mark.mpi
def test_one_checksum_on_any_ranks_and_after_a_kill(launch):
    expected = checksum(launch("digits", *SHORT, ranks=1))
    for ranks in 2, 3, 8:
        output = launch("digits", *SHORT, ranks=ranks)
        assert f"ranks: {ranks}, from epoch 0, batch 0" in output
        assert checksum(output) == expected

    assert "checksum" not in launch("digits", *SHORT, "--kill-at", 24, ranks=2, fails=True)
    resumed = launch("digits", *SHORT, "--resume", ranks=3)
    assert "ranks: 3, from epoch 1, batch 5" in resumed
    assert checksum(resumed) == expected

    # The checksum does follow the weights.
    assert checksum(launch("digits", "--epochs", 3, "--resume", ranks=1)) != expected
