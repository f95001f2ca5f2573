"""Building a command's argument parser from its options record, and reading a command line with it."""

import argparse
from collections.abc import Sequence
from typing import Any

from felloe.cli.invocation import Operand
from felloe.errors import SettingsError
from felloe.settings import COMMON_SETTINGS, Layer, Options, Setting, grouped_settings, settings_of
from felloe.spelling import did_you_mean


class _AddToLayer(argparse.Action):
    """Notes a flag in the command line's layer. Defaults and types are applied when the layers are merged."""

    def __init__(self, *args: Any, setting: Setting, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._setting = setting

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: object,
        option_string: str | None = None,
    ) -> None:
        layer = vars(namespace).setdefault("layer", Layer())
        value = self.const if self.nargs == 0 else values
        layer.add(self._setting, value, str(option_string))


def add_arguments(parser: argparse.ArgumentParser, kind: type[Options], operands: Sequence[Operand]) -> None:
    """Give `parser` the command's operands, a flag for each of its settings, and the common flags."""
    usage = ["%(prog)s [FLAG...]"]
    for position, operand in enumerate(operands):
        parser.add_argument(
            f"operand{position}", nargs=operand.count, metavar=operand.metavar, help=operand.help, default=[]
        )
        usage.append(
            {None: "{}", "?": "[{}]", "*": "[{}...]", "+": "{}..."}[operand.count].format(operand.metavar)
        )
    parser.usage = " ".join(usage)

    groups = grouped_settings(kind)
    groups[""] += COMMON_SETTINGS
    taken = long_flags(kind, hidden_too=True)
    for title, settings in groups.items():
        group = parser.add_argument_group(title) if title else parser
        for setting in settings:
            for spellings, arguments in _arguments_for(setting, taken):
                group.add_argument(
                    *spellings, action=_AddToLayer, setting=setting, default=argparse.SUPPRESS, **arguments
                )


def parse_command_line(
    parser: argparse.ArgumentParser, kind: type[Options], words: list[str]
) -> tuple[Layer, list[str]]:
    """Return the flags that were typed, and the operands."""
    namespace, extra = parser.parse_known_args(words)
    for word in extra:
        if word.startswith("-"):
            flag = word.partition("=")[0]
            raise SettingsError(f"{parser.prog} has no flag {flag}", did_you_mean(flag, long_flags(kind)))
    if extra:
        # These are operands that follow a flag, as in `A.whl -w DIR B.whl`.
        namespace = parser.parse_intermixed_args(words)
    operands: list[str] = []
    for name, value in sorted(vars(namespace).items()):
        if name.startswith("operand"):
            operands += [value] if isinstance(value, str) else value
    return getattr(namespace, "layer", Layer()), operands


def _arguments_for(setting: Setting, taken: list[str]) -> list[tuple[list[str], dict[str, Any]]]:
    """Return the spellings of a setting in sets, each with its keywords for `add_argument`."""
    flag = setting.flag
    arguments: dict[str, Any]
    if setting.shape == "switch":
        arguments = {"nargs": 0, "const": True}
    elif flag.bare is not None:
        arguments = {"nargs": "?", "const": flag.bare, "metavar": setting.metavar}
    else:
        arguments = {"metavar": setting.metavar}

    spellings = [flag.short, setting.long] if flag.short else [setting.long]
    sets = [(spellings, arguments | {"help": _help_text(setting)})]
    if flag.aliases:
        sets.append((list(flag.aliases), arguments | {"help": argparse.SUPPRESS}))

    opposite = f"--{setting.opposite_key}"
    if setting.shape == "switch" and opposite not in taken:
        is_shown = setting.shows_opposite and not flag.hidden
        help_text = f"the opposite of {setting.long}" if is_shown else argparse.SUPPRESS
        sets.append(([opposite], {"nargs": 0, "const": False, "help": help_text}))
    return sets


def long_flags(kind: type[Options], *, hidden_too: bool = False) -> list[str]:
    """Return the command's long flags, without the opposites of its switches."""
    flags = ["--help"]
    for setting in (*settings_of(kind), *COMMON_SETTINGS):
        if hidden_too:
            flags += [setting.long, *setting.flag.aliases]
        elif not setting.flag.hidden:
            flags.append(setting.long)
    return flags


def _help_text(setting: Setting) -> str:
    if setting.flag.hidden:
        return argparse.SUPPRESS
    # argparse reads help as a format string.
    text = setting.description.replace("%", "%%")
    if setting.shape == "list":
        text += " [repeatable]"
    return text
