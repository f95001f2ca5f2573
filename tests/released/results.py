"""Runs each command and each function of the library, and describes the shape of what comes back."""

import dataclasses
import os
import shutil
import venv
from pathlib import Path

import felloe as library
from felloe import hardware, index, install, jit
from released import STORED
from released.workshop import add_release, felloe, serving, write_files

KFD_NODE = "simd_count 416\ngfx_target_version 110000\nvendor_id 4098\ndevice_id 29772\n"
INSTALL = "install --index-url {url} --sdk acme.toml --python env --sysroot no-gpu"

# They run in this order in one folder, each with --json.
COMMANDS = [
    "bundle @acme --sdk acme.toml=sdk --add-path host --local x -w bundled",
    "repair @plain --add-path host --dry-run",
    "bundle @plain --add-path host --max-size 100",
    "bundle @plain",
    "bundle absent.whl",
    "relocate @whole --set-rpath '*.so*=$ORIGIN' --unversion nothing",
    "retag @untidy --local x",
    "retag @pure --no-such-flag",
    "slim @bundled --sdk acme.toml --gpu chip10 -w slimmed",
    "split @bundled --sdk acme.toml --gpu chip10 --gpu chip20 -w split",
    "slim absent.whl --gpu sm_90",
    "merge @plain @arm",
    "inspect @bundled --sdk acme.toml",
    "inspect @bundled --why libbase*",
    "inspect @plain",
    "inspect host/libutil9.so.2",
    "inspect absent.whl",
    "verify @bundled --sdk acme.toml",
    'verify @bundled --sdk acme.toml --no-sandbox --run "import ctypes, demo;'
    " ctypes.CDLL(demo.__path__[0] + '/ext.so')\"",
    "verify @plain",
    "verify @pure --no-sandbox --import absent",
    "verify absent.whl",
    "index house -o site --sdk acme.toml",
    "index --check site",
    "index --check broken-site",
    "index absent -o other-site",
    "detect --sysroot gpu",
    "detect --sysroot no-gpu",
    f"{INSTALL} --dry-run",
    f"{INSTALL} --dry-run --sdk-version 9",
    f"{INSTALL} --installer uv",
    "verify --env env",
    "install --check --python empty-env --sysroot no-gpu",
    "jit build op.c",
    "jit build absent.c",
    "jit list",
    "jit prune --max-size 0",
    "new project --device acme",
    "new extension --extension myops",
    "new project --device acme --recipe absent.toml",
    "no-such-command",
]


def observe_results():
    """Return the shapes of the commands' JSON, and the records that the library returns."""
    _lay_out()
    commands = {}
    with serving("site") as url:
        for command in COMMANDS:
            outcome = felloe(f"{command.replace('{url}', url)} --json")
            commands[command] = {"status": outcome.status, "json": outcome.json}
        return commands, _call_library(url)


def _lay_out():
    add_release("house", 0)
    shutil.copytree(STORED["0.1.0"] / "site", "broken-site", ignore=shutil.ignore_patterns("*.whl"))
    write_files(".", {"op.c": "int op(void) { return 1; }\n", "no-gpu/empty": ""})
    write_files("gpu/sys/class/kfd/kfd/topology/nodes/1", {"properties": KFD_NODE})
    venv.create("env", symlinks=True)
    venv.create("empty-env", symlinks=True)


def _call_library(url):
    (plain,) = Path("plain").iterdir()
    (bundled,) = Path("bundled").iterdir()
    code = "import ctypes, demo; ctypes.CDLL(demo.__path__[0] + '/ext.so')"
    machine = hardware.detect(sysroot="gpu")
    choice = install.choose(install.Request(index_url=url, sdk="acme.toml", python="env", sysroot="no-gpu"))
    return {
        "bundle_wheel": library.bundle_wheel(plain, library.BundleOptions(add_path="host", local="x")),
        "verify_wheels": library.verify_wheels([bundled], library.VerifyOptions(run=code, no_sandbox=True)),
        "verify_environment": library.verify_environment("env"),
        "slim_wheel": library.slim_wheel(bundled, library.SlimOptions(gpu="chip10", sdk="acme.toml")),
        "inspect_path": library.inspect_path(bundled),
        "index.publish": index.publish("house", "site"),
        "hardware.detect": machine,
        "install.recommend": install.recommend(machine),
        "install.choose": choice,
        "install.check": install.check(choice),
        "jit.build": jit.build("op.c"),
        "jit.list_cache": jit.list_cache(),
    }


def describe_shape(value, shown):
    """Return the keys or fields of a value that the manual has `shown`, nested, with a type at each leaf."""
    if isinstance(value, dict):
        return {key: describe_shape(item, shown) for key, item in value.items() if key in shown}
    fields = _field_names(value)
    if fields:
        return {name: describe_shape(getattr(value, name), shown) for name in fields if name in shown}
    if isinstance(value, list | tuple):
        shapes = [describe_shape(item, shown) for item in value]
        # The fullest item stands for them all.
        return sorted(shapes, key=lambda shape: (len(str(shape)), str(shape)))[-1:]
    return _type_name(value)


def _field_names(value):
    if dataclasses.is_dataclass(value):
        return [field.name for field in dataclasses.fields(value)]
    return getattr(value, "__struct_fields__", None) or getattr(value, "_fields", None)


def _type_name(value):
    if isinstance(value, os.PathLike):
        return "path"
    if isinstance(value, bool):
        return "bool"
    if isinstance(value, int | float):
        return "number"
    if isinstance(value, str):
        return "text"
    return "any"


def lost_from(value, shape, place=""):
    """Return a line for each part of a pinned shape that `value` lacks."""
    if isinstance(shape, dict):
        lost = []
        for key, inner in shape.items():
            try:
                item = value[key] if isinstance(value, dict) else getattr(value, key)
            except (KeyError, AttributeError):
                lost.append(f"{place}.{key} is gone")
            else:
                lost += lost_from(item, inner, f"{place}.{key}")
        return lost
    if isinstance(shape, list):
        if not isinstance(value, list | tuple):
            return [f"{place} is no longer a list"]
        if not shape:
            return []
        attempts = [lost_from(item, shape[0], f"{place}[]") for item in value]
        return min(attempts, key=len, default=[f"{place} is empty"])
    if shape not in ("any", _type_name(value)):
        return [f"{place} was {shape}, and is {value!r}"]
    return []
