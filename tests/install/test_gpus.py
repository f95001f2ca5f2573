"""GPUs by their products' names, Jetson's driver, and the builds for each processor."""

import pytest
from packaging.version import Version

from felloe.hardware import Gpu, Machine, detect
from felloe.install import Request, recommend
from felloe.install.coverage import check_coverage
from felloe.install.target import InstallTarget
from felloe.resolve.builds import describe_wheel
from support.sysroots import nvidia, put
from support.torch_builds import trio


def test_a_product_is_installed_for_and_its_target_is_printed(install, house, monkeypatch):
    trio(house, "cu128")
    words = ["--index-url", house, "--dry-run"]
    done = install(*words, "--gpu", "NVIDIA GeForce RTX 4090")
    assert "note: NVIDIA GeForce RTX 4090 is sm_89" in done.stderr
    assert "CUDA 12.8 for sm_89" in done.stdout
    assert "several GPUs" in install(*words, "--gpu", "RTX 4000", status=2).stderr
    assert "no profile knows the GPU 'RTX 9090'" in install(*words, "--gpu", "RTX 9090", status=2).stderr
    assert "h1000" in install(*words, "--gpu", "H1000", status=2).stderr
    monkeypatch.setenv("FELLOE_GPU", "a100 80gb")
    assert "CUDA 12.8 for sm_80" in install(*words).stdout


@pytest.mark.parametrize(
    ("gpu", "driver", "build"),
    [("sm_110", "580.00", "cu130"), ("sm_89", "575.00", "cu126"), ("sm_89", "580.12", "cu126")],
)
def test_a_driver_that_states_only_its_branch_meets_that_branch(gpu, driver, build):
    machine = Machine(system="linux", gpus=(Gpu(vendor="nvidia", target=gpu, driver=driver),))
    assert recommend(machine).index_url.endswith(f"/{build}/")


@pytest.mark.parametrize(
    ("version", "processor", "served", "unserved"),
    [
        ("2.14.1+cu130", "aarch64", "sm_110", "sm_75"),
        ("2.14.1+cu130", "x86_64", "sm_75", "sm_110"),
        ("2.14.1+cu126", "aarch64", "sm_80", "sm_70"),
        ("2.7.1+cu128", "aarch64", "sm_90", "sm_80"),
        ("2.17.0+cu138", "aarch64", "sm_90", "sm_75"),
    ],
)
def test_the_table_of_builds_goes_by_the_wheels_processor(machine, version, processor, served, unserved):
    def problem(gpu):
        target = InstallTarget(Request(gpus=[gpu], sysroot=machine))
        platforms = [f"manylinux_2_28_{processor}"]
        torch = describe_wheel("torch", Version(version), [], target.rules, platforms=platforms)
        return check_coverage(target, "linux", torch).problem

    assert problem(served) is None
    assert problem(unserved) == f"it has no kernels for {unserved}"


def test_detect_goes_by_the_machines_processor(machine):
    nvidia(machine, "580.65.06", 0x1EB4)
    put(machine, "proc/sys/kernel/arch", "x86_64\n")
    assert recommend(detect(machine)).index_url.endswith("/cu130/")
    put(machine, "proc/sys/kernel/arch", "aarch64\n")
    assert "CUDA 13.0 is passed over: it has no kernels for sm_75" in "".join(
        recommend(detect(machine)).reasons
    )
