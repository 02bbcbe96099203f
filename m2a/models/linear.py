"""A frozen linear layer whose matrix product oneDNN runs, in fp32 or in int8.

oneDNN comes with torch, and these are the operations that `torch.compile` calls on a CPU. Calling
them directly needs neither a compiler nor minutes at start-up.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# Without VNNI, a CPU adds two products of bytes in 16 bits, and larger weights would overflow that.
LARGEST_WEIGHT = 63
LARGEST_INPUT = 127
ZERO = 128  # of the inputs, which oneDNN takes as unsigned bytes
USUAL_TOKENS = 1024  # of a pass; it only guides how the weights are laid out


class Product:
    """In fp32. `packed` keeps a copy of the weights in the order that the kernel reads them."""

    def __init__(self, layer: nn.Linear, packed: bool) -> None:
        self.arguments = layer.weight, layer.bias, packed
        self._prepare(*self.arguments)

    def _prepare(self, weight: Tensor, bias: Tensor | None, packed: bool) -> None:
        self.weight = torch.ops.mkldnn._reorder_linear_weight(weight) if packed else weight
        self.bias = bias

    def __call__(self, x: Tensor, gelu: bool) -> Tensor:
        after: tuple[Any, ...] = ("gelu", [], "none") if gelu else ("none", [], "")
        result: Tensor = torch.ops.mkldnn._linear_pointwise(x, self.weight, self.bias, *after)
        return result

    def __deepcopy__(self, memo: Any) -> None:
        """A network is copied to be given other weights, which this wouldn't follow."""

    def __getstate__(self) -> Any:
        return self.arguments  # packed weights can't be pickled

    def __setstate__(self, arguments: Any) -> None:
        self.arguments = arguments
        self._prepare(*arguments)


class Int8Product(Product):
    """Each token has a scale of its own, so no frame's answer depends on another's in its pass."""

    def _prepare(self, weight: Tensor, bias: Tensor | None, packed: bool) -> None:
        weight = weight.float()
        self.scales = _scales(weight, LARGEST_WEIGHT)[:, 0]
        levels = (weight / self.scales[:, None]).round()
        usual_input = [USUAL_TOKENS, weight.shape[1]]
        self.weight = torch.ops.onednn.qlinear_prepack(levels.to(torch.int8), usual_input)
        self.zeros = torch.zeros(len(weight), dtype=torch.int64)
        self.offsets = -ZERO * levels.sum(1) * self.scales
        self.bias = torch.zeros(len(weight)) if bias is None else bias.float()

    def __call__(self, x: Tensor, gelu: bool) -> Tensor:
        scales = _scales(x, LARGEST_INPUT)
        levels = torch.addcdiv(torch.tensor(ZERO + 0.5), x, scales).to(torch.uint8)
        y: Tensor = torch.ops.onednn.qlinear_pointwise(
            *(levels, 1.0, 0),
            *(self.weight, self.scales, self.zeros, self.offsets),
            *(1.0, 0, torch.float32, "none", [], ""),
        )
        assert self.bias is not None
        torch.addcmul(self.bias, y, scales, out=y)
        return torch.ops.aten.gelu_(y) if gelu else y


class FrozenLinear(nn.Linear):
    """It takes over a layer's parameters, and the GELU after it if there is one."""

    def __init__(self, layer: nn.Linear, product: Product, gelu: bool = False) -> None:
        super().__init__(layer.in_features, layer.out_features, device="meta")
        self.weight, self.bias = layer.weight, layer.bias
        self.product: Product | None = product
        self.gelu = gelu

    def forward(self, x: Tensor) -> Tensor:
        if self.product and not (x.requires_grad or torch.compiler.is_compiling()):
            return self.product(x, self.gelu)
        x = super().forward(x)
        return F.gelu(x) if self.gelu else x


def _scales(rows: Tensor, largest: int) -> Tensor:
    most = torch.maximum(rows.amax(-1, keepdim=True), -rows.amin(-1, keepdim=True))
    return most.float().clamp(min=1e-12) / largest
