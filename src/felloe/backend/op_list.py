"""Explaining why torchgen refused a list of ops, which it reports only with a traceback."""

import re
from pathlib import Path

from felloe.errors import SettingsError
from felloe.spelling import did_you_mean

_OP_LISTS = ("supported", "autograd", "symint")
_KEYS = (
    *("backend", "class_name", "cpp_namespace", "extra_headers", "use_out_as_primary", "device_guard"),
    *("full_codegen", "non_native", "ir_gen", *_OP_LISTS),
)


def find_mistake(path: Path, torch_root: Path) -> SettingsError | None:
    """Return an error that names the mistake in a list of ops, if one is found.

    Ask only once torchgen has failed, so that no file is refused which some release of it takes.
    """
    import yaml

    try:
        table = yaml.safe_load(path.read_text(encoding="utf-8"))
    except UnicodeDecodeError:
        return SettingsError(f"{path} is not UTF-8 text", "save the file as UTF-8")
    except yaml.YAMLError as error:
        return SettingsError(f"{path} is not valid YAML: {error}", "mend that line, and indent with spaces")
    if not isinstance(table, dict):
        return None
    for key in table:
        if key not in _KEYS:
            return SettingsError(f"{path} has the unknown key {key!r}", did_you_mean(str(key), _KEYS))
    backend = table.get("backend")
    if not str(backend).startswith("PrivateUse"):
        return SettingsError(
            f"{path} gives {backend!r} as the backend",
            "write `backend: PrivateUse1`, whatever the device's name",
        )
    known = _op_names(torch_root)
    if not known:
        return None
    listed: list[str] = []
    for key in _OP_LISTS:
        if isinstance(table.get(key), list):
            listed += map(str, table[key])
    for op in listed:
        if op not in known:
            return SettingsError(f"{path} lists {op!r}, which is not one of torch's ops", _advice(op, known))
    return None


def _op_names(torch_root: Path) -> set[str]:
    catalogue = torch_root.parent / "torchgen/packaged/ATen/native/native_functions.yaml"
    if not catalogue.is_file():
        return set()
    text = catalogue.read_text(encoding="utf-8")
    # The forms that torchgen derives are named after `autogen`.
    lines = re.findall(r"^(?:- func| +autogen): ([^(\n]+)", text, re.MULTILINE)
    return {name.strip() for line in lines for name in line.split(",")}


def _advice(op: str, known: set[str]) -> str:
    stem = op.removeprefix("aten::").partition(".")[0]
    overloads = sorted(name for name in known if name.partition(".")[0] == stem)
    if overloads:
        return f"write one of: {', '.join(overloads)}"
    return did_you_mean(op, known, "name it as torchgen's native_functions.yaml does")
