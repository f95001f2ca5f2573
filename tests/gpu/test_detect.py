"""`felloe detect` reads the kernel's files. The vendor's driver, asked through torch, must agree."""

import sys

from support.commands import felloe, run

ASK_THE_DRIVER = """
import json, torch
targets = []
for index in range(torch.cuda.device_count()):
    facts = torch.cuda.get_device_properties(index)
    if torch.version.hip:
        targets.append(facts.gcnArchName.partition(":")[0])
    else:
        targets.append(f"sm_{facts.major}{facts.minor}")
print(json.dumps(targets))
"""


def test_detect_lists_the_gpus_that_the_driver_does(gpu, require_device):
    vendor = {"cuda": "nvidia", "rocm": "amd"}[gpu.sdk]
    found = felloe("detect", "--json").json["gpus"]
    usable = [entry for entry in found if entry["vendor"] == vendor and entry["ready"] and entry["visible"]]
    from_driver = run(sys.executable, "-c", ASK_THE_DRIVER).json
    assert sorted(entry["target"] for entry in usable) == sorted(from_driver)
    require_device()
    assert gpu.target in from_driver
