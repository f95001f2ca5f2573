"""The copies of an SDK that could compile for a torch: those that are installed, and one that is fetched."""

import sys
from pathlib import Path

from felloe.build.fetching import Fetcher, conda_platform, part_folder
from felloe.build.store import make_once
from felloe.errors import Error
from felloe.pytorch import TorchBuild
from felloe.sdk import Profile
from felloe.sdk.building import BuildSdk, fetched_build_sdk
from felloe.sdk.profile import Fetch


def minor_release(version: str | None) -> str:
    """Return 13.0 for 13.0.3."""
    return ".".join((version or "").split(".")[:2])


def fetch_toolkit(profile: Profile, torch: TorchBuild, fetcher: Fetcher) -> BuildSdk:
    """Return the release of the SDK that torch was built with, from the cache or into it."""
    version = minor_release(torch.sdk_version)
    title = f"{profile.label} {version}"
    recipe = _recipe(profile, version)
    if recipe is not None:
        folder = fetcher.part(
            f"{profile.name}-{version}", title, recipe.source, _filled(recipe.packages, version)
        )
    elif profile.install.devel is not None:
        folder = _fetch_devel(profile, torch, fetcher)
    else:
        raise Error(f"felloe knows no package of the compiler of {title}", f"install {title} from its vendor")
    return fetched_build_sdk(profile, folder, torch)


def fetch_libraries(toolkit: BuildSdk, torch: TorchBuild, fetcher: Fetcher) -> list[BuildSdk]:
    """Return a copy with the headers that torch's own include, unless they are there already."""
    profile, version = toolkit.sdk.profile, minor_release(torch.sdk_version)
    recipe = _recipe(profile, version)
    has_headers = all(
        any((folder / name).is_file() for folder in toolkit.include_dirs)
        for name in profile.toolchain.headers
    )
    if has_headers or recipe is None or not recipe.libraries:
        return []
    title = f"the libraries of {profile.label} {version}"
    try:
        folder = fetcher.part(
            f"libraries-{profile.name}-{version}", title, recipe.source, _filled(recipe.libraries, version)
        )
    except Error as error:
        # Many an extension includes none of them.
        fetcher.say(f"going on without {', '.join(profile.toolchain.headers)}: {error.message}")
        return []
    return [fetched_build_sdk(profile, folder, torch)]


def _recipe(profile: Profile, version: str) -> Fetch | None:
    for recipe in profile.toolchain.fetch:
        if not recipe.releases or version.partition(".")[0] in recipe.releases:
            return recipe
    return None


def _filled(packages: tuple[str, ...], version: str) -> list[str]:
    return [package.format(version=version, platform=conda_platform()) for package in packages]


def _fetch_devel(profile: Profile, torch: TorchBuild, fetcher: Fetcher) -> Path:
    """Install the SDK's development wheels into an environment of their own, as `felloe install` does."""
    assert profile.install.devel is not None
    requirement = profile.install.devel.requirement
    version = minor_release(torch.sdk_version)
    # The very build that torch brought, which may be a nightly.
    for dist_info in torch.root.parent.glob(f"{requirement.partition('[')[0]}-[0-9]*.dist-info"):
        requirement += f"=={dist_info.stem.partition('-')[2]}"

    def fill(folder: Path) -> None:
        from felloe.cleanroom.installing import VirtualEnvironment
        from felloe.environment import inspect_interpreter
        from felloe.install import choose, install

        fetcher.say(f"fetching {requirement} into {folder}")
        python = VirtualEnvironment(inspect_interpreter(sys.executable), folder).python
        request = fetcher.request(
            requirements=[requirement],
            sdk=profile,
            sdk_version=None if "==" in requirement else version,
            gpus=fetcher.options.gpu or ["all"],
            python=python,
        )
        install(choose(request), log=fetcher.say)

    return make_once(part_folder(f"{profile.name}-{version}", [requirement]), fill, fetcher.say)
