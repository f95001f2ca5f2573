"""The lines of a requirements or constraints file."""

import re
from collections.abc import Iterator


def requirement_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield each statement with the number of its last line. Comments go, and continued lines are joined."""
    statement = ""
    for number, line in enumerate([*text.splitlines(), ""], 1):
        statement += re.sub(r"(^|\s)#.*", "", line)
        if statement.endswith("\\"):
            statement = statement[:-1]
            continue
        if statement.strip():
            yield number, " ".join(statement.split())
        statement = ""
