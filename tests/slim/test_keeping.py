"""What slimming keeps, drops and leaves alone, in each kind of container."""

import json
import random

import pytest

from felloe import Error
from support.containers import bundle, compressed, digests, fatbin, images_in, kernel_pack, read_kernel_pack
from support.native import library
from support.slimming import LIBRARY, SIX, could_take, gpu_library, images, slim_files, walk

CUDA = [
    *SIX,
    *("sm_87", "sm_89", "sm_90a", "sm_100a", "sm_100f", "sm_103", "sm_103a", "sm_120f", "sm_121", "other_90"),
    *("compute_75", "compute_90", "compute_90a", "compute_100f", "compute_120", "lto_75", "lto_100"),
]
AMD = [
    *("gfx906", "gfx90a", "gfx90a:xnack-", "gfx90a:sramecc+:xnack+", "gfx942", "gfx1100", "gfx1101"),
    *("gfx9-generic", "gfx9-4-generic", "gfx11-generic", "amdgcnspirv"),
]
GPUS = ["sm_75", "sm_86", "sm_87", "sm_90", "sm_103", "sm_121", "gfx906", "gfx90a", "gfx942", "gfx1100"]


@pytest.mark.parametrize(
    ("gpu", "kept"),
    [
        ("sm_86", "sm_80 sm_86 other_90 compute_75 lto_75"),
        ("8.7", "sm_80 sm_86 sm_87 other_90 compute_75 lto_75"),
        ("sm_90a", "sm_90 sm_90a other_90 compute_75 compute_90 compute_90a lto_75"),
        (
            "sm_103",
            "sm_100 sm_100f sm_103 sm_103a other_90 compute_75 compute_90 compute_100f lto_75 lto_100",
        ),
        ("gfx90a:xnack-", "gfx90a gfx90a:xnack- gfx90a:sramecc+:xnack+ amdgcnspirv"),
        ("gfx942", "gfx942 gfx9-4-generic amdgcnspirv"),
    ],
)
def test_all_that_a_gpu_could_take_is_kept(tmp_path, gpu, kept):
    data = bundle(images(*AMD, size=99)) if gpu.startswith("gfx") else fatbin(images(*CUDA, size=96))
    result, site = slim_files(tmp_path, {"demo/kernels.bin": data}, gpu)
    slimmed = (site / "demo/kernels.bin").read_bytes()
    assert images_in(slimmed) == images(*kept.split(), size=len(images_in(data)[0][1]))
    assert [(file.action, file.installed.after) for file in result.files] == [("shortened", len(slimmed))]
    assert len(slimmed) < len(data)


def test_a_generic_target_that_no_profile_lists_is_kept(tmp_path):
    data = bundle(images("gfx906", "gfx1100", "gfx9-7-generic"))
    _, site = slim_files(tmp_path, {"demo/k.bin": data}, "gfx906")
    assert images_in((site / "demo/k.bin").read_bytes()) == images("gfx906", "gfx9-7-generic")


def random_container(rng):
    is_cuda = rng.random() < 0.5
    targets = rng.sample(CUDA if is_cuda else AMD, rng.randrange(1, 9))
    described = [(target, rng.randbytes(8 * rng.choice([1, 40, 700, 3000]))) for target in targets]
    if is_cuda:
        return described, fatbin(described)
    if rng.random() < 0.5:
        return described, bundle(described, rng.choice([1, 8, 4096]))
    return described, compressed(described, version=rng.choice([1, 2, 3]), method=rng.choice([0, 1]))


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(n, marks=pytest.mark.full) for n in range(6, 200))]
)
def test_generated_libraries_offer_the_same_images_at_the_same_addresses(tmp_path, seed):
    rng = random.Random(seed)
    generated = [random_container(rng) for _ in range(rng.randrange(1, 30))]
    generated.append((images(*GPUS[:6], size=8), fatbin(images(*GPUS[:6], size=8))))
    generated.append((images(*GPUS[6:], size=8), bundle(images(*GPUS[6:], size=8))))
    generated.sort(key=lambda pair: not pair[1].startswith(b"\x50"))
    flags = [
        rng.choice(["-O0", "-Wl,-z,noseparate-code", "-Wl,-z,max-page-size=0x200000", "-Wl,--build-id=none"])
    ]
    path = gpu_library(tmp_path / "libk.so", [data for _, data in generated], flags=flags)
    gpus, empties_orphans = rng.sample(GPUS, rng.choice([1, 1, 2, 3])), rng.random() < 0.5
    options = {"empty_orphans": empties_orphans, "holes": rng.random() < 0.8}
    _, site = slim_files(tmp_path, {LIBRARY: path}, *gpus, **options)

    expected = {}
    for before in walk(path):
        kept = [image for image in before["images"] if any(could_take(image[0], gpu) for gpu in gpus)]
        is_orphan = all(target == "other_90" for target, _ in kept)
        expected[before["address"]] = before["images"] if is_orphan and not empties_orphans else kept
    assert {each["address"]: each["images"] for each in walk(site / LIBRARY)} == expected
    assert sorted(digests(described) for described, _ in generated) == sorted(e["images"] for e in walk(path))


