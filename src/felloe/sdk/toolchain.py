"""The `[toolchain]` table of a profile: how to compile against the SDK."""

from msgspec import field

from felloe.settings import Table

Words = tuple[str, ...]


class DeviceCompiler(Table, frozen=True):
    """The SDK's own compiler, for sources that hold device code."""

    suffixes: Words = ()
    # Globs under the SDK's root. The first that matches is run.
    compiler: Words = ()
    # Begins the hint when no copy of the SDK has the compiler.
    how_to_install: str = ""
    # Globs of the programs and device libraries that it uses in turn. They are part of its identity.
    tools: Words = ()
    flags: Words = ()
    # Repeated for each target. For sm_90a, {target} is "sm_90a" and {number} is "90a".
    target_flags: Words = ()
    # How it is told the host compiler, {compiler}, and how it is given a {flag} meant for that.
    host_compiler_flags: Words = ()
    host_flag: str = "{flag}"
    # Makes it list the headers it read, in make's syntax: into {file}, or else on standard output.
    dependency_flags: Words = ("-MD", "-MF", "{file}")
    # Makes it print the folders that it searches for headers, as GCC does, when given an empty source.
    search_flags: Words = ("-M", "-v")
    # Set while it runs. {root} is the SDK's root.
    environment: dict[str, str] = field(default_factory=dict)


class Toolchain(Table, frozen=True):
    """What host code needs in order to use the SDK."""

    # Globs under site-packages: the SDK's root, when it is installed from wheels.
    wheel_roots: Words = ()
    defines: Words = ()
    # Names as for -l. Each is linked if this copy of the SDK has it and the code uses it.
    libraries: Words = ()
    compile_flags: Words = ()
    link_flags: Words = ()
    # Environment variables that change what the SDK's tools produce.
    variables: Words = ()
    device: DeviceCompiler = field(default_factory=DeviceCompiler)
