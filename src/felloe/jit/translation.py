"""Translating a project's CUDA to HIP, for a ROCm build of torch."""

import os
from collections.abc import Sequence

from felloe.includes import scan_includes
from felloe.jit.recorder import Recorder
from felloe.jit.sources import Source, read_source
from felloe.pytorch import TorchBuild, translate_to_hip

# The HIP text of one source and of the project's headers that it includes, by their paths.
Translation = dict[str, str]


def translate_sources(
    sources: Sequence[Source], include_dirs: Sequence[str], torch: TorchBuild, inputs: Recorder
) -> dict[str, Translation]:
    """Return the translation of each source, by its path. Nothing is written beside the originals."""
    originals = {source.path: source.text for source in sources}

    def read(path: str) -> str:
        if path not in originals:
            header = read_source(path)
            inputs.files[path] = None, header.digest
            originals[path] = header.text
        return originals[path]

    files_of = {}
    for source in sources:
        scan = scan_includes({source.path: source.text}, include_dirs, read)
        files_of[source.path] = list(scan.texts)
        inputs.add_search(set(map(os.path.dirname, scan.absent)), set(map(os.path.basename, scan.absent)))
    for path in sorted(torch.hipify_dir.glob("*.py")):
        inputs.add_file(str(path))
    translated = translate_to_hip(torch, originals)
    return {source: {path: translated[path] for path in paths} for source, paths in files_of.items()}
