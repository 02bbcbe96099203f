"""Which layout an ONNX detector has, going by what it gives for a frame of noise."""

import torch

from m2a.errors import ModelError
from m2a.models.backends.onnx import Session
from m2a.models.decoders import LAYOUTS, decoders_of
from m2a.models.decoders.arrays import of_frame
from m2a.models.decoders.base import Canvas
from m2a.models.decoders.boxes import BoxDecoder
from m2a.models.loaders.onnx_graph import Graph
from m2a.models.loaders.onnx_metadata import Metadata

ULTRALYTICS_TASKS = ("detect", "segment", "pose", "semantic", "depth")  # that give no class


def box_decoder(
    session: Session,
    graph: Graph,
    metadata: Metadata,
    size: tuple[int, int] | None,
    layout: str | None,
) -> BoxDecoder | None:
    """None for what may be a classifier. `layout` is the user's."""
    name, outputs = metadata.name, session.inner.get_outputs()
    must_fit = layout or session.others or metadata.task in ULTRALYTICS_TASKS
    fitting = {}
    if must_fit or any(len(each.shape) == 3 for each in outputs):
        try:
            fitting = _fitting(session, metadata, size or BoxDecoder.preprocessing.size)
        except RuntimeError:
            if must_fit:  # or else it may be a classifier that takes only its own size
                raise
    # Without its metadata, an OBB export's angle would pass for one more class.
    is_turned = "yolov8" in fitting and "cos" in graph.last_operations(outputs[0].name)
    if is_turned or metadata.task == "obb":
        raise ModelError(f"{name} is an OBB export, and m2a reads only upright boxes")

    certain = [own for own, decoder in fitting.items() if _is_certain(decoder)]
    stated = certain[0] if len(certain) == 1 else None
    if stated and (metadata.task or metadata.stride):  # then its exporter has said so
        fitting = {stated: fitting[stated]}
    if (chosen := layout or stated) in fitting:
        return fitting[chosen]
    if fitting:
        cause = f"isn't in the layout {layout}" if layout else "doesn't say what its boxes mean"
        raise ModelError(f"{name} {cause}; give --layout {' or '.join(fitting)}")
    if must_fit:
        kind = f", a {metadata.task} export," if metadata.task else ""
        cause = f"isn't in the layout {layout}, or any other" if layout else "fits no --layout"
        raise ModelError(
            f"{name}{kind} {cause}: it takes {session.takes}; it gives {session.gives}"
        )
    return None


def _fitting(session: Session, metadata: Metadata, size: tuple[int, int]) -> dict[str, BoxDecoder]:
    canvas = Canvas(session.rows or 1, *size, (0, 0, size[1], size[0]))
    kinds = [(layout, kind) for layout in LAYOUTS for kind in decoders_of(layout)]
    kinds = [pair for pair in kinds if pair[1].other_inputs(canvas).keys() == session.others.keys()]
    if not kinds:
        return {}
    noise = torch.rand(canvas.frames, 3, *size, generator=torch.Generator())
    sample = of_frame(session.run(noise, kinds[0][1].other_inputs(canvas)), 0, canvas.frames)
    decoders = ((layout, kind(metadata, sample, canvas)) for layout, kind in kinds)
    return {layout: decoder for layout, decoder in decoders if decoder.fits()}


def _is_certain(decoder: BoxDecoder) -> bool:
    """It must also have as many classes as the file has names, where both are known."""
    names, classes = decoder.metadata.names(), decoder.count_classes()
    return decoder.is_certain() and (not (names and classes) or len(names) == classes)
