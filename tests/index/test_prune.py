import json

import pytest

from felloe import Error
from felloe.index import check, publish
from support.torch_builds import remove, rocm_set, torch, torchvision, trio, wheel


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
