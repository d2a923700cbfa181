"""Which docstrings make up each page of docs/reference/."""

import inspect
from collections import defaultdict

from docstrings import definition, entry, listed, op_entry, overview, plain_signature

import distkit
from distkit.engine.toolkit.catalog import catalog
from distkit.launch.steps.forms import step_forms

# A page's title, and the modules whose docstrings open it and whose public names it lists.
# A name goes to the first page that has its module.
PAGES = {
    "mesh": ("Mesh and errors", "core.mesh", "core.errors"),
    "tensor": ("Tensor", "engine.tensors"),
    "creation": ("Creation", "ops.creation", "ops.tensor_array"),
    "splitting": ("Splitting and gathering", "ops.splitting"),
    "gradients": ("Gradients", "ops.autograd", "engine.tape"),
    "indexing": ("Slicing and indexing", "ops.slicing", "ops.indexing"),
    "shapes": ("Shapes", "ops.shape"),
    "windows": ("Windows", "ops.windows"),
    "elementwise": ("Elementwise ops", "ops.elementwise", "ops.activations"),
    "reductions": ("Reductions", "ops.reductions"),
    "order": ("Order and counting", "ops.counting", "ops.order"),
    "linalg": ("Products and linear algebra", "ops.linalg"),
    "grids": ("Grids", "ops.grids"),
    "fft": ("Fourier transforms", "ops.fft"),
    "images": ("Images and signals", "ops.images"),
    "sparse": ("Sparse matrices", "sparse", "ops.sparse"),
    "random": ("Random numbers", "ops.random", "core.generator", "engine.kernels"),
    "interop": ("Conversion and your own functions", "ops.interop"),
    "numpy": ("distkit.numpy", "numpy"),
    "xarray": ("distkit.xarray", "xarray"),
    "torch": ("distkit.torch", "torch"),
    "training": ("Batches and sums over ranks", "training"),
    "checkpoints": ("Checkpoints", "files.checkpoints"),
    "files": ("Files", "files"),
    "profiles": ("Profiles", "profiles"),
    "devices": ("GPU devices", "core.devices"),
    "launcher": ("The launcher", "launch"),
    "steps": ("Job steps", "launch.steps"),
}
# Their docstrings are about the implementation.
NO_OVERVIEW = {"core.mesh", "engine.tensors", "engine.tape", "engine.kernels", "ops.sparse"}
NAMESPACES = ("sparse", "sparse.linalg", "torch", "xarray")
# Users get these objects from a call, and do not make them.
INSTANCES = {"Tensor": "x", "Mesh": "mesh"}


def page_of(module):
    for page, (_, *homes) in PAGES.items():
        if any(f"{module}.".startswith(f"distkit.{home}.") for home in homes):
            return page
    raise LookupError(f"{module} has public names: give it a page in {__file__}")


def op_entries():
    """Ops that differ in name alone, as the ufuncs do, share an entry."""
    alike = defaultdict(lambda: ([], {}))
    for name, declared in catalog().items():
        function = declared.function
        key = page_of(function.__module__), plain_signature(function), inspect.getdoc(function)
        names, methods = alike[key]
        names.append(name)
        methods |= dict.fromkeys(declared.methods)
    for (page, *text), (names, methods) in alike.items():
        yield page, op_entry(names, methods, *text)


def other_entries():
    for name in listed("distkit.api"):
        home = getattr(getattr(distkit, name), "__module__", None)  # a submodule has none
        if home:
            yield page_of(home), entry(name, definition(home, name), INSTANCES.get(name))
    for namespace in NAMESPACES:
        module = f"distkit.{namespace}"
        for name in listed(module):
            if node := definition(module, name):
                yield page_of(module), entry(f"{namespace}.{name}", node)


def steps_table():
    """A row for each set of keys, with the steps that take it."""
    rows = defaultdict(list)
    for name, form in sorted(step_forms().items()):
        required = ", ".join(f"`{own}`" for own, key in form.keys.items() if key.required)
        optional = ", ".join(f"`{own}`" for own, key in form.keys.items() if not key.required)
        rows[required, optional].append(f"`{name}`")
    lines = (f"\n| {', '.join(names)} | {' | '.join(keys)} |" for keys, names in rows.items())
    return (
        f"## Every step\n\n| `op` | Required keys | Optional keys |\n|---|---|---|{''.join(lines)}"
    )


def pages():
    """Each page's text, by its name."""
    parts = {
        page: [
            f"# {title}\n\n<!-- Written by `make reference` from the docstrings. -->",
            *(overview(f"distkit.{home}") for home in homes if home not in NO_OVERVIEW),
        ]
        for page, (title, *homes) in PAGES.items()
    }
    for page, text in (*other_entries(), *op_entries(), ("steps", steps_table())):
        parts[page].append(text)
    return {page: "\n\n".join(filter(None, texts)) + "\n" for page, texts in parts.items()}


def contents():
    return "".join(f"- [{title}](reference/{page}.md)\n" for page, (title, *_) in PAGES.items())
