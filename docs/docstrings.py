"""Finds public names' signatures and docstrings, and turns them into Markdown.

What is not an op is read from its source, so that the reference needs neither PyTorch nor xarray.
"""

import ast
import functools
import inspect
import re
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ARGUMENTS = re.compile(r"^(?:Args|Attributes):\n((?: {4}.*\n?)+)", re.M)
EXAMPLE = re.compile(r"^>>> .*(?:\n.+)*", re.M)
# Members that only distkit itself uses, though their names do not say so.
INTERNAL = {"twin"}


@functools.cache
def source(module):
    path = ROOT / module.replace(".", "/")
    path = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    return ast.parse(path.read_text(encoding="utf-8"))


def listed(module):
    """The names that a module writes out in its `__all__`."""
    assignments = (node for node in source(module).body if isinstance(node, ast.Assign))
    return next(ast.literal_eval(n.value) for n in assignments if "__all__" in ast.unparse(n))


def definition(module, name):
    """The `def` or `class` behind a name, through imports; None if distkit has none."""
    for node in reversed(source(module).body):
        if getattr(node, "name", None) == name:
            return node
        if isinstance(node, ast.ImportFrom) and node.module != module and "distkit." in node.module:
            for alias in node.names:
                if (alias.asname or alias.name) == name:
                    return definition(node.module, alias.name)
    return None


def bulleted(arguments):
    def bullet(found):
        return "- " + re.sub(r"\*{0,2}\w+", r"`\g<0>`", found[1]) + ": "

    return re.sub(r"^([*\w]+(?:, \w+)*): ", bullet, textwrap.dedent(arguments[1]), flags=re.M)


def markdown(docstring):
    return EXAMPLE.sub(r"```pycon\n\g<0>\n```", ARGUMENTS.sub(bulleted, docstring or "")).strip()


def overview(module):
    """A module's docstring after its first line, which is a summary for developers."""
    return markdown(ast.get_docstring(source(module)).partition("\n\n")[2])


def plain_signature(function):
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))


def written_signature(node):
    """A `def`'s parameters without annotations and `self`; nothing for a property."""
    if any("property" in ast.unparse(decorator) for decorator in node.decorator_list):
        return ""
    for part in ast.walk(node.args):
        if isinstance(part, ast.arg):
            part.annotation = None
    return f"({re.sub(r'^self(, )?', '', ast.unparse(node.args))})"


def op_entry(names, methods, signature, docstring):
    first, *others = names
    lines = [f"## {first}", f"`{first}{signature}`"]
    if others:
        lines.append(f"Likewise {', '.join(f'`{name}`' for name in others)}.")
    lines.append(markdown(docstring))
    if methods:
        lines.append(f"As a method: {', '.join(f'`x.{name}`' for name in methods)}.")
    return "\n\n".join(lines)


def members(node, instance):
    """A class's public methods and properties: an entry for each that has a docstring."""
    found = {}
    for member in node.body:
        if isinstance(member, ast.FunctionDef) and not member.name.startswith("_"):
            found.setdefault(member.name, member)  # a property's getter, and not its setter
    for name in INTERNAL:
        found.pop(name, None)
    bare = []
    for name, member in found.items():
        call = f"`{instance}.{name}{written_signature(member)}`"
        if docstring := ast.get_docstring(member):
            yield f"### {instance}.{name}\n\n{call}\n\n{markdown(docstring)}"
        else:
            bare.append(call)
    if bare:
        yield f"It also has {', '.join(bare)}."


def entry(name, node, instance=None):
    """A function's or a class's entry. `instance` is what to call an object of the class."""
    parts, made_by = [markdown(ast.get_docstring(node))], node
    if isinstance(node, ast.ClassDef):
        parts += members(node, instance or node.name)
        made_by = next((m for m in node.body if getattr(m, "name", "") == "__init__"), None)
    is_called = made_by and not instance
    call = f"`{name}{written_signature(made_by) if is_called else ''}`"
    return "\n\n".join([f"## {name}", call, *parts])
