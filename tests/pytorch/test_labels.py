import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.version import Version

from felloe.pytorch.labels import Label, format_label, parse_torch_label
from felloe.resolve.rules import Rules

RULES = Rules()
HASH = "7c3980399067355e9c158fe264de02f29610a841"
seeded = settings(max_examples=200, derandomize=True, deadline=None)


def label(local):
    return RULES.label("torch", Version(f"1+{local}"))


@pytest.mark.parametrize(
    ("local", "sdk", "build"),
    [
        ("rocm7.10.0", "rocm", "7.10.0"),
        ("rocm7.9.0rc1", "rocm", "7.9.0rc1"),
        ("rocm7.10.0a20251124", "rocm", "7.10.0a20251124"),
        ("rocm7.0.0rc20250728", "rocm", "7.0.0rc20250728"),
        ("rocm10.1.0a20260811.bkc.20260813", "rocm", "10.1.0a20260811+bkc.20260813"),
        (f"devrocm7.12.0.dev0-{HASH}", "rocm", f"7.12.0.dev0+{HASH}"),
        ("devrocm7.12.0.dev0.1234567", "rocm", "7.12.0.dev0+1234567"),
        ("git1a2b3c4d.rocm7.10.0", "rocm", "7.10.0"),
        ("rocm7.2.1.lw.gitff65f5bc", "rocm", "7.2.1"),
        ("rocm7.13.0a20260425.lw.gitff65f5bc", "rocm", "7.13.0a20260425"),
        ("amd.rocm7.2.0.git89002410", "rocm", "7.2.0"),
        ("rocm7.2.89002410", "rocm", "7.2"),
        ("rocm7.2.0.1a2b3c4d", "rocm", "7.2.0"),
        ("rocm6.2.4", "rocm", "6.2.4"),
        ("rocm7.14.cpu", "rocm", "7.14"),
        ("rocmsdk20260116", "rocm", "0+20260116"),
        ("cu128", "cuda", "12.8"),
        ("cu92", "cuda", "9.2"),
        ("cu12torch2.5cxx11abitrue", "cuda", "12"),
        ("cuda12.4", "cuda", "12.4"),
        ("xpu", "xpu", "0"),
        ("cpu.cxx11.abi", "cpu", "0"),
        ("torch2.13.acme1.2", "acme", "1.2"),
        ("acme1.2.cpu", "acme", "1.2"),
    ],
)
def test_real_spellings(local, sdk, build):
    assert label(local) == Label(sdk, Version(build))


@pytest.mark.parametrize(
    "local", ["gitfc14c65", "git0a6e13e6", "g1a2b3c4.d20260101", "abc1234", "custom", "7"]
)
def test_commits_and_other_words_name_no_sdk(local):
    assert label(local) is None


def test_the_sdks_own_packages_are_labelled_by_their_version():
    version = Version("10.1.0a20260811+bkc.20260813")
    assert RULES.label("rocm-sdk-core", version) == label("rocm10.1.0a20260811.bkc.20260813")
    assert RULES.label("rocm-bootstrap", version) is None


numbers = st.integers(0, 120)
builds = st.builds(
    "{}.{}.{}{}".format,
    st.integers(1, 120),
    numbers,
    numbers,
    st.sampled_from(["", "rc1", "rc10", "a20260224", ".dev0"]),
)
commits = st.text("0123456789abcdef", min_size=7, max_size=9).map("git{}".format)


@seeded
@given(
    one=builds,
    two=builds,
    before=st.lists(commits | st.just("amd"), max_size=2),
    after=st.lists(commits, max_size=1),
)
def test_a_label_gives_back_its_version_and_so_its_order(one, two, before, after):
    first, second = (label(".".join([*before, f"rocm{each}", *after])) for each in (one, two))
    assert first.build == Version(one)
    assert (first.order < second.order) == (Version(one) < Version(two))


