"""The options of `felloe bundle`, parsed for one platform."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from felloe.bundle.options import BundleOptions
from felloe.errors import SettingsError
from felloe.globs import Patterns
from felloe.platforms import Platform
from felloe.rewrite import AUTO
from felloe.settings import IgnoreList


@dataclass(frozen=True, slots=True, kw_only=True)
class BundleSettings:
    """The options as they were given, and those of them that need parsing."""

    options: BundleOptions
    # Platform tags joined by dots, or AUTO.
    plat: str
    included: Patterns
    excluded: Patterns
    mangle: Patterns
    no_mangle: Patterns
    namespaces: frozenset[str]
    ignored: IgnoreList

    @property
    def patterns(self) -> list[Patterns]:
        """Every flag whose globs should each match something."""
        return [self.included, self.excluded, self.mangle, self.no_mangle]


def parse_settings(
    options: BundleOptions, platform: Platform, split: Callable[[Sequence[str]], tuple[str, ...]]
) -> BundleSettings:
    """Parse the options. `split` takes apart the lists that the platform's other tools accept."""
    if options.tree_dir and not options.tree:
        raise SettingsError("--tree-dir has no effect without --tree", "pass both")
    ignore_case = platform.target.system.ignores_case
    return BundleSettings(
        options=options,
        plat=options.plat or platform.default_tag() or AUTO,
        included=Patterns("--include", split(options.include), ignore_case),
        excluded=Patterns("--exclude", split(options.exclude), ignore_case),
        mangle=Patterns("--mangle", split(options.mangle), ignore_case),
        no_mangle=Patterns("--no-mangle", split(options.no_mangle), ignore_case),
        namespaces=frozenset(split(options.namespace_pkg)),
        ignored=IgnoreList(options.ignore),
    )
