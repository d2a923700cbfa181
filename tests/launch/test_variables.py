"""How settings become the ranks' variables."""

import os
from typing import NamedTuple

from distkit.launch.jobs import variables
from distkit.launch.jobs.job import Job, Options


def test_a_setting_without_a_flag_is_left_to_its_variable(monkeypatch):
    class Settings(NamedTuple):
        seed: int
        flagless: int

    monkeypatch.setattr(variables, "Settings", Settings)
    monkeypatch.setattr(os, "environ", {"DISTKIT_FLAGLESS": "1"})
    env = variables.job_variables(Job(Options(seed=3))).complete()
    assert (env["DISTKIT_SEED"], env["DISTKIT_FLAGLESS"]) == ("3", "1")
