"""Describes the library's names and signatures, and says where a description no longer holds."""

import importlib
import inspect
from inspect import Parameter

# The manual gives these, so their classes are pinned with their attributes.
DOCUMENTED = ["felloe", "felloe.jit", "felloe.index", "felloe.install", "felloe.hardware", "felloe.backend"]
# Of these, the exported names and the signatures of functions are pinned.
EXPORTING = ["felloe.bundle", "felloe.verify", "felloe.sdk", "felloe.wheel", "felloe.binary", "felloe.cli"]
# The classes that a program constructs. It only receives the others.
CONSTRUCTED = ("Options", "Request", "Error", "Finding", "Gpu", "Machine")

_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
_LITERALS = (type(None), bool, int, float, str, tuple)


def describe_api():
    described = {}
    for module_name in DOCUMENTED + EXPORTING:
        module = importlib.import_module(module_name)
        for name in module.__all__:
            value = getattr(module, name)
            entry = described[f"{module_name}:{name}"] = {}
            if inspect.isfunction(value):
                entry["parameters"] = _describe_parameters(value)
            elif inspect.isclass(value) and module_name in DOCUMENTED:
                entry.update(_describe_class(value))
    return described


def _describe_class(cls):
    inherited = dir(Exception)
    attributes = [name for name in dir(cls) if not name.startswith("_") and name not in inherited]
    methods = [name for name in attributes if inspect.isfunction(getattr(cls, name))]
    described = {
        "bases": [
            base.__name__ for base in cls.__mro__[1:] if base.__name__.endswith(("Error", "Exception"))
        ],
        "attributes": attributes,
        "methods": {name: _describe_parameters(getattr(cls, name)) for name in methods},
    }
    if cls.__name__.endswith(CONSTRUCTED):
        described["parameters"] = _describe_parameters(cls)
    return described


def _describe_parameters(function):
    """Return each parameter as `KIND`, or `KIND = DEFAULT`. A default that is no literal shows as `...`."""
    described = {}
    for name, parameter in inspect.signature(function).parameters.items():
        described[name] = parameter.kind.name.lower()
        if isinstance(parameter.default, _LITERALS):
            described[name] += f" = {parameter.default!r}"
        elif parameter.default is not Parameter.empty:
            described[name] += " = ..."
    return described


def broken_promises(qualified_name, pinned):
    """Yield each way in which a program that used this name as pinned would now fail."""
    module_name, name = qualified_name.split(":")
    module = importlib.import_module(module_name)
    if name not in module.__all__ or not hasattr(module, name):
        yield "is not exported"
        return
    value = getattr(module, name)
    if "parameters" in pinned:
        yield from broken_calls(value, pinned["parameters"])
    for base in pinned.get("bases", []):
        if base not in [each.__name__ for each in value.__mro__]:
            yield f"is no longer a {base}"
    for attribute in pinned.get("attributes", []):
        if not hasattr(value, attribute) and attribute not in inspect.get_annotations(value):
            yield f"lacks the attribute {attribute}"
    for method, parameters in pinned.get("methods", {}).items():
        if hasattr(value, method):
            yield from (
                f"{method}() {problem}" for problem in broken_calls(getattr(value, method), parameters)
            )


def broken_calls(function, pinned):
    """Yield each way in which a call that fitted the pinned parameters no longer fits, or means the same."""
    present = _describe_parameters(function)
    for position, (name, was) in enumerate(pinned.items()):
        if name not in present:
            yield f"lacks the parameter {name}"
            continue
        old_kind, _, old_default = was.partition(" = ")
        new_kind, _, new_default = present[name].partition(" = ")
        if new_kind not in (old_kind, "positional_or_keyword"):
            yield f"takes {name} as {new_kind}"
        elif old_kind.startswith("positional") and list(present).index(name) != position:
            yield f"takes {name} in another position"
        if old_default and not new_default:
            yield f"requires {name}"
        elif old_default not in ("", "...") and new_default != old_default:
            yield f"has the default {new_default} for {name}, not {old_default}"
    for name, parameter in inspect.signature(function).parameters.items():
        if name not in pinned and parameter.default is Parameter.empty and parameter.kind not in _VARIADIC:
            yield f"requires the new parameter {name}"
