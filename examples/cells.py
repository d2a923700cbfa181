"""Count and measure the cells in a noisy 3-D image. Synthetic data."""

import display
import numpy as np
import pictures

import distkit as dk

SIZE, SPACING = 96, 16

# At most one ball in each box of a lattice, so that no two touch and their number is known.
rng = np.random.default_rng(0)
boxes = np.argwhere(rng.random((SIZE // SPACING - 1,) * 3) < 0.7)
centres = (boxes + 1) * SPACING + rng.uniform(-2, 2, boxes.shape)
radii = rng.uniform(2.5, 4.5, len(boxes))
image = dk.zeros((SIZE,) * 3, "float32", split=0)
z, y, x = dk.arange(SIZE, split=0)[:, None, None], np.arange(SIZE)[:, None], np.arange(SIZE)
for (a, b, c), radius in zip(display.progress(centres, "drawing"), radii):
    image += (z - a) ** 2 + ((y - b) ** 2 + (x - c) ** 2) < radius**2
image = dk.normal(image, 0.6)

smooth = dk.ndimage.gaussian_filter(image, 1.2)  # fetches 5 planes from each neighbour
labels, count = dk.ndimage.label(dk.ndimage.binary_opening(smooth > 0.4))
index = np.arange(1, count + 1)
volumes = dk.ndimage.sum_labels(labels > 0, labels, index).numpy()
found = np.array(dk.ndimage.center_of_mass(smooth, labels, index))

distances = np.linalg.norm(found[:, None] - centres, axis=-1)
seams = np.cumsum(image.counts)[:-1]
cut = sum(
    any(box[0].start < s < box[0].stop for s in seams) for box in dk.ndimage.find_objects(labels)
)
display.say(f"found {count} cells of {len(centres)}; {cut} lie across a seam between shards")
display.say(f"largest error of a centre {distances.min(1).max():.2f} voxels")
sizes = radii[distances.argmin(1)], np.cbrt(volumes * 3 / (4 * np.pi))
middle = SIZE // 2
display.draw("cells", (11, 3.6), pictures.cells, image[:, middle], labels[:, middle], seams, *sizes)
