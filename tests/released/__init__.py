"""What release 0.1.0 (commit 5d7d0d7) promised, and tests that it still holds.

    inputs/   tiny binaries (built by build_inputs.py) and settings files, the same on every machine
    pins/     its names, flags, finding codes, JSON keys and exit statuses, and the wheels that it wrote
    stored/   an index, a lock, a JIT cache, a build folder and an sdist's record, as it wrote them

A pin allows additions and forbids removals. record.py writes pins/ and stored/.
"""

import json
from pathlib import Path

HERE = Path(__file__).parent
INPUTS = HERE / "inputs"
PINS = HERE / "pins"
STORED = HERE / "stored"


def read_pin(name):
    return json.loads((PINS / f"{name}.json").read_bytes())