@pytest.mark.parametrize(("version", "method"), [(1, 0), (2, 0), (2, 1), (3, 1)])
def test_a_compressed_bundle_keeps_its_version_and_method(tmp_path, version, method):
    data = compressed(images("gfx906", "gfx90a", "gfx1100"), version, method)
    _, site = slim_files(tmp_path, {"demo/k.bin": data}, "gfx90a", "gfx1100")
    slimmed = (site / "demo/k.bin").read_bytes()
    assert slimmed[:8] == data[:8]
    assert images_in(slimmed) == images("gfx90a", "gfx1100")


def test_alike_targets_far_apart_still_fit_their_slot(tmp_path):
    payload = random.Random(0).randbytes(3 << 20)
    described = [("gfx906", payload), ("gfx90a", payload), ("gfx942", payload), ("gfx1100", b"other" * 99)]
    described.append(("gfx1101", random.Random(1).randbytes(9000)))
    data = compressed(described, level=9)
    assert len(data) < 1.1 * len(payload)
    result, site = slim_files(tmp_path, {"demo/k.bin": data}, "gfx906", "gfx90a", "gfx942")
    assert result.left_alone == ()
    assert images_in((site / "demo/k.bin").read_bytes()) == described[:3]


@pytest.mark.parametrize("scheme", ["none", "zstd-per-kernel"])
def test_kernel_packs_are_trimmed_or_removed(tmp_path, scheme):
    def pack(*targets):
        return kernel_pack({f"lib/libk.so#{unit}": images(*targets, seed=unit) for unit in (0, 1)}, scheme)

    files = {
        "demo/.kpack/k_gfx110X.kpack": pack("gfx1100", "gfx1101", "gfx11-generic"),
        "demo/.kpack/k_gfx942.kpack": pack("gfx942"),
        "demo/.kpack/everything.kpack": pack("gfx906", "gfx1101"),
    }
    _, site = slim_files(tmp_path, files, "gfx1101")
    packs = {path.name: read_kernel_pack(path.read_bytes()) for path in site.glob("demo/.kpack/*")}
    assert packs == {
        "k_gfx110X.kpack": read_kernel_pack(pack("gfx1101", "gfx11-generic")),
        "everything.kpack": read_kernel_pack(pack("gfx1101")),
    }


def test_loose_files_go_by_name_unless_their_content_is_of_use(tmp_path):
    kept = {
        "demo/rocblas/library/Kernels.so-000-gfx90a-xnack-.hsaco": "x",
        "demo/rocblas/library/TensileLibrary_lazy_gfx90a.dat": "x",
        "demo/rocblas/library/TensileManifest.txt": "x",
        "demo/share/miopen/db/gfx90a68.kdb": "x",
        "demo/configs/gfx1100.json": "not kernel data",
        "demo/k.sm_75.fatbin": fatbin(images("compute_75", size=8)),
    }
    dropped = {
        "demo/rocblas/library/TensileLibrary_lazy_gfx900.dat": "x",
        "demo/aotriton.images/amd-gfx11xx/flash/a.aks2": "x",
        "demo/share/miopen/db/gfx90878.kdb": "x",
        "demo/k.sm_80.fatbin": fatbin(images("sm_80", size=8)),
    }
    result, site = slim_files(tmp_path, kept | dropped, "gfx90a", "sm_90")
    assert {str(path.relative_to(site)) for path in site.glob("demo/**/*") if path.is_file()} == set(kept)
    assert {file.path: file.action for file in result.files} == dict.fromkeys(dropped, "removed")
    record = json.loads((site / "demo-1.0.dist-info/felloe-gpus.json").read_text())
    assert record["dropped"] == ["gfx900", "gfx908", "gfx11xx", "sm_80"]


def test_a_library_for_one_gpu_goes_unless_something_links_it(tmp_path):
    files = {}
    for gpu in ("gfx906", "gfx90a", "gfx942"):
        name = f"libMIOpenCKGroupedConv_{gpu}.so"
        files[f"demo/{name}"] = gpu_library(
            tmp_path / name, [bundle(images(gpu))], flags=[f"-Wl,-soname,{name}"]
        )
    linked = files["demo/libMIOpenCKGroupedConv_gfx942.so"]
    files["demo/libuser.so"] = library(tmp_path / "libuser.so", needs=[linked], source="int user;")
    result, _ = slim_files(tmp_path, files, "gfx90a")
    assert [(file.path, file.action) for file in result.files] == [
        ("demo/libMIOpenCKGroupedConv_gfx906.so", "removed")
    ]


