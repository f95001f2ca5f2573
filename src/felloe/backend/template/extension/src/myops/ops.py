"""Each op's Python function, its fake kernel for `torch.compile`, and its gradient."""

import torch

# The build generates this module.
from ._torch_loader import load_library

load_library("myops_kernels")


def scale_add(x: torch.Tensor, y: torch.Tensor, alpha: float = 1.0) -> torch.Tensor:
    """Return `alpha * x + y`. The tensors have one shape, type and device."""
    return torch.ops.myops.scale_add(x, y, alpha)


@torch.library.register_fake("myops::scale_add")
def _scale_add_fake(x, y, alpha):
    """Describe the result without computing it."""
    torch._check(x.shape == y.shape)
    torch._check(x.dtype == y.dtype)
    torch._check(x.device == y.device)
    return x.new_empty(x.shape)


def _scale_add_save(ctx, inputs, output):
    ctx.alpha = inputs[2]


def _scale_add_backward(ctx, gradient):
    return gradient * ctx.alpha, gradient, None


torch.library.register_autograd("myops::scale_add", _scale_add_backward, setup_context=_scale_add_save)
