"""`felloe slim` and `felloe split` as a user runs them."""

import resource
import zipfile

import pytest

import felloe as api
from felloe.gpu_code import GpuSurvey, estimate_savings
from felloe.sdk import all_profiles
from felloe.sdk.targets import GpuRules
from felloe.wheel import Wheel
from felloe.wheel.gpu_record import parse_gpu_record, read_gpu_record
from felloe.wheel.scan import scan
from support.commands import felloe
from support.containers import bundle as bundle_of
from support.containers import fatbin
from support.manual import blocks
from support.native import call, library
from support.slimming import LIBRARY, SIX, gpu_library, images
from support.wheels import assert_valid, bundle, make_wheel, members, unpack

NAME = "demo-1.0-py3-none-linux_x86_64.whl"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Eight units for six GPUs, and one for sm_100a alone."""
    folder = tmp_path_factory.mktemp("demo")
    units = [fatbin(images(*SIX, size=100_000, seed=unit)) for unit in range(8)]
    library = gpu_library(folder / "libk.so", [*units, fatbin(images("sm_100a", size=100_000))])
    return make_wheel(folder / "dist", {"demo/__init__.py": "", LIBRARY: library}, level=1)


def written(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def record_of(path):
    with Wheel(path) as opened:
        return read_gpu_record(opened)


@pytest.mark.parametrize("index", [0, 1])
def test_the_manual_shows_real_output(tmp_path, wheel, index):
    command, *expected = blocks("guides/slim", "console")[index].splitlines()
    (tmp_path / "dist").symlink_to(wheel.parent)
    printed = felloe(*command.split()[2:], cwd=tmp_path).stdout.splitlines()

    def without_sizes(lines):
        # The last digit of a size depends on the compiler.
        return [[word for word in line.split() if not word.replace(".", "").isdigit()] for line in lines]

    assert without_sizes(printed) == without_sizes(expected)


def test_the_report_gives_true_sizes_and_the_estimates_are_close(tmp_path, wheel):
    (estimate,) = felloe("slim", wheel, "--gpu", "sm_86", "-w", tmp_path, "--dry-run", "--json").json[
        "wheels"
    ]
    assert written(tmp_path) == []
    (report,) = felloe("slim", wheel, "--gpu", "8.6", "-w", tmp_path, "--json").json["wheels"]
    for moment, path in (("before", wheel), ("after", tmp_path / NAME)):
        with zipfile.ZipFile(path) as archive:
            assert report["download"][moment] == path.stat().st_size
            assert report["installed"][moment] == sum(entry.file_size for entry in archive.infolist())
            assert report["files"][0]["download"][moment] == archive.getinfo(LIBRARY).compress_size
    assert (estimate["is_estimate"], report["is_estimate"]) == (True, False)
    with Wheel(wheel) as opened:
        savings = estimate_savings(scan(opened), GpuSurvey(GpuRules(all_profiles())))
    assert list(savings) == list(SIX)
    for size in ("download", "installed"):
        assert estimate[size]["after"] == pytest.approx(report[size]["after"], rel=0.03)
        saved = report[size]["before"] - report[size]["after"]
        assert getattr(savings["sm_86"], size) == pytest.approx(saved, rel=0.03)


def test_slimming_twice_gives_the_same_bytes_and_changes_nothing_more(tmp_path, wheel):
    def slim(source, folder, jobs):
        return api.slim_wheel(
            source, api.SlimOptions(gpu="sm_90", wheel_dir=tmp_path / folder, jobs=jobs)
        ).path

    first = slim(wheel, "a", 1)
    assert slim(wheel, "b", 4).read_bytes() == first.read_bytes()
    assert members(slim(first, "c", 1)) == members(first)


@pytest.mark.parametrize(
    ("built", "served"),
    [
        (["sm_80", "sm_90", "compute_90"], ["sm_80", "sm_86", "sm_89"]),
        (["sm_80", "sm_86", "sm_90"], ["sm_80"]),
        (["sm_80", "sm_89", "compute_80"], ["sm_80", "sm_86"]),
    ],
)
def test_the_record_tells_which_other_gpus_lost_nothing(tmp_path, built, served):
    source = make_wheel(tmp_path, {"demo/k.bin": fatbin(images(*built, size=8))})
    record = record_of(api.slim_wheel(source, api.SlimOptions(gpu="sm_80", wheel_dir=tmp_path / "out")).path)
    gpus = ["sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_120", "gfx942"]
    assert [gpu for gpu in gpus if record.serves(gpu, GpuRules(all_profiles()).could_use)] == served


@pytest.mark.parametrize(
    ("content", "message"),
    [(b'{"format": 2}', "has format 2"), (b'{"format": 1}', "is damaged"), (b"\xff", "is damaged")],
)
def test_a_record_that_cannot_be_read_says_why(content, message):
    with pytest.raises(api.Error, match=message):
        parse_gpu_record(content, NAME)


def test_split_makes_a_folder_for_each_gpu_that_the_wheel_has(tmp_path, wheel):
    plain = make_wheel(tmp_path / "in", {"plain.py": ""}, name="plain", tag="py3-none-any")
    felloe("split", wheel, plain, "-w", tmp_path / "out")
    folders = sorted(["all", *SIX])
    assert written(tmp_path / "out") == [
        f"{folder}/{name}" for folder in folders for name in (NAME, plain.name)
    ]
    assert (tmp_path / "out/all" / NAME).read_bytes() == wheel.read_bytes()
    for gpu in SIX:
        assert_valid(tmp_path / "out" / gpu / NAME)
        assert record_of(tmp_path / "out" / gpu / NAME).targets == (gpu,)
        assert (tmp_path / "out" / gpu / plain.name).read_bytes() == plain.read_bytes()
    alone = api.slim_wheel(wheel, api.SlimOptions(gpu="sm_86", wheel_dir=tmp_path / "alone"))
    assert (tmp_path / "out/sm_86" / NAME).read_bytes() == alone.path.read_bytes()


def test_split_takes_groups_from_pyproject(tmp_path, wheel):
    (tmp_path / "pyproject.toml").write_text('[tool.felloe.split]\ngpu = ["9.0, 8.0", "sm_120"]\n')
    felloe("split", wheel, cwd=tmp_path)
    assert written(tmp_path / "wheelhouse") == [
        f"{folder}/{NAME}" for folder in ("all", "sm_120", "sm_80-sm_90")
    ]


def limit_file_size():
    resource.setrlimit(resource.RLIMIT_FSIZE, (3_000_000, 3_000_000))


@pytest.mark.parametrize(
    ("flags", "options", "status", "message"),
    [
        (["--gpu", "sm_90", "--gpu", "sm_61"], {}, 2, "no code for sm_61"),
        (["--gpu", "sm_90", "--gpu", "sm_86", "--max-size", "1.3MB"], {}, 1, "over --max-size"),
        (["--gpu", "sm_90"], {"preexec_fn": limit_file_size}, 2, "cannot write"),
    ],
    ids=["unserved", "too large", "disk full"],
)
def test_a_split_that_fails_leaves_the_earlier_output(tmp_path, wheel, flags, options, status, message):
    earlier = api.slim_wheel(
        wheel, api.SlimOptions(gpu="sm_80", wheel_dir=tmp_path / "sm_90")
    ).path.read_bytes()
    assert message in felloe("split", wheel, "-w", tmp_path, *flags, status=status, **options).stderr
    assert written(tmp_path) == [f"sm_90/{NAME}"]
    assert (tmp_path / "sm_90" / NAME).read_bytes() == earlier


def test_split_writes_more_wheels_than_it_may_hold_open(tmp_path):
    data = bundle_of(images(*(f"gfx{number}" for number in range(1000, 1150)), size=8), alignment=8)
    source = make_wheel(tmp_path, {"demo/k.bin": data})

    def limit_descriptors():
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))

    felloe("split", source, "-w", tmp_path / "out", preexec_fn=limit_descriptors)
    assert len(written(tmp_path / "out")) == 151


def test_mistakes_are_refused_with_their_cause(tmp_path, wheel):
    options = api.SlimOptions(gpu="sm_90", wheel_dir=tmp_path)
    slimmed = api.slim_wheel(wheel, options).path
    with pytest.raises(api.Error, match="would replace its input"):
        api.slim_wheel(slimmed, options)
    with pytest.raises(api.Error, match="would both become"):
        api.slim_wheels([wheel, slimmed], api.SlimOptions(gpu="sm_90", wheel_dir=tmp_path / "out"))
    with pytest.raises(api.Error, match="cannot be the whole wheel"):
        api.split_wheels([slimmed], api.SplitOptions(wheel_dir=tmp_path / "out"))
    with pytest.raises(api.Error, match="has no GPU code to slim"):
        api.slim_wheel(make_wheel(tmp_path / "in", {"a.py": ""}), options)
    assert not (tmp_path / "out").exists()


def test_bundle_slims_what_it_copies_in_the_same_write(tmp_path):
    units = [fatbin(images(*SIX, seed=unit)) for unit in range(3)]
    kernels = gpu_library(tmp_path / "sdk/libk.so.1", units, flags=["-Wl,-soname,libk.so.1"])
    top = library(tmp_path / "libtop.so", needs=[kernels], value=0, rpath=kernels.parent)
    source = make_wheel(tmp_path, {"demo/libtop.so": top})
    assert "--slim needs the GPUs" in bundle(source, "--slim", status=2).stderr
    outcome = bundle(source, "--slim", "--gpu", "sm_90")
    assert "no slimmed kernel has been launched" in outcome.stderr
    assert record_of(outcome.wheel).targets == ("sm_90",)
    site = unpack(outcome.wheel, tmp_path / "site")
    (bundled,) = site.glob("demo.libs/*")
    assert bundled.stat().st_size < kernels.stat().st_size / 3
    kernels.unlink()
    assert call(site / "demo/libtop.so") == sum(sum(fatbin(images("sm_90", seed=unit))) for unit in range(3))
