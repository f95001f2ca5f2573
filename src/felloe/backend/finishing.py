"""Bundling and verifying the built wheel. Most builds do neither, so both are imported late."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from msgspec.structs import replace

from felloe.backend.build import Build
from felloe.backend.project import Request
from felloe.backend.report import status
from felloe.errors import Error, SettingsError
from felloe.findings import Finding
from felloe.settings import check_format, convert

if TYPE_CHECKING:
    from felloe.bundle import BundleOptions
    from felloe.verify import VerifyOptions

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Finishing:
    bundle: "BundleOptions | None" = None
    verify: "VerifyOptions | None" = None


def plan_finishing(request: Request) -> Finishing:
    """Read before the build, so that a mistyped key does not cost a compile."""
    config, bundle, verify = request.config, None, None
    if request.switches.flag("BUNDLE_SDK", request.table("bundle") is not None):
        from felloe.bundle import BundleOptions

        bundle = _options(request, "bundle", BundleOptions)
        if bundle.local or bundle.dry_run:
            raise SettingsError(
                f"[tool.felloe.bundle] cannot have {'local' if bundle.local else 'dry-run'} in a build",
                "remove it; `version` in [tool.felloe.backend] sets the label",
            )
    if config.verify or (config.verify is None and bundle):
        from felloe.verify import VerifyOptions

        verify = _options(request, "verify", VerifyOptions)
    return Finishing(bundle, verify)


def finish(build: Build, finishing: Finishing, wheel: Path) -> Path:
    """Returns the wheel to deliver, which lies beside or below the given one."""
    config, sdk = build.project.config, build.project.sdk
    sdks = [f"{config.sdk}={sdk.root}" if config.sdk_path else str(config.sdk)] if sdk else []
    findings: list[Finding] = []
    if options := finishing.bundle:
        from felloe.bundle import bundle_wheel

        folders = (build.folder(template, "library-dirs") for template in config.library_dirs)
        options = replace(
            options,
            sdk=_with_sdk(options.sdk, sdks),
            add_path=(*options.add_path, *(str(folder) for folder in folders if folder.is_dir())),
            wheel_dir=str(wheel.parent / "bundled"),
            output_path=None,
            # The front end has been told the version, so a tree must not add its label.
            local="",
        )
        result = bundle_wheel(wheel, options)
        wheel, findings = Path(result.path), list(result.findings)
        _report(findings)
        status(f"bundled {wheel.name}")
    if checks := finishing.verify:
        from felloe.bundle.providers import split_provider
        from felloe.verify import verify_wheels

        # What bundling was told to leave out or to let pass is no news.
        checks = replace(
            checks,
            sdk=_with_sdk(checks.sdk + (options.sdk if options else ()), sdks),
            ignore=checks.ignore + (options.ignore if options else ()),
            exclude=checks.exclude + (options.exclude if options else ()),
        )
        providers = [split_provider(spec)[0] for spec in options.provided_by] if options else []
        verification = verify_wheels([wheel, *providers], checks)
        _report(finding for finding in verification.findings if finding not in findings)
        if not verification.passed:
            raise Error(
                f"{wheel.name} failed verification, so it was not written",
                "mend what is listed above, or add its code to `ignore` in [tool.felloe.verify]",
            )
        status(f"verified {wheel.name}")
    return wheel


def _options(request: Request, command: str, kind: type[T]) -> T:
    table, where = request.table(command) or {}, f"[tool.felloe.{command}] in pyproject.toml"
    check_format(table, 1, where)
    if variable := re.search(r"\$\{\w+:[-+]", repr(table)):
        raise SettingsError(
            f"{where} has {variable[0]}...}}, which a build does not expand",
            "write the value itself, or choose it with a `when` table in [tool.felloe.backend]",
        )
    return convert({key: value for key, value in table.items() if key != "format"}, kind, where)


def _with_sdk(listed: tuple[str, ...], own: list[str]) -> tuple[str, ...]:
    """The copy that was built against replaces any other of the same profile."""
    profiles = {spec.partition("=")[0] for spec in own}
    return (*own, *(spec for spec in listed if spec.partition("=")[0] not in profiles))


def _report(findings: Iterable[Finding]) -> None:
    for finding in findings:
        place = f"{finding.path}: " if finding.path else ""
        hint = f"\nhint: {finding.hint}" if finding.hint else ""
        status(f"{finding.severity}[{finding.code}]: {place}{finding.message}{hint}")
