"""Times choosing torch and three extensions, beside `uv pip compile`. Prints a Markdown table.

The index has 5,000 tiny wheels with real names, and torch has the requirements of a CUDA 13 build. Its server
adds 50 ms to each request. felloe is given four names, and uv the four pins that felloe chose; uv also
resolves the ordinary dependencies, which felloe only looks up. Neither has a cache.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import venv
from itertools import count, product
from pathlib import Path

from measure import measure, print_header, print_row

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from felloe.index import publish
from support.index_servers import Server
from support.torch_builds import NATIVE, PLATFORM, extension, torch, wheel

TAGS = sorted({NATIVE, *(f"cp{n}-cp{n}-{p}" for n in range(310, 315) for p in (PLATFORM, "win_amd64"))})
MINORS = range(8, 15)
EXTENSIONS = {
    "flash-attn": ["cu13torch2.{}cxx11abitrue", "cu12torch2.{}cxx11abitrue"],
    "mamba-ssm": ["cu130torch2.{}", "cu126torch2.{}"],
    "torch-scatter": ["pt2{}cu130", "pt2{}cu126"],
}
ORDINARY = {
    **dict.fromkeys(("filelock", "typing-extensions", "setuptools", "networkx", "fsspec", "einops"), ()),
    "sympy": ["mpmath"],
    "mpmath": (),
    "jinja2": ["markupsafe"],
    "markupsafe": (),
}
TOOLKIT = [
    "cublas",
    "cudart",
    "cufft",
    "cufile",
    "cupti",
    "curand",
    "cusolver",
    "cusparse",
    "nvjitlink",
    "nvrtc",
]
LIBRARIES = [
    "nvidia-cudnn-cu13",
    "nvidia-cusparselt-cu13",
    "nvidia-nccl-cu13",
    "nvidia-nvshmem-cu13",
    "triton",
]


def fill(house, wheels):
    for name, requires in ORDINARY.items():
        wheel(house, name, "1.0", requires=requires)
    for name in (*LIBRARIES, *(f"nvidia-{part}" for part in TOOLKIT)):
        wheel(house, name, "1.0")
    parts = [f'nvidia-{part}==1.0.*; extra == "{part}"' for part in TOOLKIT]
    wheel(house, "cuda-toolkit", "13.0.3", extras=TOOLKIT, requires=parts)
    requires = ["filelock", "typing-extensions", "setuptools", "sympy", "networkx", "jinja2", "fsspec"]
    requires += [f"cuda-toolkit[{','.join(TOOLKIT)}]==13.0.3", *(f"{name}==1.0" for name in LIBRARIES)]
    # The two newest versions of torch have no extensions yet.
    for minor, label, tag in product(range(MINORS.start, MINORS.stop + 2), ("cu126", "cu130"), TAGS):
        torch(house, f"2.{minor}.0+{label}", tag=tag, requires=requires, python=">=3.10")
    for release in count():
        for (name, labels), minor, tag in product(EXTENSIONS.items(), MINORS, TAGS):
            for label in labels:
                version = f"2.{release}.0+{label.format(minor)}"
                extension(house, name, version, tag=tag, requires=["torch", "einops"], python=">=3.10")
        if len(os.listdir(house)) >= wheels:
            return


class DelayedRoutes(dict):
    """The server looks up every request here first, which makes this the place to wait."""

    def get(self, path):
        time.sleep(0.05)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wheels", type=int, default=5000)
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--keep", metavar="DIR", help="make the index there, or use the one that is there")
    arguments = parser.parse_args()
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_")) or "proxy" in name.lower()]:
        del os.environ[name]
    os.environ |= {"PIP_CONFIG_FILE": os.devnull, "UV_NO_CONFIG": "1"}
    with tempfile.TemporaryDirectory(prefix="felloe-bench-") as scratch:
        folder = Path(arguments.keep or scratch)
        if not (folder / "site").is_dir():
            fill(folder / "house", arguments.wheels)
            publish(folder / "house", folder / "site")
            venv.create(folder / "env", symlinks=True)
        server = Server(folder / "site", absent=404)
        server.routes = DelayedRoutes()
        common = ["--index-url", server.url, "--python", folder / "env/bin/python"]
        felloe = ["felloe", "install", "torch", *EXTENSIONS, *common, "--gpu", "sm_90", "--dry-run", "--json"]
        chosen = json.loads(subprocess.run(felloe, capture_output=True, check=True).stdout)["requirements"]
        (folder / "pins.in").write_text("\n".join(chosen[:4]))
        uv = ["uv", "pip", "compile", "--no-cache", folder / "pins.in", *common]

        print(f"{len(os.listdir(folder / 'house')):,} wheels: {' '.join(chosen[:4])}\n")
        print_header("Command", "Seconds", "CPU seconds", "Memory, MB", "Requests", "Wheels fetched", "Ratio")
        baseline = None
        for name, command in (("uv pip compile", uv), ("felloe install --dry-run", felloe)):
            server.hits.clear()
            figures = measure(*command, runs=arguments.runs)
            baseline = baseline or figures.seconds
            print_row(
                f"`{name}`",
                f"{figures.seconds:.2f}",
                f"{figures.cpu_seconds:.2f}",
                figures.memory // 10**6,
                len(server.hits) // arguments.runs,
                sum(hit.path.endswith(".whl") for hit in server.hits),
                f"{figures.seconds / baseline:.2f}",
            )


if __name__ == "__main__":
    main()
