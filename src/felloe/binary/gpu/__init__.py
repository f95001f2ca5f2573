"""GPU code: finding containers in any file, and rebuilding them with fewer images."""

from felloe.binary.gpu.reader import GpuFile, is_gpu_file, read_device_code, read_pack_reference
from felloe.binary.gpu.records import Container, DeviceCode, Image, PackReference, Unreadable

__all__ = [
    "Container",
    "DeviceCode",
    "GpuFile",
    "Image",
    "PackReference",
    "Unreadable",
    "is_gpu_file",
    "read_device_code",
    "read_pack_reference",
]
