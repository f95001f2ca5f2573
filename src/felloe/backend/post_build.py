"""Bundling and verifying the built wheel. Most builds do neither, so both are imported late."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from felloe.backend.build import Build
from felloe.backend.log import status
from felloe.backend.project_settings import ProjectSettings
from felloe.errors import DefectError, SettingsError
from felloe.findings import Finding

if TYPE_CHECKING:
    from felloe.bundle import BundleOptions
    from felloe.verify import VerifyOptions


@dataclass(frozen=True, slots=True)
class PostBuild:
    """The options of each step that is to run."""

    bundle: "BundleOptions | None" = None
    verify: "VerifyOptions | None" = None


def read_post_build(settings: ProjectSettings) -> PostBuild:
    """Read the bundle and verify tables. Do so before the build, so that a mistake costs no compile."""
    bundle = None
    if settings.switches.flag("BUNDLE_SDK", default=settings.has_table("bundle")):
        from felloe.bundle import BundleOptions

        bundle = BundleOptions.load(project=settings.root)
        if bundle.local or bundle.dry_run:
            key = "local" if bundle.local else "dry-run"
            raise SettingsError(
                f"[tool.felloe.bundle] cannot have {key} in a build",
                "remove it; `version` in [tool.felloe.backend] sets the label",
            )
    verifies = settings.config.verify
    if verifies is None:
        verifies = bundle is not None
    if not verifies:
        return PostBuild(bundle)
    from felloe.verify import VerifyOptions

    return PostBuild(bundle, VerifyOptions.load(project=settings.root))


def run_post_build(build: Build, steps: PostBuild, wheel: Path) -> Path:
    """Run the steps, and return the wheel to hand over. It is the given one, or lies below its folder."""
    reported: list[Finding] = []
    if steps.bundle is not None:
        wheel, reported = _bundle(build, steps.bundle, wheel)
    if steps.verify is not None:
        _verify(build, steps.verify, steps.bundle, wheel, reported)
    return wheel


def _bundle(build: Build, options: "BundleOptions", wheel: Path) -> tuple[Path, list[Finding]]:
    from felloe.bundle import bundle_wheel

    folders = [build.folder(template, "library-dirs") for template in build.project.config.library_dirs]
    options = replace(
        options,
        sdk=_with_own_sdk(build, options.sdk),
        add_path=(*options.add_path, *(str(folder) for folder in folders if folder.is_dir())),
        wheel_dir=str(wheel.parent / "bundled"),
        output_path=None,
        # The front end has been told the version, so a tree must not add its label.
        local="",
    )
    result = bundle_wheel(wheel, options)
    bundled = Path(result.path)
    _report(result.findings)
    status(f"bundled {bundled.name}")
    return bundled, list(result.findings)


def _verify(
    build: Build,
    options: "VerifyOptions",
    bundled_with: "BundleOptions | None",
    wheel: Path,
    reported: list[Finding],
) -> None:
    from felloe.bundle import split_provider
    from felloe.verify import verify_wheels

    if bundled_with is not None:
        providers = tuple(split_provider(spec)[0] for spec in bundled_with.provided_by)
        # What bundling was told to leave out or to let pass is no news.
        options = replace(
            options,
            sdk=options.sdk + bundled_with.sdk,
            ignore=options.ignore + bundled_with.ignore,
            exclude=options.exclude + bundled_with.exclude,
            with_=options.with_ + providers,
        )
    options = replace(options, sdk=_with_own_sdk(build, options.sdk))
    verification = verify_wheels([wheel], options)
    _report(finding for finding in verification.findings if finding not in reported)
    if not verification.passed:
        raise DefectError(
            f"{wheel.name} failed verification, so it was not written",
            "mend what is listed above, or add its code to `ignore` in [tool.felloe.verify]",
            findings=verification.findings,
        )
    status(f"verified {wheel.name}")


def _with_own_sdk(build: Build, listed: tuple[str, ...]) -> tuple[str, ...]:
    """Put the copy of the SDK that was built against in the place of any other of the same profile."""
    project = build.project
    if project.sdk is None:
        return listed
    profile = project.sdk.name if project.hipified else str(project.config.sdk)
    others = [spec for spec in listed if spec.partition("=")[0] != profile]
    # The commands look in fewer places than a build does.
    if project.config.sdk_path or project.gpu_language:
        return (f"{profile}={project.sdk.root}", *others)
    return (profile, *others)


def _report(findings: Iterable[Finding]) -> None:
    for finding in findings:
        place = f"{finding.path}: " if finding.path else ""
        hint = f"\nhint: {finding.hint}" if finding.hint else ""
        status(f"{finding.severity}[{finding.code}]: {place}{finding.message}{hint}")
