"""The part of Tensor that `op(method=True)` fills in. Editors and mypy read methods.pyi."""


class Methods:
    __slots__ = ()
