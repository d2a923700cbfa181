"""Every declared op, under its public name. Editors and mypy read declared.pyi."""

from distkit.engine.toolkit.catalog import namespace

globals().update(namespace(""))
__all__ = list(namespace(""))
