import pytest


@pytest.mark.mpi
def test_every_cell_is_found_once(launch):
    output = launch("cells")
    found, drawn, cut = output.numbers("found")
    assert found == drawn > cut > 0
    assert output.numbers("largest error of a centre")[0] < 1


@pytest.mark.mpi
def test_the_hidden_conductivity_is_recovered(launch):
    output = launch("conductivity")
    first, last, _ = output.numbers("misfit from")
    assert first > 50 > 1.5 > last
    assert output.numbers("relative error")[0] < 0.3
