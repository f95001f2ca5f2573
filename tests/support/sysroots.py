"""The files that Linux shows for a GPU."""

from pathlib import Path

NODES = "sys/class/kfd/kfd/topology/nodes"


def put(root, path, text):
    target = Path(root, path)
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_text(text)
    return target


def kfd_node(root, node, version, *, device_id=0, name="", unique_id=0):
    """A version of 0 is a CPU."""
    values = {
        "cpu_cores_count": 0 if version else 64,
        "simd_count": 416 if version else 0,
        "gfx_target_version": version,
        "vendor_id": 4098 if version else 0,
        "device_id": device_id,
        "local_mem_size": 0,
        "unique_id": unique_id,
    }
    put(root, f"{NODES}/{node}/name", f"{name}\n")
    return put(
        root, f"{NODES}/{node}/properties", "".join(f"{key} {value}\n" for key, value in values.items())
    )


def pci_device(root, address, vendor, device, kind=0x030000):
    for name, value in (
        ("vendor", f"{vendor:#06x}"),
        ("device", f"{device:#06x}"),
        ("class", f"{kind:#08x}"),
    ):
        put(root, f"sys/bus/pci/devices/{address}/{name}", f"{value}\n")


def nvidia(root, driver, device, address="0000:01:00.0"):
    put(root, "sys/module/nvidia/version", f"{driver}\n")
    pci_device(root, address, 0x10DE, device)


def amd_machine(root, *versions):
    for node, version in enumerate((0, *versions)):
        kfd_node(root, node, version)
    return root
