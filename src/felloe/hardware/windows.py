"""Display adapters as Windows lists them, asked from Windows or from WSL."""

import json
import re

from felloe.findings import codes
from felloe.hardware.host import Host
from felloe.hardware.pci import Adapter

_QUERY = (
    "[Console]::OutputEncoding = [Text.Encoding]::UTF8; Get-CimInstance Win32_VideoController"
    " | Select-Object Name, DriverVersion, PNPDeviceID | ConvertTo-Json"
)
_FROM_WSL = "mnt/c/Windows/System32/WindowsPowerShell/v1.0/powershell.exe"


def windows_adapters(host: Host) -> list[Adapter]:
    """Return the PCI display adapters that PowerShell lists."""
    shell = host.tool("powershell.exe", "pwsh.exe", str(host.root / _FROM_WSL))
    if shell is None:
        return []
    try:
        listed = json.loads(host.output(shell, "-NoProfile", "-NonInteractive", "-Command", _QUERY) or "[]")
    except ValueError:
        host.warn(
            codes.PROBE_FAILED, "PowerShell's list of display adapters is not JSON", "pass --gpu TARGET"
        )
        return []
    adapters = []
    # PowerShell writes a single adapter without the list around it.
    if not isinstance(listed, list):
        listed = [listed]
    for entry in listed:
        identity = str(entry.get("PNPDeviceID")) if isinstance(entry, dict) else ""
        match = re.match(r"PCI\\VEN_([0-9A-F]{4})&DEV_([0-9A-F]{4})", identity, re.IGNORECASE)
        if match:
            adapters.append(
                Adapter(
                    vendor_id=int(match[1], 16),
                    device_id=int(match[2], 16),
                    name=str(entry.get("Name") or ""),
                    driver=str(entry.get("DriverVersion") or "") or None,
                    source="Win32_VideoController",
                )
            )
    return [adapter for adapter in adapters if not adapter.only_displays]
