"""Figures of what masks and corruptions do to frames."""

import math
from dataclasses import replace

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from evaluation.charts import FROZEN_LINE, figure, gallery, line_style
from evaluation.corruptions import CLEAN
from evaluation.inspect.subject import Subject
from m2a.adapt.masks import FAMILIES, Family, Masker
from m2a.models.vit import token_size

COLUMNS = 5
RINGS = 24
MOST_FRAMES = 64  # a mean spectrum has settled by then


def views(subject: Subject) -> Figure:
    name, settings = subject.corruptions[0], subject.state.settings
    shares = [f"{t * settings.mask_step:.0%} masked" for t in range(settings.views)]
    chart, cells = gallery(f"Each family's views, in {name}", shares, list(FAMILIES))
    preprocessing = subject.model.preprocessing
    images = preprocessing.normalise(subject.frames(name, [0]))
    for family, column in zip(FAMILIES, cells.T, strict=True):
        for view, axes in zip(_masker(subject, family).views(images), column, strict=True):
            axes.imshow(preprocessing.picture(view[0]))
    return chart


def spectra(subject: Subject) -> Figure:
    found = {name: spectrum(_some(subject, name)) for name in subject.domains}
    columns = min(len(found), 4)
    rows = math.ceil(len(found) / columns)
    chart = figure(
        "Mean spectra, with the lowest frequency in the middle", 2.2 * columns + 2, 2.3 * rows + 0.6
    )
    least, most = torch.stack(list(found.values())).aminmax()
    for place, (name, values) in enumerate(found.items(), start=1):
        axes = chart.add_subplot(rows, columns, place, xticks=[], yticks=[])
        axes.set_title("clean" if name == CLEAN else name)
        picture = axes.imshow(
            torch.fft.fftshift(values), "viridis", vmin=float(least), vmax=float(most)
        )
    chart.colorbar(picture, ax=chart.axes, label="log(1 + magnitude)", shrink=0.8)
    return chart


def radial_spectra(subject: Subject) -> Figure:
    names = subject.corruptions
    groups = [names[start : start + COLUMNS] for start in range(0, len(names), COLUMNS)]
    chart = figure("Radial spectra", max(4.2 * len(groups), 6), 4.2)
    radii = (np.arange(RINGS) + 0.5) / RINGS
    clean = radial(spectrum(_some(subject, CLEAN)))
    panels = chart.subplots(1, len(groups), sharey=True, squeeze=False)[0]
    for axes, group in zip(panels, groups, strict=True):
        axes.plot(radii, clean, label="clean", **FROZEN_LINE)
        for place, name in enumerate(group):
            values = radial(spectrum(_some(subject, name)))
            axes.plot(radii, values, label=name, markevery=(place, COLUMNS), **line_style(place))
        axes.axvline(subject.state.settings.cutoff, color="0.6", linewidth=0.8)
        axes.set_xlabel("radius; the line parts the low band from the high")
        axes.legend()
    panels[0].set_ylabel("log(1 + magnitude)")
    return chart


def removed_shares(subject: Subject) -> Figure:
    names, settings = subject.corruptions, subject.state.settings
    share, clean = (settings.views - 1) * settings.mask_step, _some(subject, CLEAN)
    table = np.array([
        [100 * removed_energy(_masker(subject, family), change, share) for family in FAMILIES]
        for change in (_some(subject, name) - clean for name in names)
    ])  # fmt: skip
    title = f"Share of each corruption's energy that a {share:.0%} mask removes, %"
    chart = figure(title, 7, 1.2 + 0.33 * len(names))
    axes = chart.add_subplot()
    axes.imshow(table, "Blues", vmin=0, aspect="auto")
    axes.set_xticks(range(len(FAMILIES)), list(FAMILIES))
    axes.set_yticks(range(len(names)), names)
    axes.grid(False)
    for (row, column), value in np.ndenumerate(table):
        colour = "white" if value > 0.6 * table.max() else "black"
        axes.text(column, row, f"{value:.1f}", ha="center", va="center", color=colour)
    return chart


def spectrum(images: Tensor) -> Tensor:
    magnitudes: Tensor = torch.fft.fft2(images, norm="ortho").abs()
    return magnitudes.log1p().mean((0, 1))


def radial(values: Tensor) -> Tensor:
    """Means in rings. The radius is 1 at the spectrum's corner, as it is for the masks."""
    u, v = (side * torch.fft.fftfreq(side) for side in values.shape)
    radii = torch.hypot(u[:, None], v) / math.hypot(*values.shape) * 2
    rings = (radii * RINGS).long().clamp(max=RINGS - 1).flatten()
    return rings.bincount(values.flatten(), RINGS) / rings.bincount(minlength=RINGS)


def removed_energy(masker: Masker, changes: Tensor, share: float) -> float:
    """A mask is linear, so it can be applied to the corruption's change alone."""
    left = torch.stack([masker.mask(change, share) for change in changes])
    return ((changes - left).square().sum() / changes.square().sum().clamp(min=1)).item()


def _masker(subject: Subject, family: Family) -> Masker:
    settings = replace(subject.state.settings, family=family)
    generator = torch.Generator().manual_seed(settings.seed)
    return Masker(settings, generator, token_size(subject.model.backend.network))


def _some(subject: Subject, name: str) -> Tensor:
    return subject.frames(name, range(min(len(subject.domains[name]), MOST_FRAMES))).float()