def test_another_vendors_profile_describes_its_files(tmp_path):
    profile = tmp_path / "acme.toml"
    profile.write_text(
        'name = "acme"\n[gpu]\nscheme = "exact"\ntargets = ["npu*"]\n'
        "name-pattern = 'npu\\d+'\nkernel-data = [\"*.kern\"]\n"
    )
    _, site = slim_files(tmp_path, {"demo/npu1.kern": "1", "demo/npu2.kern": "2"}, "npu2", sdk=profile)
    assert [path.name for path in site.glob("demo/*")] == ["npu2.kern"]


def test_orphans_and_unwrapped_containers_wait_for_their_flags(tmp_path):
    whole, orphan, bare = fatbin(images(*SIX)), fatbin(images("sm_100a")), fatbin(images(*SIX, seed=1))
    files = {LIBRARY: gpu_library(tmp_path / "libk.so", [whole, orphan], [bare])}
    result, site = slim_files(tmp_path, files, "sm_90")
    listed = {left.flags: left.size for left in result.left_alone}
    assert listed == {("--empty-orphans",): 20_064, ("--include-unwrapped",): 5 * 20_064}
    assert {finding.code for finding in result.findings} == {"slim-orphans", "slim-unwrapped"}
    assert orphan in (site / LIBRARY).read_bytes() and bare in (site / LIBRARY).read_bytes()

    result, site = slim_files(tmp_path, files, "sm_90", empty_orphans=True, include_unwrapped=True)
    assert result.left_alone == ()
    assert sorted(len(each["images"]) for each in walk(site / LIBRARY)) == [0, 1]
    assert fatbin(images("sm_90", seed=1)) in (site / LIBRARY).read_bytes()


@pytest.mark.parametrize(
    ("project", "name", "soname", "is_protected"),
    [
        ("demo", "libcublas.so.13", "", True),
        ("demo", "libcudnn_ops-0123abcd.so.9", "", True),
        ("demo", "libblas.so", "libcublasLt.so.13", True),
        ("nvidia_newthing", "libnewthing.so", "", True),
        ("nvidia_nccl_cu13", "libnccl.so.2", "", False),
    ],
)
def test_a_licence_keeps_a_library_whole_until_told(tmp_path, project, name, soname, is_protected):
    path = gpu_library(tmp_path / name, [fatbin(images(*SIX))], flags=[f"-Wl,-soname,{soname or name}"])
    result, _ = slim_files(tmp_path, {f"demo/{name}": path}, "sm_90", name=project)
    assert (result.path.read_bytes() == result.source.read_bytes()) == is_protected
    listed = [(left.size, left.flags) for left in result.left_alone]
    assert listed == [(5 * 20_064, ("--include-protected",))] * is_protected
    _, site = slim_files(tmp_path, {f"demo/{name}": path}, "sm_90", name=project, include_protected=True)
    assert walk(site / "demo" / name)[0]["images"] == digests(images("sm_90"))


def damaged_stream(data):
    return data[:-60_000] + bytes(60_000)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (fatbin(images(*SIX), version=2), "unknown version 2"),
        (fatbin(images(*SIX)).replace(b"\x20\x4e\0\0", b"\x28\x4e\0\0", 1), "do not fill it exactly"),
        (compressed(images("gfx906", "gfx90a"), version=4), "unknown version 4"),
        (compressed(images("gfx906", "gfx90a"), method=2), "unknown method 2"),
        (damaged_stream(compressed(images("gfx906", "gfx90a", size=200_000), method=0)), "compressed bundle"),
        (bundle(images("gfx906", "gfx90a")).replace(b"hipv4", b"\0\0\0\0\0"), "damaged list"),
        (b"\x10\xff\x10\xad" + bytes(range(256)), "no format that felloe knows"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_container_that_cannot_be_read_is_left_and_reported(tmp_path, data, reason):
    sound = [fatbin(images(*SIX, seed=1)), bundle(images("gfx906", "gfx90a", seed=1))]
    path = gpu_library(tmp_path / "libk.so", [*sound, data, *sound])
    result, site = slim_files(tmp_path, {LIBRARY: path}, "sm_90", "gfx90a")
    (finding,) = result.findings
    assert (finding.code, finding.severity) == ("slim-unreadable", "warning")
    assert reason in finding.message
    slimmed = (site / LIBRARY).read_bytes()
    assert data in slimmed
    assert (
        slimmed.count(fatbin(images("sm_90", seed=1))) == slimmed.count(bundle(images("gfx90a", seed=1))) == 2
    )


@pytest.mark.parametrize(
    ("gpus", "message"),
    [
        (["sm_61"], "no code for sm_61, only for sm_80, sm_90"),
        (["sm_90", "gfx90a"], "no code for gfx90a"),
        (["gfx110X"], "a family of GPUs"),
        (["volta9"], "no profile knows"),
        ([], "no GPU is named"),
    ],
)
def test_a_target_that_nothing_serves_is_refused(tmp_path, gpus, message):
    with pytest.raises(Error, match=message):
        slim_files(tmp_path, {"demo/k.bin": fatbin(images("sm_80", "sm_90"))}, *gpus)
    assert not (tmp_path / "out").exists()
