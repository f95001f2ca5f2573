"""Publishing that is killed, interrupted, out of room, forbidden or run twice at once."""

import os
import resource
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from felloe.index import check, publish
from support.commands import felloe
from support.environments import interrupt, limited
from support.index_servers import listed, snapshot, stored
from support.torch_builds import NATIVE, rocm_set, trio, wheel

TORCH = f"torch-2.9.1+rocm7.12.0-{NATIVE}.whl"


# The run renames 16 files into place, then the state, and then the pages.
@pytest.mark.parametrize(
    ("renames", "ending"),
    [(4, signal.SIGKILL), (17, signal.SIGKILL), (25, signal.SIGKILL), (5, signal.SIGINT)],
)
def test_an_interrupted_run_leaves_a_working_site(house, site, renames, ending):
    rocm_set(house, "7.12.0")
    publish(house, site)
    rocm_set(house, "7.13.0")
    interrupt(ending, renames, "index", house, "-o", site)
    assert {each.code for each in check(site) if "torch 2" in each.path or ".whl" in each.path} == set()
    assert list(listed(site, "torch")) == [TORCH]
    publish(house, site)
    assert (check(site), len(listed(site, "torch")), list(site.rglob("*.partial"))) == ([], 2, [])


def test_a_first_run_that_was_killed_can_be_repeated(house, site):
    rocm_set(house, "7.12.0")
    interrupt(signal.SIGKILL, 6, "index", house, "-o", site)
    assert publish(house, site).files == 8
    assert (check(site), list(site.rglob("*.partial"))) == ([], [])


def test_a_disk_that_fills_leaves_the_site_as_it_was(house, site):
    trio(house, "cpu")
    publish(house, site)
    before = snapshot(site)
    wheel(house, "large", "1.0", files={"large.bin": bytes(1 << 20)})
    limit = limited(resource.RLIMIT_FSIZE, 1 << 19)
    assert "its disk has room" in felloe("index", house, "-o", site, status=2, preexec_fn=limit).stderr
    assert snapshot(site) == before
    assert publish(house, site).files == 4


def test_runs_at_once_lose_nothing(site, tmp_path):
    folders = [tmp_path / sdk for sdk in ("7.11.0", "7.12.0", "7.13.0")]
    for folder in folders:
        rocm_set(folder, folder.name)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda folder: felloe("index", folder, "-o", site), folders))
    assert (len(listed(site, "torch")), check(site)) == (3, [])


# The state is renamed first, and the pages after it.
@pytest.mark.parametrize("renames", [1, 2, 8])
def test_interrupted_pruning_breaks_no_link_and_the_next_run_finishes_it(house, site, renames):
    for sdk in ("7.12.0", "7.13.0"):
        rocm_set(house, sdk)
    publish(house, site)
    inputs = snapshot(house)
    interrupt(signal.SIGKILL, renames, "index", house, "-o", site, "--keep", "1")
    assert {each.code for each in check(site)} <= {"set-incomplete", "forms-differ"}
    assert publish(house, site, keep=1).files == len(stored(site)) == 8
    assert (check(site), list(site.rglob("*.partial")), snapshot(house)) == ([], [], inputs)


def test_a_disk_that_fills_after_the_files_publishes_none_of_them(house, site):
    rocm_set(house, "7.12.0")
    publish(house, site)
    rocm_set(house, "7.13.0")
    limit = limited(resource.RLIMIT_FSIZE, max(path.stat().st_size for path in house.iterdir()))
    assert "felloe-index.json" in felloe("index", house, "-o", site, status=2, preexec_fn=limit).stderr
    assert (list(listed(site, "torch")), check(site)) == ([TORCH], [])
    assert (len(publish(house, site).added), check(site)) == (8, [])


def test_a_site_that_may_not_be_written(house, site, command):
    trio(house, "cpu")
    # Root may write to any folder, but nobody can make one below a file.
    site.touch() if os.geteuid() == 0 else site.mkdir(0o555)
    assert "a folder you may write to" in command("index", house, "-o", site / "whl", status=2).stderr
    assert not (site / "whl").exists()
