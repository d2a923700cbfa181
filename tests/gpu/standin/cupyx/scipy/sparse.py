import scipy.sparse as _sparse
from cupy._array import launch as _launch
from cupy._array import require_array as _require_array


class csr_matrix:
    def __init__(self, arg1, shape=None):
        _require_array(*arg1)
        if arg1[0].dtype.char not in "?fdFD":
            raise ValueError("Only bool, float32, float64, complex64 and complex128 are supported")
        self._arrays, self._shape, self._transposed = arg1, shape, False

    @property
    def T(self):
        turned = csr_matrix(self._arrays, self._shape)
        turned._transposed = not self._transposed
        return turned

    def __matmul__(self, other):
        def kernel(x, *arrays):
            matrix = _sparse.csr_array(arrays, self._shape)
            return (matrix.T if self._transposed else matrix) @ x

        _require_array(other)
        return _launch(kernel, other, *self._arrays)
