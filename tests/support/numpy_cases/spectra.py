"""`numpy.fft`. tests/suite/fft/test_fft.py has long vectors and layouts."""

import numpy as np
from numpy import fft

from support.numpy_cases import Case, bools, cplx, ints, real

CASES = [
    Case(lambda v: (fft.fft(v), fft.ifft(v, 4, norm="ortho")), cplx(5), grad=True),
    Case(lambda v: (fft.rfft(v, 16), fft.ihfft(v, norm="forward")), real(5), grad=True),
    Case(lambda v: (fft.irfft(v), fft.hfft(v, 5)), cplx(4), grad=True),
    Case(lambda a: (fft.fft(a, 3, 0), fft.rfft(a, axis=0), fft.irfft(a)), real(4, 5, dtype="f4")),
    Case(lambda a: (fft.fft(a), fft.rfft2(a), fft.irfft(a)), ints(4, 4, dtype="i1")),
    Case(lambda a: (fft.fft2(a), fft.irfft(a)), bools(4, 4)),
    Case(lambda a: fft.fftn(a), real(4, 2, 3), grad=True),
    Case(lambda a: fft.fftn(a, (3, 6, -1), (2, 0, 1), "forward"), real(4, 5, 1)),
    Case(lambda a: (fft.fft2(a), fft.ifft2(a), fft.ifftn(a, axes=(0, 0))), cplx(2, 4, 5)),
    Case(lambda a: (fft.rfftn(a), fft.rfft2(a, (3, 5), (1, 0))), real(4, 4), grad=True),
    Case(lambda a: (fft.irfftn(a), fft.irfft2(a, (4, 5), norm="ortho")), cplx(4, 3), grad=True),
    Case(lambda a: fft.fft2(a), real(0, 4, 3)),
    Case(lambda a: (fft.fftshift(a), fft.ifftshift(a, 0)), ints(5, 4)),
    Case(lambda a: fft.fft(a, out=np.zeros_like(a)), cplx(2, 3)),
    Case(lambda v: fft.fft(v, 0), real(3), raises=ValueError),
    Case(lambda v: fft.hfft(v, norm="unit"), real(3), raises=ValueError),
    Case(lambda v: fft.rfft(v), cplx(3), raises=TypeError),
    Case(lambda v: fft.fft2(v), real(3), raises=IndexError),
    Case(lambda a: fft.fftn(a, (2,), (0, 1)), real(3, 3), raises=ValueError),
]
