"""Writes what follows from the ops' declarations: the tables of ops and of job steps, and the stubs
that give editors and mypy each op's signature. `make reference` runs it; a test sees that it did.
"""

import ast
import builtins
import inspect
import re
import sys
import textwrap
from collections import defaultdict
from pathlib import Path

from distkit.engine.toolkit.catalog import catalog, namespace
from distkit.launch.steps.forms import step_forms

ROOT = Path(__file__).resolve().parents[1]
REFERENCE = ROOT / "docs/reference.md"
LAUNCH = ROOT / "docs/launch.md"
STUB_HEAD = '"""Written by `make reference` from the declarations in ops/."""\n\n'
# In the reference, such a pair of comments holds the table of one file or folder of ops/.
TABLE = re.compile(r"(<!-- ops: (\S+) -->\n).*?(<!-- end -->)", re.S)
STEPS = re.compile(r"(<!-- steps -->\n).*?(<!-- end -->)", re.S)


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


def plain_signature(function):
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))


def meaning(function):
    """The docstring without its examples, on one line."""
    prose = inspect.getdoc(function).partition(">>>")[0].replace("Args:", "")
    prose = re.sub(
        r"^ {4}(\w+(?:, \w+)*): ",
        lambda found: "<br>" + re.sub(r"\w+", r"`\g<0>`", found[1]) + ": ",
        prose,
        flags=re.M,
    )
    return " ".join(prose.split()).replace("|", r"\|")


def table(family):
    """A row per op. Ops that differ in name alone, as the ufuncs do, share one."""
    rows = defaultdict(list)
    for name, declared in catalog().items():
        if f"{declared.function.__module__}.".startswith(f"distkit.ops.{family}."):
            key = plain_signature(declared.function), meaning(declared.function)
            rows[key].append((name, declared.methods))
    lines = ["| Function | Method | Meaning |", "|---|---|---|"]
    for (signature, text), ops in rows.items():
        first, *others = (name for name, _ in ops)
        names = ", ".join(f"`{name}`" for name in (first + signature, *others))
        methods = dict.fromkeys(f"`x.{method}`" for _, own in ops for method in own)
        lines.append(f"| {names} | {', '.join(methods)} | {text} |")
    return "".join(f"{line}\n" for line in lines)


def steps_table():
    """A row for each set of keys, with the steps that take it."""
    rows = defaultdict(list)
    for name, form in sorted(step_forms().items()):
        required = ", ".join(f"`{own}`" for own, key in form.keys.items() if key.required)
        optional = ", ".join(f"`{own}`" for own, key in form.keys.items() if not key.required)
        rows[required, optional].append(f"`{name}`")
    lines = (f"| {', '.join(names)} | {' | '.join(keys)} |\n" for keys, names in rows.items())
    return f"| `op` | Required keys | Optional keys |\n|---|---|---|\n{''.join(lines)}"


def generated():
    """The text that each generated file should have."""
    prefixes = {name.rpartition(".")[0] for name in catalog()}
    files = {ROOT / f"distkit/{own or 'declared'}.pyi": namespace_stub(own) for own in prefixes}
    files[ROOT / "distkit/engine/methods.pyi"] = methods_stub()
    page = REFERENCE.read_text(encoding="utf-8")
    files[REFERENCE] = TABLE.sub(lambda found: found[1] + table(found[2]) + found[3], page)
    page = LAUNCH.read_text(encoding="utf-8")
    files[LAUNCH] = STEPS.sub(lambda found: found[1] + steps_table() + found[2], page)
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
