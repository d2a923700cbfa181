"""NumPy's names, for a program whose large arrays are to be split: `import distkit.numpy as np`.

A name is the op that is declared to stand in for NumPy's, one of those below, or NumPy's own.
"""

import numpy as _numpy

from distkit.numpy import fft as fft
from distkit.numpy import linalg as linalg
from distkit.numpy import random as random
from distkit.numpy.arrays import c_ as c_
from distkit.numpy.arrays import isscalar as isscalar
from distkit.numpy.arrays import mgrid as mgrid
from distkit.numpy.arrays import ndarray as ndarray
from distkit.numpy.arrays import ogrid as ogrid
from distkit.numpy.arrays import r_ as r_
from distkit.numpy.arrays import vectorize as vectorize
from distkit.numpy.files import fromfile as fromfile
from distkit.numpy.files import genfromtxt as genfromtxt
from distkit.numpy.files import load as load
from distkit.numpy.files import loadtxt as loadtxt
from distkit.numpy.files import save as save
from distkit.numpy.files import savetxt as savetxt
from distkit.numpy.files import savez as savez
from distkit.numpy.files import savez_compressed as savez_compressed
from distkit.numpy.functions import forwarding as _forwarding

__getattr__ = _forwarding(_numpy, globals())
