"""NumPy's own dtypes, constants and helpers that take no array, for `import distkit as np`."""

import numpy as _numpy

bool_ = _numpy.bool_
int8, int16, int32, int64 = _numpy.int8, _numpy.int16, _numpy.int32, _numpy.int64
uint8, uint16, uint32, uint64 = _numpy.uint8, _numpy.uint16, _numpy.uint32, _numpy.uint64
float16, float32, float64 = _numpy.float16, _numpy.float32, _numpy.float64
complex64, complex128 = _numpy.complex64, _numpy.complex128
int_, intp, single, double = _numpy.int_, _numpy.intp, _numpy.single, _numpy.double

dtype, generic, number = _numpy.dtype, _numpy.generic, _numpy.number
integer, signedinteger = _numpy.integer, _numpy.signedinteger
unsignedinteger, inexact = _numpy.unsignedinteger, _numpy.inexact
floating, complexfloating = _numpy.floating, _numpy.complexfloating

e, euler_gamma, inf, nan, pi = _numpy.e, _numpy.euler_gamma, _numpy.inf, _numpy.nan, _numpy.pi
newaxis, s_ = _numpy.newaxis, _numpy.s_

isdtype, issubdtype, promote_types = _numpy.isdtype, _numpy.issubdtype, _numpy.promote_types
broadcast_shapes, errstate = _numpy.broadcast_shapes, _numpy.errstate
isscalar, ndindex = _numpy.isscalar, _numpy.ndindex

__all__ = [name for name in dir() if not name.startswith("_")]
