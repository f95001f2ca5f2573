"""The acme device for PyTorch. `import torch` loads it, so programs need not import this package."""

# The build generates both of these modules.
from _torch_acme_autoload import autoload

from .version import __version__

__all__ = ["__version__"]

autoload()
