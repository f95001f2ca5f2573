"""PyTorch's own projects, and which of their versions go together."""

from pathlib import Path

from felloe.settings import Table, convert, read_toml


class _Cxx11Abi(Table, frozen=True):
    systems: tuple[str, ...]
    since: str
    earlier_platforms: tuple[str, ...]


class _PyTorch(Table, frozen=True):
    leader: str
    companions: tuple[str, ...]
    tritons: tuple[str, ...]
    label_noise: frozenset[str]
    cxx11_abi: _Cxx11Abi
    pairs: dict[str, tuple[str, ...]]


PYTORCH = convert(read_toml(Path(__file__).with_name("pytorch.toml")), _PyTorch, "felloe's table of PyTorch")
TORCH = PYTORCH.leader
TORCH_PROJECTS = frozenset((TORCH, *PYTORCH.companions, *PYTORCH.tritons))
