"""Moving, joining and padding axes."""

import numpy as np

from support.numpy_cases import Case, ints, real

CASES = [
    Case(lambda a: np.transpose(a, (1, 2, 0)), real(4, 3, 2), grad=True),
    Case(lambda a: np.reshape(a, (2, -1)), ints(4, 3)),
    Case(lambda a: np.reshape(a, (5, -1)), real(4, 3), raises=ValueError),
]
