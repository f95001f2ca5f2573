"""GPU code: finding containers in any file, and rebuilding them with fewer images."""

from felloe.binary.gpu.editor import image_digests, rebuild_container
from felloe.binary.gpu.reader import (
    GpuFile,
    is_gpu_file,
    read_container,
    read_device_code,
    read_pack_reference,
)
from felloe.binary.gpu.records import Container, DeviceCode, GpuImage, PackReference, Unreadable
from felloe.binary.gpu.sections import wrapped_offsets

__all__ = [
    "Container",
    "DeviceCode",
    "GpuFile",
    "GpuImage",
    "PackReference",
    "Unreadable",
    "image_digests",
    "is_gpu_file",
    "read_container",
    "read_device_code",
    "read_pack_reference",
    "rebuild_container",
    "wrapped_offsets",
]
