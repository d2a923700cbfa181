"""Written by `make reference` from the declarations in ops/."""

from distkit.ops.images.binary import binary_closing as binary_closing
from distkit.ops.images.binary import binary_dilation as binary_dilation
from distkit.ops.images.binary import binary_erosion as binary_erosion
from distkit.ops.images.binary import binary_fill_holes as binary_fill_holes
from distkit.ops.images.binary import binary_hit_or_miss as binary_hit_or_miss
from distkit.ops.images.binary import binary_opening as binary_opening
from distkit.ops.images.binary import binary_propagation as binary_propagation
from distkit.ops.images.ranks import black_tophat as black_tophat
from distkit.ops.images.measuring import center_of_mass as center_of_mass
from distkit.ops.images.linear import convolve as convolve
from distkit.ops.images.linear import convolve1d as convolve1d
from distkit.ops.images.linear import correlate as correlate
from distkit.ops.images.linear import correlate1d as correlate1d
from distkit.ops.images.measuring import extrema as extrema
from distkit.ops.images.labelling import find_objects as find_objects
from distkit.ops.images.linear import gaussian_filter as gaussian_filter
from distkit.ops.images.linear import gaussian_filter1d as gaussian_filter1d
from distkit.ops.images.linear import gaussian_gradient_magnitude as gaussian_gradient_magnitude
from distkit.ops.images.linear import gaussian_laplace as gaussian_laplace
from distkit.ops.images.binary import generate_binary_structure as generate_binary_structure
from distkit.ops.images.ranks import grey_closing as grey_closing
from distkit.ops.images.ranks import grey_dilation as grey_dilation
from distkit.ops.images.ranks import grey_erosion as grey_erosion
from distkit.ops.images.ranks import grey_opening as grey_opening
from distkit.ops.images.measuring import histogram as histogram
from distkit.ops.images.labelling import label as label
from distkit.ops.images.linear import laplace as laplace
from distkit.ops.images.measuring import maximum as maximum
from distkit.ops.images.ranks import maximum_filter as maximum_filter
from distkit.ops.images.ranks import maximum_filter1d as maximum_filter1d
from distkit.ops.images.measuring import maximum_position as maximum_position
from distkit.ops.images.measuring import mean as mean
from distkit.ops.images.measuring import median as median
from distkit.ops.images.ranks import median_filter as median_filter
from distkit.ops.images.measuring import minimum as minimum
from distkit.ops.images.ranks import minimum_filter as minimum_filter
from distkit.ops.images.ranks import minimum_filter1d as minimum_filter1d
from distkit.ops.images.measuring import minimum_position as minimum_position
from distkit.ops.images.ranks import morphological_gradient as morphological_gradient
from distkit.ops.images.ranks import morphological_laplace as morphological_laplace
from distkit.ops.images.ranks import percentile_filter as percentile_filter
from distkit.ops.images.linear import prewitt as prewitt
from distkit.ops.images.ranks import rank_filter as rank_filter
from distkit.ops.images.linear import sobel as sobel
from distkit.ops.images.measuring import standard_deviation as standard_deviation
from distkit.ops.images.measuring import sum_labels as sum
from distkit.ops.images.measuring import sum_labels as sum_labels
from distkit.ops.images.linear import uniform_filter as uniform_filter
from distkit.ops.images.linear import uniform_filter1d as uniform_filter1d
from distkit.ops.images.measuring import variance as variance
from distkit.ops.images.ranks import white_tophat as white_tophat

__all__ = [
    "binary_closing",
    "binary_dilation",
    "binary_erosion",
    "binary_fill_holes",
    "binary_hit_or_miss",
    "binary_opening",
    "binary_propagation",
    "black_tophat",
    "center_of_mass",
    "convolve",
    "convolve1d",
    "correlate",
    "correlate1d",
    "extrema",
    "find_objects",
    "gaussian_filter",
    "gaussian_filter1d",
    "gaussian_gradient_magnitude",
    "gaussian_laplace",
    "generate_binary_structure",
    "grey_closing",
    "grey_dilation",
    "grey_erosion",
    "grey_opening",
    "histogram",
    "label",
    "laplace",
    "maximum",
    "maximum_filter",
    "maximum_filter1d",
    "maximum_position",
    "mean",
    "median",
    "median_filter",
    "minimum",
    "minimum_filter",
    "minimum_filter1d",
    "minimum_position",
    "morphological_gradient",
    "morphological_laplace",
    "percentile_filter",
    "prewitt",
    "rank_filter",
    "sobel",
    "standard_deviation",
    "sum",
    "sum_labels",
    "uniform_filter",
    "uniform_filter1d",
    "variance",
    "white_tophat",
]
