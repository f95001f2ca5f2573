"""Display adapters, from the PCI bus or from Windows, and what their IDs say about them."""

import json
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from msgspec import field

from felloe.findings import codes
from felloe.hardware.machine import Gpu, Host, number
from felloe.settings import Table, convert, read_toml

_DEVICES = "sys/bus/pci/devices"
_DISPLAY_CLASS, _ACCELERATOR_CLASS = 0x03, 0x12

_WINDOWS_QUERY = (
    "[Console]::OutputEncoding = [Text.Encoding]::UTF8; Get-CimInstance Win32_VideoController"
    " | Select-Object Name, DriverVersion, PNPDeviceID | ConvertTo-Json"
)
_POWERSHELL_FROM_WSL = "mnt/c/Windows/System32/WindowsPowerShell/v1.0/powershell.exe"


class _Vendor(Table, frozen=True):
    id: str
    integrated: tuple[str, ...] = ()
    targets: dict[str, tuple[str, ...]] = field(default_factory=dict)


class _Devices(Table, frozen=True):
    display_only: tuple[str, ...]
    vendors: dict[str, _Vendor]


_UNKNOWN = _Vendor(id="")


@dataclass(frozen=True, slots=True, kw_only=True)
class Adapter:
    """Describes a PCI device that may be a GPU."""

    vendor_id: int
    device_id: int
    source: str
    address: str = ""
    name: str = ""
    driver: str | None = None

    @property
    def vendor(self) -> str:
        """Return the vendor's name, or its ID if the table lacks it."""
        for name, vendor in _table().vendors.items():
            if vendor.id == f"{self.vendor_id:04x}":
                return name
        return f"0x{self.vendor_id:04x}"

    @property
    def target(self) -> str | None:
        """Return the target that the table gives for the device's ID."""
        for target, ranges in _table().vendors.get(self.vendor, _UNKNOWN).targets.items():
            if any(int(ids[:4], 16) <= self.device_id <= int(ids[-4:], 16) for ids in ranges):
                return target
        return None

    @property
    def only_displays(self) -> bool:
        """Return whether its maker sells only framebuffers."""
        return f"{self.vendor_id:04x}" in _table().display_only

    def as_gpu(self, *, ready: bool = True) -> Gpu:
        """Return the GPU as far as the IDs describe it."""
        target = self.target
        integrated = is_integrated(self.vendor, target)
        if self.vendor == "intel" and not target:
            # Intel's integrated graphics sit on the root bus. Windows gives a name but no address.
            integrated = self.address[5:7] == "00" if self.address else "Arc" not in self.name
        return Gpu(
            vendor=self.vendor,
            target=target,
            name=self.name or f"PCI {self.vendor_id:04x}:{self.device_id:04x}",
            integrated=integrated,
            driver=self.driver,
            ready=ready,
            source=self.source,
        )


def is_integrated(vendor: str, target: str | None) -> bool:
    """Return whether a target is that of graphics in a processor."""
    return target in _table().vendors.get(vendor, _UNKNOWN).integrated


def known_targets() -> list[str]:
    """Return every target in the table of devices."""
    return [target for vendor in _table().vendors.values() for target in vendor.targets]


def linux_adapters(host: Host) -> list[Adapter]:
    """Return the display adapters and known accelerators on the PCI bus."""
    adapters = []
    for address in host.entries(_DEVICES):
        kind = number(host.text(f"{_DEVICES}/{address}/class"), 16) >> 16
        if kind not in (_DISPLAY_CLASS, _ACCELERATOR_CLASS):
            continue
        adapter = Adapter(
            vendor_id=number(host.text(f"{_DEVICES}/{address}/vendor"), 16),
            device_id=number(host.text(f"{_DEVICES}/{address}/device"), 16),
            address=address,
            source=f"PCI {address}",
        )
        # Instinct cards call themselves accelerators, but so do NPUs.
        if adapter.vendor_id and not adapter.only_displays and (kind == _DISPLAY_CLASS or adapter.target):
            adapters.append(adapter)
    return adapters


@cache
def _table() -> _Devices:
    return convert(read_toml(Path(__file__).with_name("devices.toml")), _Devices, "felloe's table of devices")


def windows_adapters(host: Host) -> list[Adapter]:
    """Return the PCI display adapters that PowerShell lists."""
    shell = host.tool("powershell.exe", "pwsh.exe", str(host.root / _POWERSHELL_FROM_WSL))
    if shell is None:
        return []
    try:
        listed = json.loads(
            host.output(shell, "-NoProfile", "-NonInteractive", "-Command", _WINDOWS_QUERY) or "[]"
        )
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
