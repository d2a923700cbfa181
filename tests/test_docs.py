"""The docs say what the code does. support/documents.py has the conventions for examples."""

import doctest
import importlib.util
import inspect
import pkgutil
import re
from operator import attrgetter

import numpy as np
import pytest

import distkit as dk
from distkit.ops.interop.binding import stand_ins
from support.documents import examples
from support.ranks import ROOT, run_python, run_script

REFERENCE = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RANKS = [None, *(pytest.param(ranks, marks=pytest.mark.mpi) for ranks in (2, 3))]


def run_page(page, folder, ranks=None):
    env = {"DISTKIT_SEED": "0", "PYTHONPATH": f"{ROOT}:{ROOT}/examples"}
    return run_python([ROOT / "tests/support/documents.py", page], ranks, cwd=folder, env=env)


@pytest.mark.parametrize("ranks", RANKS)
@pytest.mark.parametrize(
    "page", ["docs/guide.md", "docs/training.md", "docs/checkpoints.md", "README.md"]
)
def test_examples_print_what_the_page_shows(page, ranks, tmp_path):
    assert examples((ROOT / page).read_text(encoding="utf-8"))
    done = run_page(ROOT / page, tmp_path, ranks)
    assert done.returncode == 0, done.stderr


def test_examples_on_the_pytorch_page(tmp_path):
    pytest.importorskip("torch")
    done = run_page(ROOT / "docs/torch.md", tmp_path)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", ["docs/numpy.md", "docs/drop-in.md"])
def test_example_on_a_numpy_page(page, tmp_path):
    done = run_page(ROOT / page, tmp_path)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", ["sparse.md", "images.md"])
def test_examples_on_the_scipy_pages(page, tmp_path):
    done = run_page(ROOT / "docs" / page, tmp_path)
    assert done.returncode == 0, done.stderr


def test_wrong_output_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```python\nprint(1 + 1)\n```\n\n```output\n3\n```\n")
    done = run_page(page, tmp_path)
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


def plain_signature(function):
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))


def test_reference_has_the_real_signatures():
    rows = re.findall(r"^\| (`.*?) \|", REFERENCE, re.M)
    calls = re.findall(r"`([\w.]+)(\([^`]*\))`", " ".join(rows))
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
    done = run_page(ROOT / "docs/loading.md", tmp_path, ranks)
    assert done.returncode == 0, done.stderr
