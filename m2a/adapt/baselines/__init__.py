"""The published methods that M2A is compared with. Each keeps its own settings and tensors."""

from pkgutil import resolve_name

import torch

from m2a.adapt.method import Method
from m2a.models.model import Model

CLASSES = {
    "pseudo-label": "tent:PseudoLabel",
    "tent": "tent:Tent",
    "sar": "sar:SAR",
    "deyo": "deyo:DeYO",
    "roid": "roid:ROID",
    "rem": "rem:REM",
    "rdumb": "rdumb:RDumb",
    "cotta": "cotta:CoTTA",
    "rotta": "rotta:RoTTA",
    "petal": "petal:PETAL",
    "vida": "vida:ViDA",
    "vdp": "vdp:VDP",
    "continual-mae": "continual_mae:ContinualMAE",
    "dpcore": "dpcore:DPCore",
    "paid": "paid:PAID",
    "spa": "spa:SPA",
    "tca": "tca:TCA",
}
BASELINES: dict[str, Method] = {
    name: resolve_name(f"{__name__}.{kind}")() for name, kind in CLASSES.items()
}
WHOLE_MODEL_COPIES = 4  # in such a stream: its weights, its teacher, and Adam's two moments


def whole_state_bytes(model: Model, refused: dict[str, str]) -> int:
    """Of the largest stream that trains all weights, or 0 if no such method fits the model."""
    methods = [m for name, m in BASELINES.items() if m.trains_whole_model and name not in refused]
    if not methods:
        return 0
    added = max(sum(map(torch.numel, m.added_parameters(model).values())) for m in methods)
    own = sum(map(torch.numel, model.backend.network.parameters()))
    return 4 * WHOLE_MODEL_COPIES * (own + added)
