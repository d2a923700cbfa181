"""The examples' figures: plain Matplotlib on NumPy arrays, called through `display.draw`."""

import numpy as np


def terrain(figure, clean, noisy, denoised):
    """Shaded relief of a close-up, in which single cells can be seen."""
    from matplotlib import cm, colormaps, colors

    close_up = np.s_[60:200, 150:320]
    light, scale = colors.LightSource(315, 45), colors.Normalize(250, 950, clip=True)
    palette = colors.ListedColormap(colormaps["gist_earth"](np.linspace(0.3, 0.95, 256)))
    panels, maps = figure.subplots(1, 3), {"Clean": clean, "Noisy": noisy, "Denoised": denoised}
    for axes, (name, heights) in zip(panels, maps.items()):
        axes.imshow(light.shade(heights[close_up], palette, scale, "soft", dx=75, dy=92))
        error = np.sqrt(np.mean((heights - clean) ** 2))
        axes.set_title(f"{name}: error {error:.1f} m" if error else name)
        axes.set_axis_off()
    bar = cm.ScalarMappable(scale, palette)
    figure.colorbar(bar, ax=panels, label="elevation (m)", pad=0.01, shrink=0.9)


def tank(figure, wave, hidden, found, sensors, misfits):
    snapshot, *fields, curve = figure.subplots(1, 4)
    limit = abs(wave).max()
    snapshot.imshow(wave, "PuOr", vmin=-limit, vmax=limit, interpolation="bicubic")
    for axes, velocity in zip(fields, (hidden, found)):
        image = axes.imshow(100 * (velocity - 1), "RdBu_r", vmin=-8, vmax=8)
    figure.colorbar(image, ax=fields, label="faster than water (%)", pad=0.02, ticks=[-6, 0, 6])
    titles = "One shot, under way", "Hidden velocity", "Recovered velocity"
    for axes, title in zip((snapshot, *fields), titles):
        axes.plot(*sensors, "k.", markersize=3)
        axes.set(title=title, xticks=[], yticks=[])
    curve.semilogy(misfits)
    curve.set(title="Misfit of the traces", xlabel="iteration", box_aspect=1)


def vortex(figure, first, last, dissipation, loss, end):
    *cuts, curve = figure.subplots(1, 3)
    for axes, strength, time in zip(cuts, (first, last), (0, end)):
        image = axes.imshow(strength, "inferno", vmin=0, interpolation="bicubic")
        axes.set(title=f"Vorticity in one plane, t = {time:g}", xticks=[], yticks=[])
        figure.colorbar(image, ax=axes, pad=0.02)
    times = np.linspace(0, end, len(loss))
    curve.plot(times, dissipation, "k", linewidth=1, label="heat from viscosity")
    curve.plot(times[2::4], loss[2::4], "o", fillstyle="none", label="loss of kinetic energy")
    curve.set(title="Energy budget of the synthetic flow", xlabel="time")
    curve.legend()


def spectrograms(figure, noisy, gated, seconds, rate):
    panels, extent = figure.subplots(1, 2, sharey=True), (0, seconds, 0, rate / 2000)
    look = {"origin": "lower", "aspect": "auto", "extent": extent, "vmin": 14, "vmax": 43}
    titles = "Noisy signal", "Gated, turned back into a signal, and analysed again"
    for axes, title, level in zip(panels, titles, (noisy, gated)):
        image = axes.imshow(level.T, "magma", **look)
        axes.set(title=title, xlabel="time (s)")
    panels[0].set_ylabel("frequency (kHz)")
    figure.colorbar(image, ax=panels, label="power (dB)", pad=0.01)


def digits(figure, losses, images, labels, guesses):
    left, right = figure.subfigures(1, 2, width_ratios=(1, 2))
    curve, wrong = left.subplots(), guesses != labels
    curve.semilogy(losses, linewidth=0.8)
    curve.set(xlabel="step")
    left.suptitle("Training loss")
    right.suptitle(f"Held-out images and guesses, mistakes first: {sum(wrong)} in {len(wrong)}")
    for axes, i in zip(right.subplots(3, 10).flat, np.argsort(~wrong, kind="stable")):
        axes.imshow(images[i].reshape(8, 8), "Reds" if wrong[i] else "Greys")
        caption = f"{guesses[i]}, is {labels[i]}" if wrong[i] else guesses[i]
        axes.set(xlabel=caption, xticks=[], yticks=[])


