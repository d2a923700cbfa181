"""Learn a 5 × 5 filter that removes noise from Matplotlib's elevation map of Jacksboro Fault."""

import display
import pictures
from matplotlib.cbook import get_sample_data

import distkit as dk

elevation = get_sample_data("jacksboro_fault_dem.npz")["elevation"]
clean = dk.split_data(elevation).astype("float32")  # each rank keeps only its own rows
noisy = dk.normal(clean, 25.0)  # the same noise on any number of ranks
patches = dk.sliding_window_view(noisy, (5, 5))  # fetches 4 rows from the next shard
target = dk.slice(clean, starts=[2, 2], ends=[-2, -2])  # the patches' centres
display.say(f"ranks: {clean.mesh.num_ranks}, CPU kernel: {dk.cpu_kernel()}")
display.say(f"map {clean.shape} in shards of {clean.counts} rows")
display.say(f"patches {patches.shape} in shards of {patches.counts} rows")

weights = dk.zeros((5, 5), "float32").requires_grad_()
for _ in display.progress(range(30), "descent"):
    taps = weights - weights.mean() + 1 / 25  # they add up to 1, so flat ground stays put
    denoised = dk.tensordot(patches, taps)
    loss = ((denoised - target) ** 2).mean()
    loss.backward()  # weights.grad is now complete on every rank
    with dk.no_grad():
        weights -= 5e-5 * weights.grad
    weights.grad = None

noisy = noisy[2:-2, 2:-2]
display.say(f"error before {((noisy - target) ** 2).mean().sqrt():.1f} m")
display.say(f"error after  {loss.sqrt():.1f} m")
display.draw("denoise", (12, 3.4), pictures.terrain, target, noisy, denoised)
