"""Custom ops for PyTorch. Importing this package registers them, as `torch.ops.myops`."""

from .ops import scale_add
from .version import __version__

__all__ = ["__version__", "scale_add"]