def embeddings(figure, losses, points, labels):
    curve, plane = figure.subplots(1, 2)
    curve.plot(losses)
    curve.set(title="Contrastive loss", xlabel="step")
    centred = points - points.mean(0)
    x, y = np.linalg.svd(centred, full_matrices=False).U[:, :2].T
    for digit in range(10):
        plane.scatter(x[labels == digit], y[labels == digit], 40, marker=f"${digit}$", linewidths=0)
    plane.set(title="Held-out embeddings, first two components", xticks=[], yticks=[])


def training_loss(figure, losses):
    curve = figure.subplots()
    curve.semilogy(losses)
    curve.set(title="Training loss", xlabel="step")


def climate(figure, month, trend, patterns, years, world, smooth, series, shares):
    from matplotlib import colormaps

    def chart(axes, field, title, unit, colours="RdBu_r"):
        high, palette = np.nanmax(abs(field)), colormaps[colours].with_extremes(bad="0.6")
        low = -high if colours == "RdBu_r" else 0
        place = {"origin": "lower", "extent": (0, 360, -90, 90), "aspect": "auto"}
        figure.colorbar(axes.imshow(field, palette, vmin=low, vmax=high, **place), label=unit)
        axes.set(title=title, xticks=range(0, 361, 90), yticks=range(-90, 91, 45))

    top, bottom = figure.subplots(2, 3)
    figure.suptitle("Synthetic monthly temperatures")
    chart(top[0], month, "One month's anomaly; gaps are grey", "K")
    chart(top[1], trend, "Trend", "K per decade", "YlOrRd")
    top[2].plot(years, world, "0.7", years, smooth, "C3")
    top[2].set(title="Global anomaly; two-year mean", ylabel="K")
    for mode, (pattern, share) in enumerate(zip(patterns, shares)):
        chart(bottom[mode], pattern, f"EOF {mode + 1}: {share:.0%} of the variance", "K")
        bottom[2].plot(years, series[:, mode], linewidth=1, label=f"EOF {mode + 1}")
    bottom[2].set(title="The EOFs' time series", ylim=(-2, 2.6))
    bottom[2].legend(ncols=2, loc="upper center")


def plate(figure, measured, hidden, found, misfits):
    warmth, *fields, curve = figure.subplots(1, 4)
    figure.colorbar(warmth.imshow(measured, "inferno"), ax=warmth, pad=0.02)
    for axes, field in zip(fields, (hidden, found)):
        image = axes.imshow(field, "RdBu_r", vmin=-1, vmax=1)
    figure.colorbar(image, ax=fields, label="log conductivity", pad=0.02)
    titles = "Synthetic temperatures", "Hidden conductivity", "Recovered conductivity"
    for axes, title in zip((warmth, *fields), titles):
        axes.set(title=title, xticks=[], yticks=[])
    curve.semilogy(misfits)
    curve.set(title="Misfit; noise alone gives 1", xlabel="evaluation", box_aspect=1)


def cells(figure, image, labels, seams, radii, measured):
    raw, objects, sizes = figure.subplots(1, 3)
    raw.imshow(image, "gray", vmin=-1, vmax=2)
    objects.imshow(np.ma.masked_where(labels == 0, labels % 10), "tab10", interpolation="nearest")
    for axes, title in ((raw, "A slice of the synthetic image"), (objects, "Labels, and seams")):
        axes.set(title=title, xticks=[], yticks=[])
    for seam in seams:
        objects.axhline(seam - 0.5, color="k", linestyle=":", linewidth=1)
    sizes.plot([2.5, 4.5], [2.5, 4.5], "0.7", radii, measured, "C0.")
    sizes.set(title="Radii, in voxels", xlabel="drawn", ylabel="measured", box_aspect=1)