@seeded
@given(build=builds, major=st.integers(1, 12), minor=st.integers(0, 12))
def test_an_asked_version_matches_whole_numbers_only(build, major, minor):
    assert label(f"rocm{build}").is_within(Version(f"{major}.{minor}")) == build.startswith(
        f"{major}.{minor}."
    )


pieces = st.sampled_from(["rocm", "cu", "dev", "a", "rc", "git", "sdk", "cpu", "torch", "0", "7", "9" * 30])
segments = st.lists(pieces | st.text("abz019", min_size=1), min_size=1, max_size=4).map("".join)


@seeded
@given(local=st.lists(segments, min_size=1, max_size=8).map(".".join))
def test_any_local_version_gives_a_label_or_none(local):
    found = label(local)
    # An SDK is never invented: it is a profile's, or a word of the label.
    assert found is None or found.sdk in RULES.profiles or found.sdk in local
    assert found is None or found.is_within(found.build)


@pytest.mark.parametrize(
    ("local", "sdk", "torch", "cxx11_abi"),
    [
        ("cu12torch2.8cxx11abiTRUE", "CUDA 12", "2.8", True),
        ("cu122torch2.1cxx11abiFALSE", "CUDA 12.2", "2.1", False),
        ("cu128torch2.10", "CUDA 12.8", "2.10", None),
        ("pt28cu128", "CUDA 12.8", "2.8", None),
        ("pt210cu130", "CUDA 13.0", "2.10", None),
        ("pt113cpu", "CPU", "1.13", None),
        ("pt2.8.0cu128", "CUDA 12.8", "2.8.0", None),
        ("torch260cu124", "CUDA 12.4", "2.6.0", None),
        ("torch2100cu130", "CUDA 13.0", "2.10.0", None),
        ("torch210-cxx11-cu128", "CUDA 12.8", "2.10", True),
        ("cu128torch2.9.0andhigher.post4", "CUDA 12.8", "2.9.0 or later", None),
        ("cu130torch2.14.1.g1a2b3c4", "CUDA 13.0", "2.14.1", None),
        ("rocm7.2torch2.14.1", "ROCm 7.2", "2.14.1", None),
        ("cu132torch2.16.0.dev20261101", "CUDA 13.2", "2.16.0.dev20261101", None),
        ("torch2.16.0a0", "no named SDK", "2.16.0a0", None),
        ("torch2.13.20260101", "no named SDK", "2.13", None),
    ],
)
def test_the_torch_that_an_extension_names(local, sdk, torch, cxx11_abi):
    found = parse_torch_label(Version(f"1+{local}").local)
    assert (RULES.describe(label(local)), str(found), found.cxx11_abi) == (sdk, torch, cxx11_abi)


@pytest.mark.parametrize("local", ["cu128", "opt3", "rocm7.2.script2", "3.1.0.20240309", "torchless"])
def test_other_labels_name_no_torch(local):
    assert parse_torch_label(local) is None


@seeded
@given(built=st.integers(0, 30), installed=st.integers(0, 30), spelling=st.sampled_from(["pt2", "torch2."]))
def test_torch_versions_are_compared_as_numbers(built, installed, spelling):
    found = parse_torch_label(f"{spelling}{built}cu128")
    assert found.allows(Version(f"2.{installed}.1+cu128")) == (built == installed)


@pytest.mark.parametrize(
    ("sdk", "version", "written", "read"),
    [
        ("cuda", "13.0.88", "cu130torch2.10.0", Label("cuda", Version("13.0"))),
        ("rocm", "7.12.0", "rocm7.12torch2.10.0", Label("rocm", Version("7.12"))),
        ("rocm", None, "rocm.torch2.10.0", Label("rocm")),
        (None, None, "torch2.10.0", None),
    ],
)
def test_a_label_that_is_written_is_read_back(sdk, version, written, read):
    assert format_label(RULES.profiles.get(sdk), version, "2.10.0") == written
    assert label(written) == read
    assert parse_torch_label(written).version == Version("2.10.0")
