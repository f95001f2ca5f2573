"""The commands. Each has a module of its name in `felloe.cli`, and a table of its name in pyproject.toml."""

# Under the headings of `felloe --help`.
COMMANDS_BY_TASK = {
    "build an extension": {
        "new": "start a PyTorch extension or device backend project",
        "build": "build any project's source into verified wheels, for each torch, SDK and Python",
        "run": "run a command with a toolchain that fits the environment's torch",
        "jit": "fill, list or prune the cache of compiled custom ops",
    },
    "make a wheel work without the SDK": {
        "bundle": "copy the libraries that a wheel needs into it",
        "relocate": "edit the search paths and names of libraries that a wheel already holds",
        "retag": "change a wheel's platform tag or local version",
        "merge": "make one universal macOS wheel from an arm64 and an x86_64 one",
    },
    "make it smaller": {
        "slim": "drop the GPU code that some GPUs cannot use from a wheel or an environment",
        "split": "make one slimmed wheel for each GPU",
    },
    "check a wheel": {
        "verify": "check that wheels will work on another machine",
        "inspect": "show what a wheel or binary needs and holds, or where an environment's bytes are",
    },
    "publish and install": {
        "index": "publish a folder of wheels as a static package index, or check one",
        "install": "install a matching set of PyTorch and SDK packages",
        "detect": "list this machine's GPUs",
    },
}
COMMANDS = {name: summary for task in COMMANDS_BY_TASK.values() for name, summary in task.items()}

# What auditwheel and delvewheel call them, so that a build script changes by one word.
COMMAND_ALIASES = {"repair": "bundle", "show": "bundle"}

# Their commands that take a single binary. --help leaves them out, since `inspect` and `relocate` do more.
PEER_TOOLS = {
    "lddtree": "List every library that a binary loads on this machine.",
    "needed": "List the libraries that a binary names.",
    "replace-needed": "Rename the DLLs that a Windows binary imports, in place.",
}
