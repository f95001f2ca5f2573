"""Filling the `{name}` placeholders in a profile's or a project's text."""

import re
from collections.abc import Mapping

from felloe.errors import SettingsError
from felloe.spelling import did_you_mean


def fill(template: str, values: Mapping[str, object], key: str) -> str:
    """Replace each `{name}`. `{{` and `}}` give one brace; `${NAME}` and other braces stay as they are."""

    def value(match: re.Match[str]) -> str:
        if match[1] is None:
            return match[0][0]
        if match[1] not in values:
            raise SettingsError(
                f"{key} has the placeholder {match[0]}, which has no value here",
                did_you_mean(match[1], values),
            )
        return str(values[match[1]])

    return re.sub(r"\{\{|\}\}|(?<!\$)\{([A-Za-z_][\w-]*)\}", value, template)
