import pytest

SHORT = "--steps", 4, "--save-every", 2


def checksum(output):
    (line,) = (line for line in output.splitlines() if line.startswith("checksum "))
    return line


@pytest.mark.models
@pytest.mark.timeout(600)
def test_one_checksum_on_any_ranks_and_after_a_kill(launch):
    expected = checksum(launch("resnet", *SHORT, ranks=1))
    # Half of the steps run on 2 ranks and half on 3, so either would change the checksum.
    assert "checksum" not in launch("resnet", *SHORT, "--kill-at", 3, ranks=2, fails=True)
    resumed = launch("resnet", *SHORT, "--resume", ranks=3)
    assert "ranks: 3, from step 2" in resumed
    assert checksum(resumed) == expected
