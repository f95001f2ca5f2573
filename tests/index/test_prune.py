import json
import random

import pytest
from packaging.version import Version

from felloe import Error
from felloe.index import check, publish
from support.torch_builds import extension, remove, rocm_set, sdist, torch, torchvision, trio, wheel


def versions(site, project):
    path = site / project / "index.json"
    return set(json.loads(path.read_text())["versions"]) if path.exists() else set()


def test_whole_builds_go_oldest_first_by_parsed_version(house, site):
    for sdk in ("7.9.0", "7.14.0", "10.0.0"):
        rocm_set(
            house,
            sdk,
            gpus=["gfx942", *(["gfx900"] if sdk == "7.9.0" else [])],
            as_sdist=True,
            requires=["filelock"],
        )
    wheel(house, "filelock", "3.0")
    everything = publish(house, site).added
    result = publish(None, site, keep=2)
    assert set(result.pruned) == {name for name in everything if "7.9.0" in name}
    assert not list(site.glob("files/*/*7.9.0*"))
    assert not (site / "amd-torch-device-gfx900").exists()
    assert (result.findings, check(site)) == ((), [])


def test_nightlies_do_not_push_out_releases_and_an_unfinished_upload_does_not_count(house, site):
    for sdk in ("7.12.0", "7.13.0a20260101", "7.13.0a20260102", "7.13.0a20260103"):
        rocm_set(house, sdk)
    remove(house, "triton*20260103*")
    publish(house, site, keep=1)
    assert versions(site, "rocm") == {"7.12.0", "7.13.0a20260102", "7.13.0a20260103"}


def test_a_triton_that_a_kept_build_needs_stays(house, site):
    for day, triton in ((1, "3.4.0"), (2, "3.5.0"), (3, "3.5.0")):
        dated = [f"{each}.dev2026010{day}" for each in ("2.10.0", "0.25.0", "2.10.0")]
        trio(house, "cu128", dated, requires=[f"pytorch-triton=={triton}+git0a6e13e6"])
        torchvision(house, f"{dated[1]}+cu128", requires=[f"torch=={dated[0]}"])
        wheel(house, "pytorch-triton", f"{triton}+git0a6e13e6")
    publish(house, site, keep=1)
    assert versions(site, "torchvision") == {"0.25.0.dev20260103+cu128"}
    assert versions(site, "torchaudio") == {"2.10.0.dev20260103+cu128"}
    assert versions(site, "pytorch-triton") == {"3.5.0+git0a6e13e6"}


def test_a_build_that_another_package_needs_stays_whole(house, site):
    for sdk in ("7.11.0", "7.12.0", "7.13.0"):
        rocm_set(house, sdk)
    wheel(house, "plugin", "1.0", requires=["torch==2.9.1+rocm7.11.0"])
    publish(house, site, keep=1)
    assert versions(site, "torchvision") == {"0.24.1+rocm7.11.0", "0.24.1+rocm7.13.0"}
    assert check(site) == []


def test_pruned_files_stay_away_keep_their_names_and_can_return(house, site):
    for sdk in ("7.12.0", "7.13.0"):
        rocm_set(house, sdk)
    publish(house, site)
    publish(house, site, keep=1)
    assert publish(house, site).added == ()
    assert len(publish(house, site, keep=2).added) == 8
    assert check(site) == []
    publish(house, site, keep=1)
    torch(house, "2.9.1+rocm7.12.0", code="# rebuilt")
    with pytest.raises(Error, match="other bytes"):
        publish(house, site)


def test_a_shared_file_stays_while_any_family_keeps_it(house, site):
    for family, sdks in (("gfx1151", ("7.12.0", "7.13.0")), ("gfx906", ("7.12.0",))):
        for sdk in sdks:
            rocm_set(house / family, sdk, family=family)
    for path in list(house.glob("*/rocm_sdk_core-7.12.0*")):
        path.replace(house / path.name)
    publish(house, site, per_family=True, keep=1)
    assert versions(site / "gfx1151", "rocm-sdk-core") == {"7.13.0"}
    assert versions(site / "gfx906", "rocm-sdk-core") == {"7.12.0"}
    assert check(site) == []


def build_extension(house, version, labels=("cu126torch2.9", "cu130torch2.9", "cu130torch2.10")):
    for label in labels:
        extension(house, "ops", f"{version}+{label}")
    return {f"{version}+{label}" for label in labels}


