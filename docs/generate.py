"""Writes what follows from the code: the reference, and the stubs that give editors and mypy each
op's signature. `make reference` runs it; a test sees that it did.
"""

import ast
import builtins
import inspect
import re
import sys
import textwrap
from pathlib import Path

import reference_pages

from distkit.engine.toolkit.catalog import catalog, namespace

ROOT = Path(__file__).resolve().parents[1]
REFERENCE = ROOT / "docs/reference.md"
STUB_HEAD = '"""Written by `make reference` from the declarations in ops/."""\n\n'
CONTENTS = re.compile(r"(?<=<!-- pages -->\n).*?(?=<!-- end -->)", re.S)


def namespace_stub(prefix):
    ops = dict(sorted(namespace(prefix).items()))
    imports = (f"from {fn.__module__} import {fn.__name__} as {name}\n" for name, fn in ops.items())
    listed = "".join(f'    "{name}",\n' for name in ops)
    return f"{STUB_HEAD}{''.join(imports)}\n__all__ = [\n{listed}]\n"


def method_stub(name, function):
    """The function's own `def` line, as a method."""
    (node,) = ast.parse(inspect.getsource(function)).body
    node.name, node.decorator_list = name, []
    node.body = [ast.Expr(ast.Constant(function.__doc__.partition("\n")[0]))]
    (node.args.posonlyargs or node.args.args)[0] = ast.arg("self")
    if hasattr(function, "bare"):  # `op` has added a parameter
        option = inspect.signature(function).parameters[function.bare[1]]
        node.args.args.append(ast.arg(option.name, ast.Name("object")))
        node.args.defaults.append(ast.Constant(option.default))
    return node


def methods_stub():
    ops = {name: op.function for op in catalog().values() for name in op.methods}
    nodes, homes = [], {}
    for name, function in sorted(ops.items()):
        nodes.append(method_stub(name, function))
        used = {part.id for part in ast.walk(nodes[-1]) if isinstance(part, ast.Name)}
        homes |= dict.fromkeys(used - homes.keys() - vars(builtins).keys(), function.__module__)
    imports = "".join(f"from {module} import {name}\n" for name, module in sorted(homes.items()))
    body = textwrap.indent("\n".join(map(ast.unparse, nodes)), "    ")
    return f"{STUB_HEAD}{imports}\nclass Methods:\n{body}\n"


def generated():
    """The text that each generated file should have."""
    prefixes = {name.rpartition(".")[0] for name in catalog()}
    files = {ROOT / f"distkit/{own or 'declared'}.pyi": namespace_stub(own) for own in prefixes}
    files[ROOT / "distkit/engine/methods.pyi"] = methods_stub()
    files[REFERENCE] = CONTENTS.sub(
        f"\n{reference_pages.contents()}\n", REFERENCE.read_text("utf-8")
    )
    for name, text in reference_pages.pages().items():
        files[ROOT / f"docs/reference/{name}.md"] = text
    return files


def main():
    stale = {
        path: text
        for path, text in generated().items()
        if not path.exists() or path.read_text(encoding="utf-8") != text
    }
    if stale and "--check" in sys.argv:
        sys.exit(f"out of date, run `make reference`: {', '.join(path.name for path in stale)}")
    for path, text in stale.items():
        path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
