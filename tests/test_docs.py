"""The docs say what the code does. support/documents.py has the conventions for examples."""

import doctest
import importlib.util
import inspect
import pkgutil
import re
from functools import partial
from operator import attrgetter

import numpy as np
import pytest

import distkit as dk
from distkit.ops.interop.binding import stand_ins
from support.documents import examples
from support.ranks import ROOT, run_python, run_script

REFERENCE = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/reference/*.md"))
REFERENCE += (ROOT / "docs/reference.md").read_text(encoding="utf-8")
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
RANKS = [None, *(pytest.param(ranks, marks=pytest.mark.mpi) for ranks in (2, 3))]


def docs(*names):
    return [ROOT / f"docs/{name}.md" for name in names]


def run_pages(pages, folder, ranks=None):
    """One job runs them all, since starting it takes longer than most pages' examples."""
    assert all(examples(page.read_text(encoding="utf-8")) for page in pages)
    env = {"DISTKIT_SEED": "0", "PYTHONPATH": f"{ROOT}:{ROOT}/examples"}
    return run_python([ROOT / "tests/support/documents.py", *pages], ranks, cwd=folder, env=env)


@pytest.mark.parametrize("ranks", RANKS)
def test_examples_print_what_the_page_shows(ranks, tmp_path):
    pages = docs("guide", "gradients", "functions", "training", "checkpoints", "tutorial-numpy")
    done = run_pages([ROOT / "README.md", *pages], tmp_path, ranks)
    assert done.returncode == 0, done.stderr


def test_examples_on_the_pytorch_pages(tmp_path):
    pytest.importorskip("torch")
    done = run_pages(docs("tutorial-torch", "torch"), tmp_path)
    assert done.returncode == 0, done.stderr


def test_examples_on_the_numpy_and_scipy_pages(tmp_path):
    done = run_pages(docs("numpy", "drop-in", "random", "scipy"), tmp_path)
    assert done.returncode == 0, done.stderr


@pytest.mark.mpi
def test_the_tutorials_job_restarts_and_ends_with_numpys_plate(tmp_path):
    first, cluster = (
        page.read_text("utf-8") for page in docs("tutorial-numpy", "tutorial-cluster")
    )
    (_, short, _), (_, script, _) = examples(first)
    old, new = re.search(r"change `(.*?)` to\s+`(.*?)`", cluster).groups()
    (tmp_path / "plate.py").write_text(script.replace(old, new))
    (tmp_path / "job.toml").write_text(re.search(r"```toml\n(.*?)```", cluster, re.S)[1])
    done = run_python(["-m", "distkit", "launch", "job.toml"], cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "starting after step 20" in (tmp_path / "logs/rank-0.log").read_text()
    exec(short.replace("distkit.numpy", "numpy"), plain := {})
    np.testing.assert_array_equal(np.load(tmp_path / "plate.npy"), plain["plate"])


def test_wrong_output_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```python\nprint(1 + 1)\n```\n\n```output\n3\n```\n")
    done = run_pages([page], tmp_path)
    assert done.returncode != 0
    assert "printed:\n2\n" in done.stderr


def test_docstrings():
    dk.init(seed=0)
    names = [found.name for found in pkgutil.walk_packages(dk.__path__, "distkit.")]
    # Only modules with examples: importing the others may need a GPU, or start the command line.
    sources = {name: importlib.util.find_spec(name).loader.get_source(name) for name in names}
    modules = [importlib.import_module(name) for name in names if ">>> " in (sources[name] or "")]
    results = [doctest.testmod(module, extraglobs={"np": np, "dk": dk}) for module in modules]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0


def test_reference_has_every_public_name():
    wanted = {f"{own}.{name}" for own in ("fft", "linalg") for name in getattr(dk, own).__all__}
    wanted |= set(dk.__all__) - {"fft", "linalg"}
    wanted |= {f"x.{name}" for name in dir(dk.Tensor) if not name.startswith("_")}
    assert wanted - set(re.findall(r"`([\w.]+)[`(]", REFERENCE)) == set()


def test_reference_names_every_public_submodule():
    assert [name for name in dk._NAMESPACES if f"`{name}`" not in REFERENCE] == []


def plain_signature(function):
    if inspect.isclass(function):
        function = partial(function.__init__, None)
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))


def test_reference_has_the_real_signatures():
    calls = re.findall(r"^## .*\n\n`([\w.]+)(\([^`]*\))`$", REFERENCE, re.M)
    stated = [(name, signature) for name, signature in calls if name.split(".")[0] in dk.__all__]
    assert len(stated) > 80
    assert stated == [(name, plain_signature(attrgetter(name)(dk))) for name, _ in stated]


def test_functions_listed_as_missing_are_missing():
    page = (ROOT / "docs/numpy.md").read_text(encoding="utf-8")
    section = page.partition("## What is missing")[2].partition("\n## ")[0]
    names = re.findall(r"`(\w+)`(?=, `| \|$)", section, re.M)
    assert f"These {len(names)} do not" in section
    assert [name for name in names if getattr(np, name, None) in stand_ins()] == []


def test_reference_and_stubs_follow_the_declarations():
    done = run_python([ROOT / "docs/generate.py", "--check"])
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.S)
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)[^)]*\)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


OPS_CHECK = """
import numpy as np
import distkit as dk

mesh = dk.init(seed=0)
exec({setup!r})
for sends, example, layout in {rows!r}:
    before = mesh.transport.bytes_sent
    result = eval(example)
    sent = mesh.comm.allreduce(mesh.transport.bytes_sent - before)
    lengths = ", ".join(map(str, result.counts or ()))
    found = "replicated" if result.split is None else f"{{result.split}}: {{lengths}}"
    if (found != layout or (sent == 0) != (sends == "Nothing")) and mesh.rank == 0:
        print(f"{{example}} sent {{sent}} bytes, and has layout {{found}}")
"""


@pytest.mark.mpi
def test_table_of_ops(tmp_path):
    text = (ROOT / "docs/ops.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\|[^|]+\| ([^|]+) \|[^|]+\| `([^|]+)` \| ([^|]+) \|$", text, re.M)
    assert len(rows) > 30
    done = run_script(OPS_CHECK.format(setup=examples(text)[0][1], rows=rows), tmp_path, 3)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


@pytest.mark.ci_only
@pytest.mark.parametrize("ranks", RANKS[:2])
def test_examples_on_the_page_about_loading(ranks, tmp_path):
    pytest.importorskip("torch")
    done = run_pages(docs("loading"), tmp_path, ranks)
    assert done.returncode == 0, done.stderr
