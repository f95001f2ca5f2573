"""What release 0.2.0 (commit f363c9f) promised, and tests that it still holds.

    inputs/   tiny binaries (built by build_inputs.py) and settings files, the same on every machine
    pins/     the names, flags, codes and JSON keys that its manual shows, exit statuses, and wheels
    stored/   a file of each stored format, as 0.2.0 wrote it, and as 0.1.0 (commit 5d7d0d7) did

A pin allows additions and forbids removals. record.py writes pins/ and stored/.
"""

import json
from pathlib import Path

HERE = Path(__file__).parent
INPUTS = HERE / "inputs"
PINS = HERE / "pins"
# What each release stored, by its version.
STORED = {version: HERE / "stored" / version for version in ("0.1.0", "0.2.0")}


def read_pin(name):
    return json.loads((PINS / f"{name}.json").read_bytes())
