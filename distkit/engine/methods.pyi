"""Written by `make reference` from the declarations in ops/."""

from distkit.ops.elementwise.ufuncs import Any
from distkit.ops.elementwise.ufuncs import Casting
from distkit.ops.elementwise.ufuncs import DType
from distkit.ops.shape.padding import Indices
from distkit.ops.reductions.logic import Ints
from distkit.ops.order.sorting import Kind
from distkit.ops.order.sorting import Literal
from distkit.ops.order.quantiles import Method
from distkit.ops.shape.padding import Mode
from distkit.ops.elementwise.ufuncs import Operand
from distkit.ops.slicing import Sequence
from distkit.ops.elementwise.ufuncs import Tensor
from distkit.ops.order.best import TopK

class Methods:
    def abs(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def absolute(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def acos(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def acosh(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def add(self, x2: Operand, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name. The operands are aligned to the first split one."""
    def all(self, axis: Ints | None=None, out: object=None, *, keepdims: bool=False, where: Any=True) -> Tensor:
        """Whether every element is true, over `axis` or all axes."""
    def any(self, axis: Ints | None=None, out: object=None, *, keepdims: bool=False, where: Any=True) -> Tensor:
        """Whether some element is true, over `axis` or all axes."""
    def arccos(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def arccosh(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def arcsin(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def arcsinh(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def arctan(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def arctan2(self, x2: Operand, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name. The operands are aligned to the first split one."""
    def arctanh(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def argmax(self, axis: int | None=None, out: object=None, *, keepdims: bool=False) -> Tensor:
        """The first position of the greatest value along `axis`, or in the flattened tensor."""
    def argmin(self, axis: int | None=None, out: object=None, *, keepdims: bool=False) -> Tensor:
        """The first position of the least value along `axis`, or in the flattened tensor."""
    def argpartition(self, kth: Ints, axis: int | None=-1, kind: Literal['introselect']='introselect', order: Any=None) -> Tensor:
        """The indices that `partition` `x`. For the few greatest or least, `topk` is quicker."""
    def argsort(self, axis: int | None=-1, kind: Kind | None=None, order: Any=None, *, stable: bool | None=None, descending: bool=False) -> Tensor:
        """The indices that sort `x`. The order is always stable, and so the same on any layout."""
    def asin(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def asinh(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def astype(self, dtype: DType, order: object='K', *, casting: Casting='unsafe', copy: bool=True, device: Any=None) -> Tensor:
        """`x` as `dtype`. With `copy=False`, a tensor that has that dtype gives a view."""
    def atan(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def atan2(self, x2: Operand, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name. The operands are aligned to the first split one."""
    def atanh(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def bitwise_and(self, x2: Operand, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name. The operands are aligned to the first split one."""
    def bitwise_count(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def bitwise_invert(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def bitwise_left_shift(self, x2: Operand, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name. The operands are aligned to the first split one."""
    def bitwise_not(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def bitwise_or(self, x2: Operand, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name. The operands are aligned to the first split one."""
    def bitwise_right_shift(self, x2: Operand, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name. The operands are aligned to the first split one."""
    def bitwise_xor(self, x2: Operand, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name. The operands are aligned to the first split one."""
    def broadcast_to(self, shape: Ints) -> Tensor:
        """Stretch `x` to `shape`, without copying."""
    def cbrt(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def ceil(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def choose(self, choices: Any, out: object=None, *, mode: Literal['raise', 'wrap', 'clip']='raise') -> Tensor:
        """For each element, that of `choices[index]`. `mode` is as for `take`."""
    def clip(self, a_min: Operand=None, a_max: Operand=None, out: Any=None, *, min: Operand=None, max: Operand=None) -> Tensor:
        """Limit `x` to the bounds, which broadcast; None is no bound. On one, `x` has the gradient."""
    def copysign(self, x2: Operand, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name. The operands are aligned to the first split one."""
    def cos(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def cosh(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def cumprod(self, axis: int | None=None, dtype: DType=None, out: object=None) -> Tensor:
        """Running products along `axis`, or of the flattened tensor."""
    def cumsum(self, axis: int | None=None, dtype: DType=None, out: object=None) -> Tensor:
        """Running sums along `axis`, or of the flattened tensor. Shards exchange only their totals."""
    def deg2rad(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def degrees(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def diagonal(self, offset: int=0, axis1: int=0, axis2: int=1) -> Tensor:
        """The elements `x[i, i + offset]` of two axes, along a new last axis."""
    def divide(self, x2: Operand, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name. The operands are aligned to the first split one."""
    def divmod(self, x2: Operand, /, *outs: Any, out: Any=None, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> tuple[Tensor, Tensor]:
        """The quotient and the remainder."""
    def dot(self, b: Operand, out: object=None) -> Tensor:
        """`np.dot`: sums over `a`'s last axis and `b`'s last but one, or only, axis."""
    def exp(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def exp2(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def expand_dims(self, axis: Ints) -> Tensor:
        """Insert axes of length 1 at the places `axis` of the result."""
    def expm1(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def fabs(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def fill(self, value: Operand) -> None:
        """Set every element of `x` to the number `value`."""
    def flip(self, axis: Ints | None=None) -> Tensor:
        """Reverse `axis`, or all axes. Reversing the split axis gives a balanced result."""
    def float_power(self, x2: Operand, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name. The operands are aligned to the first split one."""
    def floor(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def floor_divide(self, x2: Operand, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name. The operands are aligned to the first split one."""
    def fmax(self, x2: Operand, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name. The operands are aligned to the first split one."""
    def fmin(self, x2: Operand, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name. The operands are aligned to the first split one."""
    def fmod(self, x2: Operand, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name. The operands are aligned to the first split one."""
    def fold(self, axis: int, length: int, step: int=1) -> Tensor:
        """Overlap-add, the adjoint of `unfold`: `axis` of the result has `length` elements."""
    def frexp(self, /, *outs: Any, out: Any=None, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> tuple[Tensor, Tensor]:
        """NumPy's ufunc of the same name, which has two results."""
    def gather(self) -> Tensor:
        """`x` as a replicated tensor: whole on every rank. Its gradient is reduce-scattered."""
    def gcd(self, x2: Operand, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name. The operands are aligned to the first split one."""
    def greater(self, x2: Operand, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name. The operands are aligned to the first split one."""
    def greater_equal(self, x2: Operand, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name. The operands are aligned to the first split one."""
    def heaviside(self, x2: Operand, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name. The operands are aligned to the first split one."""
    def hypot(self, x2: Operand, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name. The operands are aligned to the first split one."""
    def invert(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def isfinite(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def isinf(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def isnan(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def lcm(self, x2: Operand, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name. The operands are aligned to the first split one."""
    def ldexp(self, x2: Operand, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name. The operands are aligned to the first split one."""
    def left_shift(self, x2: Operand, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name. The operands are aligned to the first split one."""
    def less(self, x2: Operand, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name. The operands are aligned to the first split one."""
    def less_equal(self, x2: Operand, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name. The operands are aligned to the first split one."""
    def log(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def log10(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def log1p(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def log2(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def logaddexp(self, x2: Operand, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name. The operands are aligned to the first split one."""
    def logaddexp2(self, x2: Operand, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name. The operands are aligned to the first split one."""
    def logical_and(self, x2: Operand, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name. The operands are aligned to the first split one."""
    def logical_not(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def logical_or(self, x2: Operand, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name. The operands are aligned to the first split one."""
    def logical_xor(self, x2: Operand, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name. The operands are aligned to the first split one."""
    def logsumexp(self, axis: Ints | None=None, *, keepdims: bool=False) -> Tensor:
        """`log(sum(exp(x)))` over `axis`, or all axes, without overflow."""
    def matmul(self, b: Operand, out: Tensor | None=None) -> Tensor:
        """The matrix product, with NumPy's rules for vectors and stacks."""
    def max(self, axis: Ints | None=None, out: object=None, *, keepdims: bool=False, initial: Operand=None, where: Any=True) -> Tensor:
        """The greatest value over `axis`, or all axes; NaN if there is one. Ties share the gradient."""
    def maximum(self, x2: Operand, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name. The operands are aligned to the first split one."""
    def mean(self, axis: Ints | None=None, dtype: DType=None, out: object=None, *, keepdims: bool=False, where: Any=True) -> Tensor:
        """The mean over `axis`, or all axes: the whole sum over the whole count."""
    def median(self, axis: Ints | None=None, out: object=None, *, overwrite_input: bool=False, keepdims: bool=False) -> Tensor:
        """The middle value over `axis`, or all axes; the mean of the two if their count is even."""
    def min(self, axis: Ints | None=None, out: object=None, *, keepdims: bool=False, initial: Operand=None, where: Any=True) -> Tensor:
        """The least value over `axis`, or all axes; NaN if there is one. Ties share the gradient."""
    def minimum(self, x2: Operand, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name. The operands are aligned to the first split one."""
    def mod(self, x2: Operand, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name. The operands are aligned to the first split one."""
    def modf(self, /, *outs: Any, out: Any=None, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> tuple[Tensor, Tensor]:
        """NumPy's ufunc of the same name, which has two results."""
    def moveaxis(self, source: Ints, destination: Ints) -> Tensor:
        """Move the axes `source` to the places `destination`; the others keep their order."""
    def multiply(self, x2: Operand, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name. The operands are aligned to the first split one."""
    def negative(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def nextafter(self, x2: Operand, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name. The operands are aligned to the first split one."""
    def nonzero(self) -> tuple[Tensor, ...]:
        """For each axis, the indices of the elements that are not zero, in C order."""
    def not_equal(self, x2: Operand, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name. The operands are aligned to the first split one."""
    def pad(self, pad_width: Indices, mode: Mode='constant', *, constant_values: Operand=None, end_values: Operand=None, stat_length: Indices=None, reflect_type: Literal['even', 'odd'] | None=None) -> Tensor:
        """Extend the axes as `np.pad` does. Padding the split axis gives a balanced result."""
    def positive(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def pow(self, x2: Operand, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name. The operands are aligned to the first split one."""
    def power(self, x2: Operand, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name. The operands are aligned to the first split one."""
    def prod(self, axis: Ints | None=None, dtype: DType=None, out: object=None, *, keepdims: bool=False, initial: Operand=None, where: Any=True) -> Tensor:
        """The product over `axis`, or all axes. Its gradient is right at zeros too."""
    def put(self, indices: Indices, values: Operand, mode: Literal['raise', 'wrap', 'clip']='raise') -> None:
        """Write `values`, repeated if need be, at `indices` of the flattened `x`; see `take`."""
    def quantile(self, q: Operand, axis: Ints | None=None, out: object=None, *, overwrite_input: bool=False, method: Method='linear', keepdims: bool=False, weights: Operand=None) -> Tensor:
        """The quantiles `q`, from 0 to 1, over `axis` or all axes. The axes of `q` come first."""
    def rad2deg(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def radians(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def ravel(self, order: str='C') -> Tensor:
        """All elements along one axis, in any of NumPy's orders: a view if they lie that way."""
    def reciprocal(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def remainder(self, x2: Operand, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name. The operands are aligned to the first split one."""
    def repeat(self, repeats: Indices, axis: int | None=None) -> Tensor:
        """Repeat each element along `axis`, or of the flattened tensor."""
    def right_shift(self, x2: Operand, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name. The operands are aligned to the first split one."""
    def rint(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def roll(self, shift: Ints, axis: Ints | None=None) -> Tensor:
        """Shift elements along `axis`, or of the flattened tensor, wrapping round. Keeps the layout."""
    def round(self, decimals: int=0, out: object=None) -> Tensor:
        """Round to `decimals` places, halves to even."""
    def searchsorted(self, v: Operand, side: Literal['left', 'right']='left', sorter: Indices=None) -> Tensor:
        """Where each of `v` would go in the sorted vector `x`, or in `x[sorter]`; laid out as `v`."""
    def setflags(self, write: bool | None=None) -> None:
        """With `write=False`, `x` and the views that are then taken of it refuse writes."""
    def sign(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def signbit(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def sin(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def sinh(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def slice(self, starts: Sequence[int], ends: Sequence[int], axes: Sequence[int] | None=None, steps: Sequence[int] | None=None) -> Tensor:
        """`x[start:end:step]` along each of `axes`: ONNX Slice's arguments, NumPy's clamping."""
    def sliding_window_view(self, window_shape: Ints, axis: Ints | None=None, *, step: Ints=1) -> Tensor:
        """Sliding windows with **the window axes last**, as in NumPy and `torch.Tensor.unfold`."""
    def spacing(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def sqrt(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def square(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def squeeze(self, axis: Ints | None=None) -> Tensor:
        """Drop axes of length 1. If the split axis is one of them, the result is replicated."""
    def std(self, axis: Ints | None=None, dtype: DType=None, out: object=None, *, ddof: float=0, keepdims: bool=False, where: Any=True, mean: Operand=None, correction: float | None=None) -> Tensor:
        """The square root of `var`."""
    def subtract(self, x2: Operand, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name. The operands are aligned to the first split one."""
    def sum(self, axis: Ints | None=None, dtype: DType=None, out: object=None, *, keepdims: bool=False, initial: Operand=None, where: Any=True) -> Tensor:
        """The sum over `axis`, or all axes. Over the split axis the result is replicated."""
    def swapaxes(self, axis1: int, axis2: int) -> Tensor:
        """Exchange two axes."""
    def take(self, indices: Indices, axis: int | None=None, out: object=None, *, mode: Literal['raise', 'wrap', 'clip']='raise') -> Tensor:
        """The elements at `indices` along `axis`, or of the flattened tensor."""
    def take_along_axis(self, indices: Indices, axis: int | None=-1) -> Tensor:
        """For each position on the other axes, the elements of `x` at that position's `indices`."""
    def tan(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def tanh(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def tensordot(self, b: Operand, axes: Indices=2) -> Tensor:
        """Sum products over `a`'s last and `b`'s first `axes` axes, or over two lists of axes."""
    def tile(self, reps: Ints) -> Tensor:
        """Lay copies of `x` side by side, `reps` along each axis. A tiled split axis is balanced."""
    def to_device(self, device: Any, *, stream: None=None) -> Tensor:
        """`x` on the mesh `device`; `x` itself if it is there. Every shard must stay on its rank."""
    def tofile(self, fid: Any, sep: str='', format: str='%s') -> None:
        """NumPy's method: the bare elements in C order, or text. Rank 0 collects and writes them."""
    def topk(self, k: int, axis: int=-1, largest: bool=True) -> TopK:
        """The `values` and `indices` of the `k` greatest along `axis`, or the least; the best first."""
    def trace(self, offset: int=0, axis1: int=0, axis2: int=1, dtype: DType=None, out: Tensor | None=None) -> Tensor:
        """The sum of a `diagonal`."""
    def true_divide(self, x2: Operand, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name. The operands are aligned to the first split one."""
    def trunc(self, /, out: Any=None, *, where: Any=True, dtype: DType=None, casting: Casting='same_kind') -> Tensor:
        """NumPy's ufunc of the same name, with a gradient if it is differentiable."""
    def unfold(self, axis: int, size: int, step: int=1) -> Tensor:
        """Sliding windows along `axis`, with **the windows first**, as a new batch axis."""
    def var(self, axis: Ints | None=None, dtype: DType=None, out: object=None, *, ddof: float=0, keepdims: bool=False, where: Any=True, mean: Operand=None, correction: float | None=None) -> Tensor:
        """The variance over `axis`, or all axes, with divisor `count - ddof`."""
