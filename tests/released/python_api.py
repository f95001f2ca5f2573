"""Describes the library's names and signatures, and says where a description no longer holds."""

import importlib
import inspect
from inspect import Parameter

# The manual says that every other module is private.
PUBLIC_MODULES = [
    "felloe",
    "felloe.jit",
    "felloe.index",
    "felloe.install",
    "felloe.hardware",
    "felloe.backend",
]
# The classes that a program constructs. It only receives the others.
CONSTRUCTED = ("Options", "Request", "Error", "Finding", "Gpu", "Machine")

# A build front end calls the backend's hooks, whether or not the manual names them.
_HOOKS = ("build_", "get_requires_for_", "prepare_metadata_for_", "dynamic_")
# The manual has these words in another sense.
_NOT_MEANT = ("COMMAND", "of")
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
_LITERALS = (type(None), bool, int, float, str, tuple)


def describe_api(shown):
    """Describe the public modules, as far as their names are among the words that the manual has `shown`."""
    described = {}
    for module_name in PUBLIC_MODULES:
        module = importlib.import_module(module_name)
        for name in module.__all__:
            if name not in shown and not name.startswith(_HOOKS):
                continue
            value = getattr(module, name)
            entry = described[f"{module_name}:{name}"] = {}
            if inspect.isfunction(value):
                entry["parameters"] = _describe_parameters(value)
            elif inspect.isclass(value):
                entry.update(_describe_class(value, shown))
    return described


def _describe_class(cls, shown):
    hidden = _hidden_flags(cls)
    attributes = [
        name for name in dir(cls) if name in shown and name not in (*hidden, *_NOT_MEANT, *dir(Exception))
    ]
    methods = [name for name in attributes if inspect.isfunction(getattr(cls, name))]
    described = {
        "bases": [
            base.__name__ for base in cls.__mro__[1:] if base.__name__.endswith(("Error", "Exception"))
        ],
        "attributes": attributes,
        "methods": {name: _describe_parameters(getattr(cls, name)) for name in methods},
    }
    if cls.__name__.endswith(CONSTRUCTED):
        parameters = _describe_parameters(cls)
        described["parameters"] = {name: parameters[name] for name in parameters if name not in hidden}
    return described


def _hidden_flags(cls):
    """Return the fields that stand for other tools' flags, which the manual shows only on command lines."""
    from felloe.settings import Options, settings_of

    if not issubclass(cls, Options):
        return []
    return [setting.name for setting in settings_of(cls) if setting.flag.hidden]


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
        if name not in present and was.startswith("keyword_only") and "flags" in present:
            # The signature cannot show these. tests/index/test_publish.py passes each one.
            continue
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
