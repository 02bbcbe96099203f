"""A frozen linear layer whose matrix products oneDNN runs, in fp32 or in int8.

oneDNN comes with torch, and these are the operations that `torch.compile` calls on a CPU. Calling
them directly needs neither a compiler nor a minute at start-up.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

# Without VNNI, a CPU adds two products of bytes in 16 bits, and larger weights would overflow that.
LARGEST_WEIGHT = 63
LARGEST_INPUT = 127
ZERO = 128  # of the inputs, which oneDNN takes as unsigned bytes
USUAL_TOKENS = 1024  # of a pass; it only guides how the weights are laid out


class Product:
    """In fp32. `packed` keeps copies of the weights in the order that the kernels read them."""

    def __init__(self, layer: nn.Linear, packed: bool) -> None:
        self.layer, self.packed = layer, packed
        self.weight: Tensor = layer.weight
        if packed:
            self.weight = torch.ops.mkldnn._reorder_linear_weight(layer.weight)
            self.transposed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.T.contiguous())
        self.copied_bytes = 2 * packed * layer.weight.nbytes

    def __call__(self, x: Tensor, gelu: bool) -> Tensor:
        return _linear(x, self.weight, self.layer.bias, gelu)

    def __deepcopy__(self, memo: Any) -> None:
        """A network is copied to be given other weights, which this wouldn't follow."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.layer, self.packed)  # packed weights can't be pickled


class Int8Product(Product):
    """Each token has a scale of its own, so no frame's answer depends on another's in its pass."""

    def __init__(self, layer: nn.Linear, packed: bool = False) -> None:
        super().__init__(layer, packed=False)  # a gradient is taken with the layer's own weights
        weight = layer.weight.float()
        self.scales = _scales(weight, LARGEST_WEIGHT)[:, 0]
        levels = (weight / self.scales[:, None]).round()
        usual_input = [USUAL_TOKENS, layer.in_features]
        self.weight = torch.ops.onednn.qlinear_prepack(levels.to(torch.int8), usual_input)
        self.zeros = torch.zeros(layer.out_features, dtype=torch.int64)
        self.offsets = -ZERO * levels.sum(1) * self.scales
        self.bias = torch.zeros(()) if layer.bias is None else layer.bias.float()
        self.copied_bytes = weight.numel()

    def __call__(self, x: Tensor, gelu: bool) -> Tensor:
        scales = _scales(x, LARGEST_INPUT)
        levels = torch.addcdiv(torch.tensor(ZERO + 0.5), x, scales).to(torch.uint8)
        y: Tensor = torch.ops.onednn.qlinear_pointwise(
            *(levels, 1.0, 0),
            *(self.weight, self.scales, self.zeros, self.offsets),
            *(1.0, 0, torch.float32, "none", [], ""),
        )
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
        product = None if torch.compiler.is_compiling() else self.product
        if product and not x.requires_grad:
            return product(x, self.gelu)
        x = _WithGradient.apply(x, product) if product and product.packed else super().forward(x)
        return F.gelu(x) if self.gelu else x


class _WithGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, product: Product) -> Tensor:
        ctx.transposed = product.transposed
        return product(x, gelu=False)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _linear(gradient, ctx.transposed, None, gelu=False), None


def copied_bytes(network: nn.Module) -> int:
    """What its layers' products hold beside the network's own weights."""
    layers = (layer for layer in network.modules() if isinstance(layer, FrozenLinear))
    return sum(layer.product.copied_bytes for layer in layers if layer.product)


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None, gelu: bool) -> Tensor:
    after: tuple[Any, ...] = ("gelu", [], "none") if gelu else ("none", [], "")
    result: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, *after)
    return result


def _scales(rows: Tensor, largest: int) -> Tensor:
    most = torch.maximum(rows.amax(-1, keepdim=True), -rows.amin(-1, keepdim=True))
    return most.float().clamp(min=1e-12) / largest
