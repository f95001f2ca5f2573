"""Popular wheels draw no false alarm. Each finding expected here is a true statement about its wheel."""

import pytest

from support.rigs import published_wheel
from support.wheels import findings

pytestmark = pytest.mark.full

SOUND = """
numpy==2.4.6 scipy==1.17.1 pandas==3.1.2 pillow==13.0.0 lxml==6.2.1 cryptography==51.0.1 pyyaml==6.0.5
markupsafe==3.0.4 cffi==2.1.1 grpcio==1.86.1 pyarrow==27.0.0 scikit-learn==1.9.1 matplotlib==3.11.2
h5py==3.16.0 opencv-python-headless==5.1.0.95 av==18.1.1 pyzmq==27.3.0 psycopg2-binary==2.9.13
shapely==2.2.0 pyproj==3.7.2 rasterio==1.4.4 orjson==3.13.0 pydantic-core==2.50.5 tokenizers==1.0.0
onnxruntime==1.32.0 duckdb==2.0.1 aiohttp==3.14.5 uvloop==0.24.0 zstandard==0.26.0 sentencepiece==0.2.3
llvmlite==0.50.0 faiss-cpu==1.16.1 pygame==2.6.1 soundfile==0.14.0 ruff==0.17.8 cmake==4.5.1
netcdf4==1.7.6 gevent==26.9.0 bcrypt==5.1.0 shiboken6==6.12.1
"""
REMARKS = {
    **dict.fromkeys(("faiss-cpu", "pygame", "scikit-learn", "sentencepiece"), ("runtime-renamed",)),
    **dict.fromkeys(("scipy", "shapely"), ("search-path-leak",)),
}
IMPORTS = {"av": "av", "numpy": "numpy", "pillow": "PIL.Image", "psycopg2-binary": "psycopg2", "pyzmq": "zmq"}


@pytest.mark.parametrize("requirement", SOUND.split())
def test_a_sound_wheel_passes(requirement):
    project = requirement.partition("=")[0]
    flags = ["--import", IMPORTS[project]] if project in IMPORTS else []
    found = findings(published_wheel(requirement), *flags, status=0)
    assert {code for _, code, _, _ in found} == set(REMARKS.get(project, ()))


def test_lightgbm_really_needs_the_hosts_openmp():
    wheel = published_wheel("lightgbm==4.7.0")
    code = "import ctypes, site; ctypes.CDLL(site.getsitepackages()[0] + '/lightgbm/lib/lib_lightgbm.so')"
    found = findings(wheel, "--run", code, status=1)
    assert {code for _, code, _, text in found if "libgomp.so.1" in text} >= {"library-missing", "run-failed"}
    findings(wheel, "--run", code, "--exclude", "libgomp*", status=0)
