"""The GPUs to slim for: reading their names, and refusing one that the slimmed wheels would not serve."""

from collections.abc import Iterable, Iterator, Sequence

from felloe.errors import SettingsError
from felloe.findings import Finding, Place, codes
from felloe.gpu_code import Caution, check_gpu_coverage, select
from felloe.platforms import Site
from felloe.sdk import built_in_profiles
from felloe.sdk.targets import GpuRules, GpuTarget
from felloe.settings import IgnoreList
from felloe.slim.slimmer import Slimmer, listed_targets
from felloe.wheel import Plan


def parse_gpus(values: Iterable[str], rules: GpuRules) -> tuple[str, ...]:
    """Return the GPUs that `--gpu` values name, without suffixes or features, each once."""
    gpus = []
    for target in rules.parse_flags(values):
        gpu = rules.gpu_of(str(target.chip()))
        if gpu is None:
            raise SettingsError(
                f"{target} is a family of GPUs, and slimming needs to know each one",
                "name the GPUs, as in --gpu gfx1100,gfx1101; their family's code is kept too",
            )
        gpus.append(gpu)
    if not gpus:
        raise SettingsError(
            "no GPU is named to slim for",
            "name one, as in --gpu sm_90 or --gpu gfx942; --strip and --drop need none",
        )
    return tuple(dict.fromkeys(gpus))


def _require_real(gpu: str, rules: GpuRules, code: Iterable[str]) -> None:
    """Refuse a GPU that its vendor's profile does not list, unless some of `code` is named after it.

    PTX and generic code seem to serve any later number, so a slip such as sm_900 would drop all else.
    """
    vendor = rules.vendor(GpuTarget(gpu))
    if vendor is None:
        return
    listed = list(vendor.gpu.products)
    # A user's copy of a built-in profile may be older than that table.
    for profile in built_in_profiles():
        if profile.name == vendor.name:
            listed += profile.gpu.products
    if listed and gpu not in listed and gpu not in map(rules.gpu_of, code):
        raise SettingsError(
            f"{vendor.label} has no GPU {gpu} that felloe knows, and no code is named after it",
            "compare it with `felloe detect`; list a newer GPU in a copy of the profile, for --sdk",
        )


def refuse_unserved(slimmers: Sequence[Slimmer], gpus: Sequence[str]) -> None:
    """Raise SettingsError unless each of `gpus` exists, has code in these wheels, and has lost none."""
    for gpu in gpus:
        for slimmer in slimmers:
            lost = slimmer.lost_for(gpu)
            if lost and slimmer.record:
                raise SettingsError(
                    f"{slimmer.plan.name} was slimmed for {listed_targets(slimmer.record.targets)}, "
                    f"and has lost the code for {listed_targets(lost)} that {gpu} could use",
                    "start from the whole wheel",
                )
        if not any(slimmer.serves(gpu) for slimmer in slimmers):
            raise nothing_for(slimmers, gpu)
        _require_real(gpu, slimmers[0].rules, _targets_in(slimmers))


def nothing_for(slimmers: Sequence[Slimmer], wanted: str) -> SettingsError:
    """Return the error for wheels that hold no code for `wanted`, with what they do hold."""
    subject = f"{slimmers[0].plan.name} has" if len(slimmers) == 1 else f"the {len(slimmers)} packages have"
    targets = _targets_in(slimmers)
    if targets:
        return SettingsError(
            f"{subject} no code for {wanted}, only for {listed_targets(targets)}",
            "name a GPU that can use one of those, or build for yours",
        )
    for slimmer in slimmers:
        for path, file in slimmer.files.items():
            if file.code.unreadable:
                reason = file.code.unreadable[0].reason
                return SettingsError(
                    f"{subject} no GPU code that felloe can read; in {path}, {reason}",
                    "build it again, or upgrade felloe if the SDK is new",
                )
    return SettingsError(
        f"{subject} no GPU code to slim",
        "kernels may be compiled at run time or lie in another wheel; for another vendor's, pass --sdk",
    )


def find_gaps(
    slimmers: Sequence[Slimmer], gpus: Sequence[str], waived: frozenset[Caution], ignored: IgnoreList
) -> list[Finding]:
    """Return the errors that `verify --gpu` would report for the wheels, once they are slimmed for `gpus`."""
    gaps = []
    for _, finding in _not_covered(slimmers, gpus, waived):
        if finding.severity == "error" and not ignored.covers(codes.SLIM_NOT_COVERED, finding.place):
            gaps.append(finding)
    return ignored.keep(dict.fromkeys(gaps))


def find_absent_features(
    slimmers: Sequence[Slimmer], gpus: Sequence[str], waived: frozenset[Caution]
) -> dict[Slimmer, list[Finding]]:
    """Return, for each wheel, the warnings about its libraries that serve one feature, and not on `gpus`."""
    warnings: dict[Slimmer, list[Finding]] = {slimmer: [] for slimmer in slimmers}
    for slimmer, finding in _not_covered(slimmers, gpus, waived):
        if finding.severity == "warning":
            warnings[slimmer].append(finding.about([Place(finding.place.path)]))
    return warnings


def _not_covered(
    slimmers: Sequence[Slimmer], gpus: Sequence[str], waived: frozenset[Caution]
) -> Iterator[tuple[Slimmer, Finding]]:
    """Yield each gap in the GPU code that slimming for `gpus` leaves, with the wheel that has it."""
    plans: dict[Slimmer, Plan] = {}
    for slimmer in slimmers:
        # Trimming keeps all that the GPUs can run, so only the removal of files changes the answer.
        removed = []
        for path, file in slimmer.files.items():
            if select(file, gpus, slimmer.rules, waived).is_removed:
                removed.append(path)
        plans[slimmer] = slimmer.plan.with_entries({}, removed)

    # Two builds of one project are never installed together, so one cannot stand in for the other.
    has_repeats = len({plan.name.project for plan in plans.values()}) < len(plans)
    sets = [slimmers]
    if has_repeats:
        sets = [[slimmer] for slimmer in slimmers]
    targets = [GpuTarget.parse(gpu) for gpu in gpus]
    for members in sets:
        by_project = {str(slimmer.plan.name.project): slimmer for slimmer in members}
        site = Site([plans[slimmer] for slimmer in members])
        for finding in check_gpu_coverage(site, slimmers[0].survey, targets):
            if finding.code == codes.GPU_NOT_COVERED:
                yield by_project.get(finding.project, members[0]), finding


def gaps_error(gaps: Sequence[Finding]) -> SettingsError:
    """Return the error that stops a run whose wheels would have these gaps."""
    listed = "".join(f"\n  [{gap.code}] {gap.path}: {gap.message}" for gap in gaps)
    return SettingsError(
        f"the slimmed wheel would fail `felloe verify --gpu`, so nothing was written{listed}",
        f"{gaps[0].hint}; if that GPU never uses the file, pass --ignore gpu-not-covered:GLOB",
        findings=gaps,
    )


def _targets_in(slimmers: Sequence[Slimmer]) -> set[str]:
    targets: set[str] = set()
    for slimmer in slimmers:
        targets |= slimmer.targets
    return targets
