"""Keeping passwords and tokens out of what is printed, also where their address is mistyped."""

import re
from urllib.parse import quote, unquote

_MASK = "****"
# A flag's name, and a scheme with any number of slashes, as in `--index-url=https:/`.
_BEFORE_LOGIN = re.compile(
    r"(?:--?[\w-]+=)?(?P<scheme>[\w+.-]*:[/\\]+|https?[/\\;:]+|[/\\]{2})?", re.IGNORECASE
)
# Masking a shorter secret wherever it stands would garble every word that holds it.
_SHORTEST_MASKED = 4


def hide_secrets(text: str, address: str) -> str:
    """Return `text` without the password and tokens of `address`, which may be any word that was typed."""
    for secret in _secrets_in(address):
        for spelling in dict.fromkeys((secret, unquote(secret), quote(secret), repr(secret)[1:-1])):
            text = text.replace(f":{spelling}@", f":{_MASK}@")
            if len(spelling) >= _SHORTEST_MASKED:
                text = text.replace(spelling, _MASK)
    return text


def redact_typed(text: str) -> str:
    """Return what may be shown of something that was typed for an address, and is none."""
    if re.match(r"[A-Za-z]:[/\\][^:@?]*$", text):
        return text
    _, at_sign, place = text.rpartition("@")
    place = place.partition("?")[0]
    if at_sign:
        return f"{_MASK}@{place}"
    # With the @ forgotten, a password is whatever follows a colon and is neither a port nor a path.
    return re.sub(r":(?!\d{1,5}(/|$)|/[^:]*$).*", f":{_MASK}", place)


def _secrets_in(address: str) -> list[str]:
    start = _BEFORE_LOGIN.match(address.strip())
    assert start is not None
    rest = address.strip()[start.end() :]
    login = rest.rpartition("@")[0]
    user, _, password = login.partition(":")
    if not start["scheme"]:
        return [password] if password else []
    # A login with no password is a token. So is any value of the query.
    secrets = [password or ("" if "/" in user else user)]
    for pair in rest.rpartition("@")[2].partition("?")[2].split("&"):
        secrets.append(pair.rpartition("=")[2])
    return [secret for secret in secrets if secret]
