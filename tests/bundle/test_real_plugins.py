"""Real libraries, with no profile and no run, do the same before and after they are bundled."""

import re
import shutil

import pytest
from filelock import FileLock

from support.bundling import added, bundled, reported
from support.commands import run
from support.conda import create_environment
from support.native import call, library
from support.rigs import CACHE, published_wheel, require
from support.wheels import make_wheel, members, unpack

pytestmark = pytest.mark.full

COUNTS_LOADED = """
#include <stdio.h>
#include <string.h>
static int count_loaded(const char *text) {
    char line[4096]; int count = 0;
    for (FILE *maps = fopen("/proc/self/maps", "r"); fgets(line, sizeof line, maps);)
        count += strstr(line, text) && strstr(line, "r-xp");
    return count;
}"""


@pytest.fixture
def work(tmp_path):
    """A folder that is removed even after a failure, since these stacks are large."""
    yield tmp_path
    shutil.rmtree(tmp_path)


def wheel_calling(folder, source, *needs):
    """Return a wheel whose ext() is in `source`."""
    options = {"needs": needs, "rpath": needs[0].parent, "soname": False}
    extension = library(folder / "ext.so", source=COUNTS_LOADED + source, **options)
    return make_wheel(folder, {"demo/__init__.py": "", "demo/ext.so": extension})


def conda_prefix(package):
    require("micromamba")
    prefix = CACHE / f"{package}-linux-64".replace("=", "-")
    with FileLock(f"{prefix}.lock"):
        if not list(prefix.glob(f"conda-meta/{package.partition('=')[0]}-[0-9]*.json")):
            create_environment(prefix, package)
    return prefix.resolve()


def test_nvimagecodec_keeps_its_codecs(work):
    lib = unpack(published_wheel("nvidia-nvimgcodec-cu13==0.9.0.20"), work / "sdk") / "nvidia/nvimgcodec"
    source = """
    struct info { int type; size_t size; void *next; int builtin, extensions; const char *path; int debug;
                  void *messenger; unsigned severity, category; };
    int nvimgcodecInstanceCreate(void **, struct info *);
    int ext(void) {
        struct info info = {2, sizeof info, 0, 1, 1}; void *instance;
        return nvimgcodecInstanceCreate(&instance, &info) ? -1 : count_loaded("_ext.so");
    }"""
    wheel = wheel_calling(work, source, lib / "libnvimgcodec.so.0")
    assert call(work / "ext.so") == 8
    result, site = bundled(wheel, remove=[work / "sdk"])
    assert call(site / "demo/ext.so") == 8 and len(added(result)) == 9


def test_sycl_keeps_its_compiler(work):
    projects = [f"intel-{name}==2026.2.1" for name in ("sycl-rt", "cmplr-lib-rt", "cmplr-lib-ur")]
    vendors = [published_wheel(each) for each in (*projects, "umf==1.2.0", "tcmlib==1.6.0")]
    lib = work / "sdk"
    lib.mkdir()
    for vendor in vendors:
        for file in unpack(vendor, work / "unpacked").glob("*.data/data/lib/*.so*"):
            file.rename(lib / file.name)
        shutil.rmtree(work / "unpacked")
    # The public call needs a device, so the library's own check is reached from an export's address.
    symbols = run(require("nm"), lib / "libsycl.so.9").stdout
    check = re.search(r"(\w+) t \w+SYCL_JIT_Compilation_AvailableEv\n", symbols)
    export = re.search(r"(\w+) T (\w+ext_oneapi_can_compile\w+)\n", symbols)
    source = f"""
    void {export[2]}(void);
    int ext(void) {{ return ((_Bool (*)(void))((char *){export[2]} - 0x{export[1]} + 0x{check[1]}))(); }}"""
    wheel = wheel_calling(work, source, lib / "libsycl.so.9")
    assert call(work / "ext.so", env={"LD_LIBRARY_PATH": lib}) == 1
    result, site = bundled(wheel, add_path=vendors, remove=[lib])
    assert call(site / "demo/ext.so") == 1
    assert len([path for path in added(result) if (site / path).stat().st_size > 50 << 20]) == 1


def test_onnx_runtimes_cuda_provider_names_cudnn_and_cufft(work):
    lib = unpack(published_wheel("onnxruntime-gpu==1.32.0"), work / "sdk") / "onnxruntime/capi"
    (lib / "libonnxruntime.so.1").symlink_to("libonnxruntime.so.1.32.0")
    source = """
    struct base { void *(*api)(unsigned); const char *(*version)(void); } *OrtGetApiBase(void);
    int ext(void) { return !strcmp(OrtGetApiBase()->version(), "1.32.0"); }"""
    wheel = wheel_calling(work, source, lib / "libonnxruntime.so.1")
    assert call(work / "ext.so") == 1
    result, _ = bundled(wheel, require_sdk=True)
    named = [note.message.split()[3] for note in reported(result, "opens-unbundled")]
    assert named == ["libcudnn.so.9", "libcufft.so.12", "libnvrtc.so.13"]
    result, site = bundled(wheel, require_sdk=True, include=named, remove=[work / "sdk"])
    metadata = members(result.path)["demo-1.0.dist-info/METADATA"].decode()
    assert "nvidia-cudnn-cu13" in metadata and "nvidia-cufft" in metadata
    assert call(site / "demo/ext.so") == 1


def test_gstreamer_keeps_its_elements(work):
    lib = conda_prefix("gstreamer") / "lib"
    source = """
    void gst_init(void *, void *), *gst_element_factory_make(const char *, const char *);
    int ext(void) {
        gst_init(0, 0);
        void *element = gst_element_factory_make("fakesrc", 0);
        return element ? count_loaded("FOLDER/gstreamer-1.0/libgstcoreel") : -1;
    }"""
    wheel = wheel_calling(work, source.replace("FOLDER", ""), lib / "libgstreamer-1.0.so")
    assert call(work / "ext.so", env={"GST_REGISTRY": work / "before"}) == 1
    wheel = wheel_calling(work, source.replace("FOLDER", "demo.libs"), lib / "libgstreamer-1.0.so")
    _, site = bundled(wheel)
    assert call(site / "demo/ext.so", env={"GST_REGISTRY": work / "after"}) == 1


def test_graphviz_keeps_its_layouts(work):
    lib = conda_prefix("graphviz") / "lib"
    source = """
    void *gvContext(void), *agmemread(const char *);
    int gvLayout(void *, void *, const char *);
    int ext(void) {
        int failed = gvLayout(gvContext(), agmemread("digraph { a -> b }"), "dot");
        return failed ? -1 : count_loaded("FOLDER/graphviz/libgvplugin_dot");
    }"""
    needs = lib / "libgvc.so", lib / "libcgraph.so"
    wheel_calling(work, source.replace("FOLDER", ""), *needs)
    assert call(work / "ext.so") == 1
    _, site = bundled(wheel_calling(work, source.replace("FOLDER", "demo.libs"), *needs))
    assert call(site / "demo/ext.so") == 1


@pytest.mark.parametrize(("package", "name"), [("libpq", "libpq.so"), ("libcurl", "libcurl.so")])
def test_plugins_at_built_in_paths_stay_out(work, package, name):
    lib = conda_prefix(package) / "lib"
    assert list(lib.glob("krb5/plugins/*/*.so"))
    result, site = bundled(wheel_calling(work, "int ext(void) { return 1; }", lib / name))
    assert call(site / "demo/ext.so") == 1
    assert [path for path in added(result) if path.count("/") > 1] == []
