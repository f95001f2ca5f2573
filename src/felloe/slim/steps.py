"""The steps that wheels and installed packages both go through, once their libraries are dropped."""

from collections.abc import Sequence

from felloe.gpu_code import WAIVERS, target_order
from felloe.gpu_code.savings import find_strippable
from felloe.sdk.targets import GpuRules
from felloe.settings import IgnoreList
from felloe.slim.options import SlimOptions
from felloe.slim.served import find_gaps, gaps_error, parse_gpus, refuse_unserved
from felloe.slim.slimmer import Action, LeftAlone, Slimmed, Slimmer
from felloe.slim.stripping import strip_binaries
from felloe.slim.stubs import STUB_REASON


def chosen_gpus(values: Sequence[str], rules: GpuRules, options: SlimOptions) -> tuple[str, ...]:
    """Return the GPUs that `--gpu` values name, in order. There need be none if another flag gives work."""
    if not values and (options.strip or options.drop):
        return ()
    return tuple(sorted(parse_gpus(values, rules), key=target_order))


def require_served(slimmers: Sequence[Slimmer], gpus: Sequence[str], options: SlimOptions) -> None:
    """Raise SettingsError unless the plans will have code for each of `gpus`, once they are slimmed."""
    refuse_unserved(slimmers, gpus)
    gaps = find_gaps(slimmers, gpus, options.waived_cautions(), IgnoreList(options.ignore))
    if gaps:
        raise gaps_error(gaps)


def slim_and_strip(slimmer: Slimmer, gpus: Sequence[str], options: SlimOptions) -> Slimmed:
    """Return a plan as the options would have it, with all that was done to it."""
    slimmed = Slimmed(slimmer.plan, {}, (), is_changed=False)
    if gpus:
        slimmed = slimmer.slim(gpus, options.waived_cautions(), holes=options.holes)
    plan, left_alone = slimmed.plan, list(slimmed.left_alone)
    actions: dict[str, Action] = {
        path: "stubbed" for path, entry in plan.entries.items() if entry.reason == STUB_REASON
    }
    stripped: tuple[str, ...] = ()
    if options.strip:
        paths = []
        for binary in find_strippable(plan, slimmer.rules.profiles):
            if binary.protection and not options.include_protected:
                reason = f"symbols, where {binary.protection}"
                left_alone.append(
                    LeftAlone(binary.path, binary.size, "protected", reason, (WAIVERS["protected"],))
                )
            else:
                paths.append(binary.path)
        plan = strip_binaries(plan, paths)
        stripped = tuple(
            path for path in paths if plan.entries[path].blob is not slimmed.plan.entries[path].blob
        )
        actions |= dict.fromkeys(stripped, "stripped")
    is_changed = slimmed.is_changed or bool(actions)
    return Slimmed(plan, actions | slimmed.actions, tuple(left_alone), is_changed, stripped)
