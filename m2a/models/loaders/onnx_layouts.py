"""Which layout an ONNX detector has, going by what it gives for a frame of noise."""

import torch

from m2a.errors import ModelError
from m2a.models.backends.onnx import Session
from m2a.models.decoders import LAYOUTS, decoders_of
from m2a.models.decoders.base import Canvas
from m2a.models.decoders.boxes import BoxDecoder, of_frame
from m2a.models.loaders.onnx_metadata import Metadata


def fitting_layouts(
    session: Session, metadata: Metadata, size: tuple[int, int]
) -> dict[str, BoxDecoder]:
    canvas = Canvas(session.rows or 1, *size, (0, 0, size[1], size[0]))
    kinds = [(layout, kind) for layout in LAYOUTS for kind in decoders_of(layout)]
    kinds = [pair for pair in kinds if pair[1].other_inputs(canvas).keys() == session.others.keys()]
    if not kinds:
        raise ModelError(f"{metadata.name} takes {session.takes}, which no layout does")
    noise = torch.rand(canvas.frames, 3, *size, generator=torch.Generator())
    sample = of_frame(session.run(noise, kinds[0][1].other_inputs(canvas)), 0)
    decoders = ((layout, kind(metadata, sample, canvas)) for layout, kind in kinds)
    return {layout: decoder for layout, decoder in decoders if decoder.fits()}


def stated_layout(fitting: dict[str, BoxDecoder]) -> str | None:
    """The one that the file tells for certain."""
    certain = [layout for layout, each in fitting.items() if each.is_certain() and _named(each)]
    return certain[0] if len(certain) == 1 else None


def _named(decoder: BoxDecoder) -> bool:
    """Whether it has as many classes as the file has names, where both are known."""
    names, classes = decoder.metadata.names(), decoder.count_classes()
    return not (names and classes) or len(names) == classes
