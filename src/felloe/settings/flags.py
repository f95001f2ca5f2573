"""How a field of an options record is spelled as a flag, a key and an environment variable."""

from collections import Counter
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec


class Flag(msgspec.Struct, frozen=True):
    """Makes a field a flag and a key, as in `wheel_dir: Annotated[str, Flag("where to write", "DIR")]`.

    The field's type decides the rest. A `bool` is a switch, a tuple may be repeated, and a `Literal` lists
    the choices. A field with no `Flag` is only an argument of the library.
    """

    help: str
    metavar: str = ""
    short: str = ""
    # The heading under which --help lists it.
    group: str = ""
    # Other tools' spellings, with their dashes. --help leaves them out, and the long ones are keys too.
    aliases: tuple[str, ...] = ()
    # A variable that gives the value when no flag, recipe or table does.
    env: str = ""
    # Accepted, but shown neither by --help nor in the manual.
    hidden: bool = False
    # The value that the flag has when it is typed without one.
    bare: str | None = None
    # A saved `key = ""` normally means that the key is not set. With this it means the empty text.
    keep_empty: bool = False


class Setting(msgspec.Struct, frozen=True):
    """A field that has a `Flag`, with what its type and default imply."""

    name: str
    key: str
    flag: Flag
    shape: Literal["switch", "single", "list"]
    default: object = None
    # What the text of one value becomes: str, int or float.
    value_type: type = str
    choices: tuple[str, ...] = ()

    @property
    def long(self) -> str:
        """The flag's main spelling."""
        return f"--{self.key}"

    @property
    def metavar(self) -> str:
        """What stands for the value in --help and in the manual."""
        return self.flag.metavar or "|".join(self.choices) or self.name.upper()

    @property
    def is_path(self) -> bool:
        """Whether the value names a file or a folder."""
        return any(word in self.metavar for word in ("DIR", "FILE", "PATH", "WHEEL", "SITE", "EXE"))

    @property
    def opposite_key(self) -> str:
        """The spelling that turns a switch off, so that a command line can undo a saved `true`."""
        if self.key.startswith("no-"):
            return self.key.removeprefix("no-")
        return f"no-{self.key}"

    @property
    def shows_opposite(self) -> bool:
        """Whether --help lists the opposite spelling too, as it does for a switch that is not off anyway."""
        return self.shape == "switch" and self.default is not False

    @property
    def description(self) -> str:
        """The help text, with the default if the text does not give it."""
        if "default" in self.flag.help:
            return self.flag.help
        defaults = []
        if self.flag.env:
            defaults.append(self.flag.env)
        if self.shape == "single" and self.default not in (None, ""):
            defaults.append(str(self.default).removesuffix(".0"))
        if not defaults:
            return self.flag.help
        return f"{self.flag.help} (default: {', else '.join(defaults)})"


@cache
def settings_of(kind: type[Any]) -> tuple[Setting, ...]:
    """Return the fields of an options record that have a `Flag`, inherited ones first."""
    settings = []
    for field in msgspec.structs.fields(kind):
        if get_origin(field.type) is not Annotated:
            continue
        annotation, *notes = get_args(field.type)
        for note in notes:
            if isinstance(note, Flag):
                settings.append(_describe(field, annotation, note))
    return tuple(settings)


def grouped_settings(kind: type[msgspec.Struct]) -> dict[str, list[Setting]]:
    """Return the settings under their headings: those with no heading, then the command's own groups.

    Groups that come from a base class, such as `output`, are shared with other commands and come last.
    """
    bases_with_group: Counter[str] = Counter()
    for base in kind.__mro__[1:]:
        if issubclass(base, msgspec.Struct):
            bases_with_group.update({setting.flag.group for setting in settings_of(base)})
    groups: dict[str, list[Setting]] = {"": []}
    for setting in sorted(settings_of(kind), key=lambda setting: bases_with_group[setting.flag.group]):
        groups.setdefault(setting.flag.group, []).append(setting)
    return groups


def _describe(field: msgspec.structs.FieldInfo, annotation: Any, flag: Flag) -> Setting:
    shape: Literal["switch", "single", "list"] = "single"
    if get_origin(annotation) in (Union, UnionType):
        # Of several types, the first is what text is converted to.
        annotation = next(member for member in get_args(annotation) if member is not NoneType)
    if annotation is bool:
        shape = "switch"
    elif get_origin(annotation) is tuple:
        shape = "list"
        annotation = get_args(annotation)[0]
    choices = get_args(annotation) if get_origin(annotation) is Literal else ()
    value_type = annotation if annotation in (int, float) else str
    return Setting(field.name, field.encode_name, flag, shape, field.default, value_type, choices)
