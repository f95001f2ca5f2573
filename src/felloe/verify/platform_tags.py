"""Whether a wheel keeps the promise of its platform tag."""

from collections.abc import Iterator

from felloe.binary import HostBinary, System
from felloe.findings import Finding, Severity, codes
from felloe.platforms import platform_for
from felloe.verify.systems import checks_for
from felloe.wheel import Plan, is_extension_name


def check_platform_tag(plan: Plan) -> Iterator[Finding]:
    """Report binaries that are for another machine than the tag names, or need more than it promises."""
    yield from _check_architecture(plan)
    yield from checks_for(platform_for(plan)).check_tags(plan)


def _check_architecture(plan: Plan) -> Iterator[Finding]:
    tagged = plan.name.target
    if tagged.system is System.OTHER:
        return
    extensions = {
        path: entry.binary
        for path, entry in plan.entries.items()
        if isinstance(entry.binary, HostBinary) and entry.binary.is_dynamic and is_extension_name(path)
    }
    # Some wheels carry builds for several machines and choose one at run time.
    if not extensions or any(binary.target.overlaps(tagged) for binary in extensions.values()):
        return
    if plan.target == tagged and plan.host_binaries():
        return
    path, binary = next(iter(extensions.items()))
    message = f"it is built for {binary.target}, and the wheel is tagged {'.'.join(plan.name.platforms)}"
    severity: Severity = "warning" if tagged.system is System.ANY else "error"
    hint = "tag the wheel for the machine that it was built for"
    yield codes.WRONG_ARCHITECTURE.at(path, message, hint, severity=severity)
