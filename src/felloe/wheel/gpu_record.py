"""The file in which a slimmed wheel records the GPUs that it serves."""

from collections.abc import Callable
from typing import Annotated

import msgspec

from felloe.errors import FormatError
from felloe.wheel.plan import Plan
from felloe.wheel.view import Wheel

# In the .dist-info folder.
GPU_RECORD = "felloe-gpus.json"
FORMAT = 1
_LARGEST = 1 << 20

_Target = Annotated[str, msgspec.Meta(pattern=r"^[!-~]{1,200}\Z")]
# Tells whether code for the first target is of use to the second, a GPU.
CouldUse = Callable[[str, str], bool]


class GpuRecord(msgspec.Struct, frozen=True, kw_only=True):
    """What slimming kept and dropped. A wheel without this record was never slimmed."""

    format: int = FORMAT
    # The GPUs that it was slimmed for.
    targets: tuple[_Target, ...]
    # The targets of the machine code that it still holds.
    machine_code: tuple[_Target, ...]
    # The targets of all code that was taken out.
    dropped: tuple[_Target, ...]

    def lost_for(self, gpu: str, could_use: CouldUse) -> list[str]:
        """Return the dropped targets that `gpu` could have used."""
        return [code for code in self.dropped if could_use(code, gpu)]

    def serves(self, gpu: str, could_use: CouldUse) -> bool:
        """Tell whether this wheel is as good for `gpu` as the whole one, and was meant for its kind.

        A GPU that was not named must have lost nothing, and must find machine code in the wheel.
        """
        if self.lost_for(gpu, could_use):
            return False
        return any(could_use(code, gpu) for code in (*self.targets, *self.machine_code))

    def encode(self) -> bytes:
        """Return the content of the file."""
        return msgspec.json.format(msgspec.json.encode(self), indent=1) + b"\n"


class _Version(msgspec.Struct):
    format: int


def parse_gpu_record(data: bytes, origin: str) -> GpuRecord:
    """Read the content of a record. `origin` names its wheel in errors."""
    try:
        version = msgspec.json.decode(data, type=_Version).format
        if version == FORMAT:
            return msgspec.json.decode(data, type=GpuRecord)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise FormatError(
            f"{GPU_RECORD} in {origin} is damaged: {error}", "slim the original wheel again"
        ) from error
    raise FormatError(
        f"{GPU_RECORD} in {origin} has format {version}, and this felloe reads format {FORMAT}",
        "upgrade felloe",
    )


def read_gpu_record(wheel: Wheel | Plan) -> GpuRecord | None:
    """Return the record of a slimmed wheel, or None if it has none. Raises FormatError."""
    path = f"{wheel.dist_info}/{GPU_RECORD}"
    if isinstance(wheel, Plan):
        blob = wheel.entries[path].blob if path in wheel.entries else None
    else:
        blob = wheel.members.get(path)
    if blob is None:
        return None
    if blob.size > _LARGEST:
        raise FormatError(
            f"{GPU_RECORD} in {wheel.name} takes {blob.size} bytes, and the limit is {_LARGEST}",
            "slim the original wheel again",
        )
    return parse_gpu_record(blob.reader().read(0, blob.size), str(wheel.name))
