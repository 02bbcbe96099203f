"""How often each way to compute an answer gives the label of timm in fp32."""

from argparse import Namespace
from collections.abc import Callable

import torch
from torch import Tensor

from evaluation.speed.plain import Ours, Plain
from evaluation.speed.subject import Figures, Subject, pictures

AT_ONCE = 8


def measure(subject: Subject, options: Namespace) -> Figures:
    exact = Plain(subject._replace(precision="fp32"))
    frames = pictures(exact.preprocessing, range(options.frames), options.photos)

    def labels(infer: Callable[[Tensor], Tensor]) -> Tensor:
        return torch.cat(list(map(infer, frames.split(AT_ONCE)))).argmax(1)

    wanted = labels(exact.infer)
    for precision in dict.fromkeys([subject.precision, *options.also]):
        kinds = {"ours": Ours} | ({"timm": Plain} if precision == "bf16" else {})
        for name, kind in kinds.items():
            found = labels(kind(subject._replace(precision=precision)).infer)
            yield f"{name}, {precision}", {"same %": 100 * (found == wanted).float().mean().item()}