@pytest.mark.parametrize(
    "labels",
    [
        ("cu126torch2.9", "cu130torch2.9", "cu130torch2.10"),
        ("cu126", "cu130", "rocm7.1", "cpu"),
        ("torch2.9", "torch2.10"),
    ],
)
@pytest.mark.parametrize("keep", [1, 2])
def test_an_extension_is_kept_by_releases_with_all_their_builds(house, site, labels, keep):
    releases = [build_extension(house, version, labels) for version in ("0.9", "0.10", "0.11")]
    publish(house, site, keep=keep)
    assert versions(site, "ops") == set().union(*releases[-keep:])


def test_a_newer_release_for_an_older_sdk_outranks_an_older_one_for_a_newer_sdk(house, site):
    build_extension(house, "1.0", ["cu130torch2.9"])
    newest = build_extension(house, "2.0", ["cu126torch2.9"])
    nightly = build_extension(house, "3.0.dev2")
    build_extension(house, "3.0.dev1")
    publish(house, site, keep=1)
    assert versions(site, "ops") == newest | nightly


def test_an_sdist_alone_does_not_push_out_a_release_and_goes_with_its_own(house, site):
    for version in ("1.0", "2.0", "3.0"):
        sdist(house, "ops", version)
    build_extension(house, "1.0")
    newest = build_extension(house, "2.0")
    publish(house, site, keep=1)
    assert versions(site, "ops") == newest | {"2.0", "3.0"}


def test_a_pinned_old_release_keeps_the_newer_ones(house, site):
    labels = ("cu126torch2.9", "cu130torch2.9")
    releases = [build_extension(house, version, labels) for version in ("1.0", "2.0", "3.0", "4.0")]
    for label in ("cu126", "cu130"):
        trio(house, label)
    wheel(house, "app", "1.0", requires=["ops==2.0"])
    publish(house, site, keep=1)
    assert versions(site, "ops") == set().union(*releases[1:])


def test_a_newer_torch_stays_in_its_last_build_and_old_sdk_builds_go(house, site):
    newer = ("2.10.0", "0.25.0", "2.10.0")
    for sdk in ("7.10.0", "7.11.0"):
        rocm_set(house, sdk, newer)
    for sdk in ("7.12.0", "7.13.0"):
        rocm_set(house, sdk)
    publish(house, site, keep=1)
    assert versions(site, "torch") == {"2.10.0+rocm7.11.0", "2.9.1+rocm7.13.0"}
    assert versions(site, "rocm") == {"7.11.0", "7.13.0"}
    assert check(site) == []


def test_an_extension_keeps_the_torch_of_its_kept_release_only(house, site):
    for label in ("cu124", "cu126", "cu130"):
        trio(house, label)
    build_extension(house, "1.0", ["cu124torch2.9", "cu130torch2.9"])
    newest = build_extension(house, "2.0", ["cu126torch2.9", "cu130torch2.9"])
    publish(house, site, keep=1)
    assert versions(site, "ops") == newest
    assert versions(site, "torchvision") == {"0.24.1+cu126", "0.24.1+cu130"}


@pytest.mark.parametrize("seed", range(20))
def test_no_newer_release_goes_while_an_older_one_stays(house, site, seed):
    chance = random.Random(seed)
    for label in ("cu124", "cu126", "cu128", "cu130"):
        for minor in chance.sample(range(6, 11), chance.randint(1, 2)):
            torch(house, f"2.{minor}.0+{label}")
            extension(house, "ops", f"0.{chance.randint(1, 5)}+{label}torch2.{minor}")
    publish(house, site)
    before = {project: public_versions(site, project) for project in ("torch", "ops")}
    publish(None, site, keep=chance.randint(1, 2))
    for project, published in before.items():
        kept = public_versions(site, project)
        assert kept == {version for version in published if version >= min(kept)}


def public_versions(site, project):
    return {Version(text.partition("+")[0]) for text in versions(site, project)}


def test_a_release_candidate_does_not_push_out_the_last_final_release(house, site):
    for version in ("0.9", "1.0rc1", "1.0", "2.0b1", "2.0rc1"):
        extension(house, "ops", f"{version}+cu126torch2.9")
    publish(house, site, keep=1)
    assert {Version(each).public for each in versions(site, "ops")} == {"1.0", "2.0b1", "2.0rc1"}
    extension(house, "ops", "2.0+cu126torch2.9")
    publish(house, site, keep=1)
    assert versions(site, "ops") == {"2.0+cu126torch2.9"}
