import copy
import hashlib

import numpy as np
import pytest

import distkit as dk

torch = pytest.importorskip("torch")

SHORT = "--steps", 13, "--save-every", 4


def test_a_step_is_that_of_one_process(example):
    names = example("contrastive")
    plain = names["encoder"]().double()
    plain[-2].eval()  # its dropout
    model, images = dk.torch.DataParallel(copy.deepcopy(plain)), names["digits"]()[0].double()
    for own in model, plain:
        names["info_nce"](own(images[:9]), own(images[9:18])).backward()
    torch.testing.assert_close(
        *((m.state_dict(), [p.grad for p in m.parameters()]) for m in (model, plain))
    )


@pytest.mark.mpi
@pytest.mark.ci_only
@pytest.mark.timeout(600)
def test_one_checksum_on_any_ranks_and_after_a_kill(launch, tmp_path):
    def checksum(*flags, ranks):
        output = launch("contrastive", *SHORT, *flags, ranks=ranks)
        first, last = output.numbers("loss from")
        assert last < 0.9 * first
        found = hashlib.sha256(np.load(tmp_path / "out/embeddings.npy").tobytes()).hexdigest()
        assert f"checksum {found[:16]}" in output
        assert f"from step {8 if flags else 0}" in output
        return found

    found = [checksum(ranks=ranks) for ranks in (1, 2, 3)]
    assert "checksum" not in launch("contrastive", *SHORT, "--kill-at", 10, ranks=2, fails=True)
    assert set(found) == {checksum("--resume", ranks=3)}
