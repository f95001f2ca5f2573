"""Where felloe keeps files between runs. The JIT finds the same folder without these imports."""

import os
from pathlib import Path

from platformdirs import user_cache_dir


def cache_folder(name: str) -> Path:
    """`name` ends in the version of the format that is kept there."""
    return Path(os.environ.get("FELLOE_CACHE_DIR") or user_cache_dir("felloe")).expanduser().absolute() / name
