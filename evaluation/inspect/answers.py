"""Figures of how a classifier answers, before and after adapting."""

from matplotlib.figure import Figure
from sklearn.manifold import TSNE
from torch import Tensor

from evaluation.charts import COLOURS, MARKERS, figure, gallery
from evaluation.inspect.subject import Subject

SHOWN_FRAMES = 5
NAMED_CLASSES = 10


def activation_maps(subject: Subject) -> Figure:
    name = subject.corruptions[0]
    frames = subject.frames(name, range(SHOWN_FRAMES))
    truths = [_label(subject, truth) for truth in subject.truths[:SHOWN_FRAMES]]
    title = f"Where the answer comes from (Grad-CAM, bright is more), in {name}"
    chart, cells = gallery(title, ["frame", *subject.sides], truths)
    for frame, column in zip(frames, cells.T, strict=True):
        for axes in column:
            axes.imshow(frame.permute(1, 2, 0))
        for side, axes in zip(subject.sides, column[1:], strict=True):
            axes.imshow(subject.activation_map(side, frame), "viridis", vmin=0, vmax=1, alpha=0.6)
            axes.set_xlabel(_answer(subject, subject.answers(side, frame[None])[0][0]))
    return chart


def features(subject: Subject) -> Figure:
    name, truths, sides = subject.corruptions[0], subject.truths, subject.sides
    frames, counts = subject.frames(name), truths.bincount()
    commonest = counts.argsort(descending=True)[: min(NAMED_CLASSES, int(counts.count_nonzero()))]
    chart = figure(f"Features by true class (t-SNE), in {name}", 4.8 * len(sides) + 2, 5)
    for side, axes in zip(sides, chart.subplots(1, len(sides), squeeze=False)[0], strict=True):
        probabilities, found = subject.answers(side, frames)
        embedding = TSNE(perplexity=min(30, len(frames) / 4), random_state=0)
        points = embedding.fit_transform(found.numpy())
        axes.scatter(*points.T, 6, "0.8")
        for place, index in enumerate(commonest.sort().values):
            axes.scatter(
                *points[(truths == index).numpy()].T,
                color=COLOURS[place % len(COLOURS)],
                marker=MARKERS[place % len(MARKERS)],
                label=_label(subject, index),
            )
        error = (probabilities.argmax(1) != truths).float().mean()
        axes.set(title=f"{side}: {error:.1%} error", xticks=[], yticks=[])
    chart.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    return chart


def least_confident(subject: Subject) -> Figure:
    names, side = subject.corruptions, subject.sides[-1]
    confidences = subject.answers(side, subject.frames(names[0]))[0].amax(1)
    places = confidences.argsort()[:SHOWN_FRAMES].tolist()
    title = f"The {side} model's least confident frames in {names[0]},\nunder each corruption"
    chart, cells = gallery(title, [_label(subject, t) for t in subject.truths[places]], names)
    for name, column in zip(names, cells.T, strict=True):
        frames = subject.frames(name, places)
        answers = subject.answers(side, frames)[0]
        for frame, answer, axes in zip(frames, answers, column, strict=True):
            axes.imshow(frame.permute(1, 2, 0))
            axes.set_xlabel(_answer(subject, answer))
    return chart


def _answer(subject: Subject, probabilities: Tensor) -> str:
    return f"{_label(subject, probabilities.argmax())} {probabilities.max():.0%}"


def _label(subject: Subject, index: Tensor) -> str:
    return subject.model.labels[int(index)].split(",")[0][:16]
