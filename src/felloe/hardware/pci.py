"""Display adapters on the PCI bus, and what their IDs say about them."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from msgspec import field

from felloe.hardware.gpu import Gpu
from felloe.hardware.host import Host, number
from felloe.settings import Table, convert, read_toml

_DEVICES = "sys/bus/pci/devices"
_DISPLAY_CLASS, _ACCELERATOR_CLASS = 0x03, 0x12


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
