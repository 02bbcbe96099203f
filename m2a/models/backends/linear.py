"""A frozen linear layer whose matrix products oneDNN runs, in fp32 or in int8.

oneDNN comes with torch, and these are the operations that `torch.compile` calls on a CPU. Calling
them directly needs neither a compiler nor a minute at start-up.
"""

from functools import partial
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

Form = Literal["plain", "packed", "int8"]

# Without VNNI, a CPU adds two products of bytes in 16 bits, and larger weights would overflow that.
LARGEST_WEIGHT = 63
LARGEST_INPUT = 127
ZERO = 128  # of the inputs, which oneDNN takes as unsigned bytes
USUAL_TOKENS = 1024  # of a pass; it only guides how the weights are laid out


class Matrix:
    """In fp32. `packed` copies the weights into the order that the kernels read them in."""

    def __init__(self, weight: Tensor, bias: Tensor | None, packed: bool) -> None:
        self.weight, self.bias = weight, bias
        if packed:
            self.weight = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous())
        self.copied_bytes = packed * weight.nbytes

    def __call__(self, x: Tensor, gelu: bool = False) -> Tensor:
        after: tuple[Any, ...] = ("gelu", [], "none") if gelu else ("none", [], "")
        y: Tensor = torch.ops.mkldnn._linear_pointwise(x, self.weight, self.bias, *after)
        return y


class Int8Matrix:
    """Each token has a scale of its own, so no frame's result depends on another's in its pass."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        weight = weight.float().contiguous()
        self.scales = _scales(weight, LARGEST_WEIGHT)[:, 0]
        levels = (weight / self.scales[:, None]).round()
        usual_input = [USUAL_TOKENS, weight.shape[1]]
        self.weight = torch.ops.onednn.qlinear_prepack(levels.to(torch.int8), usual_input)
        self.zeros = torch.zeros(len(weight), dtype=torch.int64)
        self.offsets = -ZERO * levels.sum(1) * self.scales
        self.bias = None if bias is None else bias.float()
        self.copied_bytes = weight.numel()

    def __call__(self, x: Tensor, gelu: bool = False) -> Tensor:
        scales = _scales(x, LARGEST_INPUT)
        # Torch converts floats to signed bytes four times as fast as to unsigned ones.
        levels = (x / scales).round_().to(torch.int8).view(torch.uint8).bitwise_xor_(ZERO)
        y: Tensor = torch.ops.onednn.qlinear_pointwise(
            *(levels, 1.0, 0),
            *(self.weight, self.scales, self.zeros, self.offsets),
            *(1.0, 0, torch.float32, "none", [], ""),
        )
        y = y.mul_(scales) if self.bias is None else torch.addcmul(self.bias, y, scales, out=y)
        return torch.ops.aten.gelu_(y) if gelu else y


class Products:
    """A layer's product, and its gradient's. Without a `backward`, torch takes the gradient."""

    def __init__(self, layer: nn.Linear, form: Form) -> None:
        self.layer, self.form = layer, form
        matrix = Int8Matrix if form == "int8" else partial(Matrix, packed=form == "packed")
        self.forward = matrix(layer.weight, layer.bias)
        self.backward = None if form == "plain" else matrix(layer.weight.T, None)
        self.copied_bytes = 2 * self.forward.copied_bytes

    def __deepcopy__(self, memo: Any) -> None:
        """A network is copied to be given other weights, which these wouldn't follow."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.layer, self.form)  # packed weights can't be pickled


class FrozenLinear(nn.Linear):
    """It takes over a layer's parameters, and the GELU after it if there is one."""

    def __init__(self, layer: nn.Linear, form: Form, gelu: bool = False) -> None:
        super().__init__(layer.in_features, layer.out_features, device="meta")
        self.weight, self.bias = layer.weight, layer.bias
        self.products: Products | None = Products(layer, form)
        self.gelu = gelu

    def forward(self, x: Tensor) -> Tensor:
        ours = None if torch.compiler.is_compiling() else self.products
        if ours and not x.requires_grad:
            return ours.forward(x, self.gelu)
        x = _WithGradient.apply(x, ours) if ours and ours.backward else super().forward(x)
        return F.gelu(x) if self.gelu else x


class _WithGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, products: Products) -> Tensor:
        ctx.products = products
        return products.forward(x)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.products.backward(gradient), None


def copied_bytes(network: nn.Module) -> int:
    """What its layers' products hold beside the network's own weights."""
    layers = (layer for layer in network.modules() if isinstance(layer, FrozenLinear))
    return sum(layer.products.copied_bytes for layer in layers if layer.products)


def _scales(rows: Tensor, largest: int) -> Tensor:
    most = torch.maximum(rows.amax(-1, keepdim=True), -rows.amin(-1, keepdim=True))
    return most.float().clamp(min=1e-30) / largest
