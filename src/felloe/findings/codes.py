"""Every finding code, by subject and in the manual's order. A code owns its severity."""

from felloe.findings.finding import Code, Subject

_ARCHIVE = Subject(
    "Archive and metadata", "`felloe retag` mends the RECORD, ZIP, link, mode, version and tag findings."
)
MEMBER_DAMAGED = _ARCHIVE.error(
    "member-damaged",
    "A member's CRC, size or compressed data is wrong. Download or build the wheel again; this one cannot"
    " be ignored",
)
BINARY_MALFORMED = _ARCHIVE.error(
    "binary-malformed", "A host binary is cut short or malformed, or a file that will be loaded is no binary"
)
RECORD_MALFORMED = _ARCHIVE.error(
    "record-malformed", "RECORD is absent, or is not three columns of UTF-8 CSV"
)
RECORD_MISMATCH = _ARCHIVE.error("record-mismatch", "RECORD gives another hash or size, or too weak a hash")
RECORD_MISSING_FILE = _ARCHIVE.error("record-missing-file", "RECORD lists a file that the wheel lacks")
RECORD_UNLISTED_FILE = _ARCHIVE.error("record-unlisted-file", "RECORD does not list this file")
RECORD_LISTS_FOLDER = _ARCHIVE.warning("record-lists-folder", "RECORD lists a folder")
ZIP_STRICT = _ARCHIVE.error(
    "zip-strict",
    "A ZIP rule of PyPI or uv is broken: trailing bytes, headers that disagree, a stale ZIP64 field, an "
    "irregular name",
)
ZIP_DESCRIPTOR = _ARCHIVE.warning(
    "zip-descriptor", "Members have data descriptors, which PyPI refuses in new uploads"
)
LINK = _ARCHIVE.error("link", "A symbolic link, which installers write as a text file")
NOT_EXECUTABLE = _ARCHIVE.error("not-executable", "pip would install this program without run bits")
NAME_MISMATCH = _ARCHIVE.error("name-mismatch", "The file name and the metadata name different projects")
VERSION_MISMATCH = _ARCHIVE.error("version-mismatch", "They give different versions, as after a rename")
TAG_MISMATCH = _ARCHIVE.error(
    "tag-mismatch",
    "WHEEL and the file name give different tags; a warning if they share one",
    also=("warning",),
)
NAME_COLLISION = _ARCHIVE.error(
    "name-collision",
    "Two names are one file on Windows or macOS; a warning in a Linux wheel",
    also=("warning",),
)
NAME_INVALID = _ARCHIVE.error(
    "name-invalid", "Windows cannot create this name; a warning in a wheel for any system", also=("warning",)
)
PATH_TOO_LONG = _ARCHIVE.warning(
    "path-too-long", "A path of over 180 characters leaves too few of Windows' 260"
)

_LOADING = Subject("Binaries and loading")
LIBRARY_MISSING = _LOADING.error(
    "library-missing",
    "A needed library is nowhere. Bundle it, or pass `--exclude`. Milder if it is delay-loaded, or if its"
    " needer is [optional](../concepts/verification.md#optional-libraries)",
    also=("warning", "note"),
)
LIBRARY_OFF_PATH = _LOADING.error(
    "library-off-path",
    "It is in the set, but off the search path; a warning if something else may load it first",
    also=("warning", "note"),
)
LIBRARY_FROM_REQUIREMENT = _LOADING.note(
    "library-from-requirement",
    "It is expected from a declared requirement, and its symbols were not checked. Give that wheel with "
    "`--with`",
)
LIBRARY_FROM_DRIVER = _LOADING.note("library-from-driver", "It comes from the user's GPU driver")
LIBRARY_EXCLUDED = _LOADING.note("library-excluded", "`--exclude` declares it the host's")
REQUIREMENT_MISSING = _LOADING.error(
    "requirement-missing",
    "It needs a library of another project, and a plain install does not bring that project on every "
    "Python that the wheel serves. A warning in `bundle`, or if a third wheel requires both",
    also=("warning", "note"),
)
REQUIREMENT_CONFLICT = _LOADING.error(
    "requirement-conflict",
    "The version at hand does not meet a requirement; with `--env`, also one that is not installed, "
    "and a warning if the code shows that an import survives it",
    also=("warning",),
)
BUILD_MISMATCH = _LOADING.error(
    "build-mismatch",
    "Its version's label names another torch, SDK or C++ ABI than the set has; a warning if it loads "
    "another major version of an SDK's library than torch does",
    also=("warning",),
)
SYMBOL_MISSING = _LOADING.error(
    "symbol-missing",
    "No library that it loads defines a symbol that it needs; a warning if that is delay-loaded",
    also=("warning", "note"),
)
NOT_CHECKED = _LOADING.warning(
    "not-checked",
    "felloe cannot read a binary or its symbols; a note if it is not for the wheel's platform, or if a "
    "library that was not given may define the symbols",
    also=("note",),
)
WRONG_PYTHON = _LOADING.error(
    "wrong-python",
    "A Python that may install the wheel does not look for this file name, or is not the one that it "
    "links to; a warning if the wheel has a fallback, or builds for some of its Pythons",
    also=("warning", "note"),
)
MODULE_INIT_MISSING = _LOADING.error(
    "module-init-missing",
    "An extension module does not export the `PyInit_` function for its name",
    also=("warning", "note"),
)
ABI3_VIOLATION = _LOADING.error(
    "abi3-violation", "An abi3 wheel uses more than the stable ABI of its oldest Python"
)
TORCH_FLOOR_LOW = _LOADING.error(
    "torch-floor-low",
    "A wheel on torch's stable ABI accepts a torch that is older than a function which it needs; a warning"
    " if all that it needs is in 2.9, the first release of that ABI",
    also=("warning",),
)
TORCH_RANGE_WIDE = _LOADING.warning(
    "torch-range-wide",
    "A wheel on torch's C++ ABI accepts several releases of torch. Tie it with `bundle --for-torch`",
)
TORCH_UNUSED = _LOADING.note(
    "torch-unused", "`--for-torch` was given for a wheel that needs no symbol of torch's, so it is not tied"
)
LOAD_REFUSED = _LOADING.error(
    "load-refused",
    "The loader refuses the file for something in its headers, such as too much static TLS, or calls "
    "an address in it that holds no code",
    also=("warning", "note"),
)
LIBRARY_CLASH = _LOADING.error(
    "library-clash",
    "Two different libraries have one name, and one lacks what the other's user needs; a warning if "
    "either could serve both",
    also=("warning", "note"),
)
NUMPY_ABI = _LOADING.error(
    "numpy-abi", "With `--env`: it was compiled for NumPy 1, and NumPy 2 is installed", also=("warning",)
)
TOOLKIT_MIXED = _LOADING.warning(
    "toolkit-mixed",
    "With `--env`: the wheels of an SDK's compiler are of several releases, so no kernel will compile",
)
CPU_FALLBACK = _LOADING.warning(
    "cpu-fallback",
    "With `--env`: a GPU package imports, and its SDK's libraries are absent, so it will run on the CPU or "
    "fail at its first use of the GPU",
)
FILE_CLASH = _LOADING.error(
    "file-clash",
    "Two packages install different libraries at one path; a warning for Python modules",
    also=("warning",),
)
COMMAND_BROKEN = _LOADING.error("command-broken", "A script's `#!` line or an entry point leads nowhere")
NEEDS_LIBPYTHON = _LOADING.warning(
    "needs-libpython", "It links libpython, which a statically linked Python lacks"
)
SYMBOL_VERSION_MISSING = _LOADING.error(
    "symbol-version-missing",
    "The library in the set lacks a needed symbol version; a warning if it has no versions at all",
    also=("warning", "note"),
)
VERSION_NEED_ORPHANED = _LOADING.error(
    "version-need-orphaned", "It needs versions from a library that it does not load, so the loader aborts"
)
SEARCH_PATH_LEAK = _LOADING.warning(
    "search-path-leak",
    "Its search path names a folder of the build machine, or the current folder; an error if a program's "
    "loader lies in one",
    also=("error",),
)
SEGMENT_LAYOUT = _LOADING.error(
    "segment-layout",
    "Its segments are misaligned or overlap, or its headers lie where old kernels do not look. Edit the "
    "original file again",
)
EXECUTABLE_STACK = _LOADING.warning(
    "executable-stack", "glibc 2.41 and later refuse to open it. See `--clear-execstack`"
)
PAGE_SIZE = _LOADING.warning(
    "page-size", "An aarch64 or POWER kernel with 64 KiB pages cannot load it. Link it again"
)
BUNDLED_DRIVER = _LOADING.error(
    "bundled-driver", "The wheel holds a library that must match the user's driver"
)
BUNDLED_STUB = _LOADING.error(
    "bundled-stub", "The wheel holds a link stub; a warning if nothing loads it", also=("warning",)
)
DUPLICATE_RUNTIME = _LOADING.error(
    "duplicate-runtime",
    "The set holds two copies of a one-per-process runtime; a warning if they share a name, so that only "
    "one loads",
    also=("warning",),
)
RUNTIME_RENAMED = _LOADING.note(
    "runtime-renamed", "Such a runtime has a hashed name, so it loads beside any other copy"
)
MSVC_RUNTIME_MISSING = _LOADING.warning(
    "msvc-runtime-missing", "It needs the Visual C++ runtime, which Python does not supply"
)
MSVC_RUNTIME_OLD = _LOADING.warning(
    "msvc-runtime-old",
    "The bundled runtime, or another wheel's that may be loaded first, is older than the toolset that "
    "built this file",
)
LOAD_FLAGS = _LOADING.warning("load-flags", "Its DependentLoadFlags may hide the wheel's DLLs")
COMPANION_MISSING = _LOADING.error(
    "companion-missing",
    "A library that it opens by name is absent or cannot be found; a warning if only an outside caller's "
    "search path could lead there",
    also=("warning", "note"),
)
COMPANION_RENAMED = _LOADING.error(
    "companion-renamed", "That library is there only under another name. In `relocate`, a warning"
)
DATA_MISSING = _LOADING.error("data-missing", "Data that it reads from beside itself is absent")

_TAGS = Subject("Platform tags")
TAG_NOT_EARNED = _TAGS.error(
    "tag-not-earned",
    "It needs a symbol version or library that the platform tag does not promise; a warning if another "
    "variant keeps the promise",
    also=("warning", "note"),
)
ISA_LEVEL = _TAGS.error(
    "isa-level",
    "It needs a newer x86-64 processor; a warning for v2 from manylinux_2_34 on",
    also=("warning",),
)
WRONG_ARCHITECTURE = _TAGS.error(
    "wrong-architecture",
    "The extensions are for another machine than the tag; a warning if the tag is `any`",
    also=("warning",),
)

_GPU_CODE = Subject("GPU code")
GPU_NOT_COVERED = _GPU_CODE.error(
    "gpu-not-covered",
    "A library or data folder has nothing for the `--gpu` target, or slimming dropped its code; a warning if"
    " it serves only one feature, and a note if another variant covers it",
    also=("warning", "note"),
)
GPU_UNKNOWN = _GPU_CODE.warning(
    "gpu-unknown",
    "The device code lies elsewhere, or cannot be read; a note for a wheel with none that is checked "
    "`--with` others",
    also=("note",),
)

_CLEAN_ROOM = Subject("The clean room")
LOADED_FROM_HOST = _CLEAN_ROOM.error(
    "loaded-from-host",
    "A library came from outside the set; a note if a wheel of `--with` asked for it",
    also=("note",),
)
DLOPEN_FAILED = _CLEAN_ROOM.error(
    "dlopen-failed",
    "A library was not found: an error if the code then failed, and a note if it is the driver's or excluded",
    also=("warning", "note"),
)
FILE_ON_HOST = _CLEAN_ROOM.error(
    "file-on-host",
    "The code looked for a file that only the build machine has; a warning if it ends and prints the same "
    "with that file as without",
    also=("warning",),
)
NOT_WATCHED = _CLEAN_ROOM.warning(
    "not-watched", "The kernel did not let felloe see the files that a run, or one of its programs, used"
)
RUN_FAILED = _CLEAN_ROOM.error("run-failed", "The code exited with a status other than 0")
RUN_CRASHED = _CLEAN_ROOM.error("run-crashed", "A signal ended it")
RUN_TIMED_OUT = _CLEAN_ROOM.error("run-timed-out", "It outlasted `--timeout`")

_WRITING = Subject("Writing a wheel")
RECORD_MENDED = _WRITING.warning("record-mended", "The input's RECORD was stale")
PATTERN_UNUSED = _WRITING.warning(
    "pattern-unused", "A glob, `--provided-by` or `--require-sdk` matched nothing. `verify` reports it too"
)
LINK_BROKEN = _WRITING.warning("link-broken", "A link dangles or loops, and was left out")
SDK_VERSION_UNKNOWN = _WRITING.warning(
    "sdk-version-unknown", "No probe of the profile gave a version, so the SBOM lacks it"
)
NOT_REDISTRIBUTABLE = _WRITING.error(
    "not-redistributable", "The profile marks this file as not to be shipped"
)
NOT_STRIPPED = _WRITING.warning(
    "not-stripped",
    "Stripping would change what is loaded of this file, "
    "so it stays whole; a note if the wheel is for Windows",
    also=("note",),
)
NO_PRELOADER = _WRITING.warning(
    "no-preloader",
    "A provider's library is found only under the same root: the module is in no package, or the "
    "library's SONAME is not its file name",
)
COPIED_FROM_REQUIREMENT = _WRITING.warning(
    "copied-from-requirement",
    "A bundled library is one that the wheel's own requirements supply. The hint names the flag that "
    "leaves it to them",
)
SDK_WHEEL_UNKNOWN = _WRITING.warning(
    "sdk-wheel-unknown",
    "With `--require-sdk`, a library of the SDK was copied, since its profile names no wheel of it",
)
OPENS_UNBUNDLED = _WRITING.note(
    "opens-unbundled",
    "A binary spells out the name of another package's library, which the wheel lacks. The hint gives the"
    " flags that add it",
)
PLUGIN_LEFT_OUT = _WRITING.note(
    "plugin-left-out", "A plug-in whose own needs cannot be met, such as MPI, is optional and was left out"
)
LIBRARY_AMBIGUOUS = _WRITING.error(
    "library-ambiguous",
    "Several different libraries could answer one need, and the wheel would bind it to one; a warning if "
    "the wheel's own copy and this machine's differ, or if the library is opened by name",
    also=("warning",),
)
HOST_COUPLED = _WRITING.warning(
    "host-coupled", "A bundled library, such as libibverbs, must match the machine that it runs on"
)
EDIT_RISKY = _WRITING.warning("edit-risky", "A file that reads itself was edited in a way that it may notice")
LICENCE_MISSING = _WRITING.warning(
    "licence-missing",
    "The package of a bundled file has no licence file; a note if no package owns it",
    also=("note",),
)
SYSTEM_LIBRARY_LEFT_OUT = _WRITING.note(
    "system-library-left-out", "`--tree` left out the SDK's copy of a library that the system has"
)
COMPANION_OPTIONAL = _WRITING.note(
    "companion-optional", "An optional companion was not bundled. `--include` adds it"
)
EMBEDDED_PATH = _WRITING.warning(
    "embedded-path",
    "A bundled library has a path into a package of this machine built in. The hint names the variable "
    "that may move it. A note if nothing is there",
    also=("note",),
)
LEFT_BEHIND = _WRITING.note(
    "left-behind", "A bundled library's package has more files that a run could need. The flags add them"
)
LEFT_TO_MACHINE = _WRITING.warning(
    "left-to-machine",
    "A run used files that are not the bundled libraries', such as a setting or a command of the system, "
    "and that stay out. `verify` reports the commands",
)
RUN_DIFFERS = _WRITING.warning(
    "run-differs", "The watched code passes on the result, and prints something else than before bundling"
)
VARIABLE_SHARED = _WRITING.warning(
    "variable-shared",
    "Start-up code sets a variable under its usual name, which another copy of the library also reads",
)
RUNTIME_RAISES_TAG = _WRITING.note(
    "runtime-raises-tag",
    "Only the C++ runtime keeps the wheel from a wider tag; a warning if this machine cannot install it",
    also=("warning",),
)
SELF_CHECK_BROKEN = _WRITING.error(
    "self-check-broken",
    "A library checks itself against a file beside it, and cannot keep its bytes; a warning if it is an "
    "embedded tree's, and nothing loads it",
    also=("warning",),
)
GPU_DATA_DROPPED = _WRITING.note("gpu-data-dropped", "What `--gpu` left out")
FLAGS_CONFLICT = _WRITING.warning(
    "flags-conflict", "`--include` and `--exclude` match the same library, which is bundled"
)
SIGNATURE_DROPPED = _WRITING.warning(
    "signature-dropped", "A signed DLL had to be edited, and is now unsigned"
)
BUNDLED_TWICE = _WRITING.warning(
    "bundled-twice", "`--mangle` renamed a DLL that something asks for by name, so a copy keeps that name"
)
LOCAL_VERSION = _WRITING.note("local-version", "The version now has a local label, which PyPI refuses")

_MACOS = Subject("macOS wheels")
SIGNATURE_MISSING = _MACOS.error(
    "signature-missing", "arm64 code has no signature. `bundle` writes an ad hoc one"
)
SIGNATURE_INVALID = _MACOS.error(
    "signature-invalid",
    "A file was changed after it was signed, so macOS kills the process. `bundle` signs it anew",
)
SIGNATURE_REPLACED = _MACOS.warning(
    "signature-replaced",
    "An edit cost a file its certificate. It is signed ad hoc instead, which is enough to load it",
)
DUPLICATE_LOAD_COMMAND = _MACOS.error(
    "duplicate-load-command",
    "An rpath or a library is named twice, which dyld refuses; a warning for a library in a file built "
    "with an SDK before 15",
    also=("warning",),
)
INSTALL_NAME_COLLISION = _MACOS.warning(
    "install-name-collision",
    "Two different libraries have the install name that a file asks for, and it gets whichever is loaded "
    "first",
)
OPENED_FROM_PYTHON = _MACOS.warning(
    "opened-from-python",
    "Python code names a bundled library, which `ctypes` finds on macOS only by its path",
)
MACOS_MINOR_VERSION = _MACOS.warning(
    "macos-minor-version", "A file needs a release such as 12.3, and its tag can say only 12"
)
FLAG_UNUSED = _MACOS.note(
    "flag-unused", "A flag for macOS wheels was given for another system's, and had no effect"
)
MERGE_CONFLICT = _MACOS.error(
    "merge-conflict",
    "A file differs between the two wheels of `merge`, and cannot be joined. Choose one with "
    "`--keep-first` or `--keep-second`",
)

_SLIMMING = Subject("Slimming and splitting")
SLIM_NOT_COVERED = _SLIMMING.warning(
    "slim-not-covered",
    "A folder of kernel data never had any for the GPUs, or `split` made no folder for a GPU that the "
    "wheels serve only in part",
)
SLIM_ARCH_LIST = _SLIMMING.note(
    "slim-arch-list", "torch's `get_arch_list()` was cut to the GPUs that are still served"
)
SLIM_ORPHANS = _SLIMMING.note(
    "slim-orphans", "Containers with nothing for the GPUs were left; see `--empty-orphans`"
)
SLIM_UNWRAPPED = _SLIMMING.note(
    "slim-unwrapped", "Containers with no wrapper were left; see `--include-unwrapped`"
)
SLIM_PROTECTED = _SLIMMING.note(
    "slim-protected", "A licence or signature kept a file whole; see `--include-protected`"
)
SLIM_UNREADABLE = _SLIMMING.warning(
    "slim-unreadable", "GPU code that is damaged or of an unknown version was left"
)
SLIM_PASSED_OVER = _SLIMMING.note(
    "slim-passed-over", "With `--env`: packages that are editable, another's, or without a RECORD were left"
)
SLIM_NO_GPU = _SLIMMING.warning("slim-no-gpu", "`--find-unused` ran on a machine without the GPU")
SLIM_UNTRIED = _SLIMMING.note(
    "slim-untried", "From `bundle --slim`: no slimmed kernel has been launched on a GPU"
)

_PUBLISHING = Subject("Publishing and checking an index")
SET_INCOMPLETE = _PUBLISHING.error(
    "set-incomplete", "A release has no complete set for some Python, system or GPU"
)
EXTENSION_UNMATCHED = _PUBLISHING.error(
    "extension-unmatched", "An extension's wheel fits no torch in the index"
)
LABEL_IN_NAME_ONLY = _PUBLISHING.warning(
    "label-in-name-only", "pip refuses the wheel from an index, as its metadata lacks its label"
)
BUILD_DEPENDENCY_MISSING = _PUBLISHING.error(
    "build-dependency-missing", "An sdist of a set cannot be built from this index"
)
INDEX_DEPENDENCY_MISSING = _PUBLISHING.warning(
    "dependency-missing", "An ordinary dependency is not on the index"
)
INDEX_BUILDS_MIXED = _PUBLISHING.warning(
    "builds-mixed",
    "One index has an extension for several torches or SDKs, and pip cannot choose. Use `--per-torch`",
)
INDEX_LINK_BROKEN = _PUBLISHING.error("link-broken", "A page or a file is not where its link says")
LINK_UNESCAPED = _PUBLISHING.warning("link-unescaped", "A link holds `+`, which buckets read as a space")
HASH_MISMATCH = _PUBLISHING.error("hash-mismatch", "A file's size or hash is not the listed one")
HASH_MISSING = _PUBLISHING.warning("hash-missing", "Files are listed without a hash")
HASHES_UNCHECKED = _PUBLISHING.note("hashes-unchecked", "Large files were not fetched. `--deep` fetches them")
INDEX_SIDECAR_BROKEN = _PUBLISHING.error(
    "sidecar-broken", "A `.metadata` file is absent or differs from the wheel's"
)
INDEX_FILE_DAMAGED = _PUBLISHING.error(
    "file-damaged", "A file's metadata cannot be read, or describes another release"
)
REQUIRES_PYTHON_MISMATCH = _PUBLISHING.warning(
    "requires-python-mismatch", "The page and the metadata give different Python versions"
)
FORMS_DIFFER = _PUBLISHING.error("forms-differ", "The HTML and JSON pages list different files")
FILE_SKIPPED = _PUBLISHING.warning("file-skipped", "An archive in the wheelhouse is not named `NAME-VERSION`")
FILE_MISSING = _PUBLISHING.warning("file-missing", "A listed file is in neither the site nor the wheelhouse")
VARIANTS_MISSING = _PUBLISHING.warning("variants-missing", "A variant wheel lacks its variants file")

_INSTALLING = Subject("Installing")
NIGHTLY_TAKEN = _INSTALLING.warning("nightly-taken", "The index has no complete stable set")
CPU_BUILD = _INSTALLING.warning("cpu-build", "The given index has only a CPU build")
LABEL_MISSING = _INSTALLING.warning("label-missing", "The build's version names no SDK")
BUILDS_TIE = _INSTALLING.warning(
    "builds-tie", "Two builds differ only by a commit, so nothing says which is newer"
)
YANKED = _INSTALLING.warning("yanked", "A file that you pinned is yanked")
DEVICE_EXTRA_MISSING = _INSTALLING.warning(
    "device-extra-missing", "A package other than torch has no extra for the GPU"
)
DEPENDENCY_MISSING = _INSTALLING.warning(
    "dependency-missing", "Neither the index nor the environment has an ordinary dependency"
)
PACKAGE_LEFT_OVER = _INSTALLING.warning(
    "package-left-over", "A package of an earlier set is still installed, and does not match"
)
FILE_MISNAMED = _INSTALLING.warning(
    "file-misnamed", "A wheel in a folder or on a flat page has a name that a browser changed"
)
SIDECAR_BROKEN = _INSTALLING.warning(
    "sidecar-broken", "A `.metadata` file could not be used, so the wheel's own metadata was read"
)
NO_RANGES = _INSTALLING.warning(
    "no-ranges", "The server ignores ranges, so whole wheels were fetched for their metadata"
)
PAGE_UNCLOSED = _INSTALLING.warning("page-unclosed", "A page lacks its closing tags, so it may be cut short")
FILE_DAMAGED = _INSTALLING.warning(
    "file-damaged", "A file's metadata cannot be read, so its release was passed over"
)
INDEX_UNREACHABLE = _INSTALLING.warning(
    "index-unreachable", "One of several indexes could not be reached, and another had a set"
)
DEPENDENT_BROKEN = _INSTALLING.warning(
    "dependent-broken", "An installed package needs the torch that is being replaced"
)
SLIMMED_UNCHECKED = _INSTALLING.warning(
    "slimmed-unchecked", "A wheel was slimmed for some GPUs, and no GPU is known"
)
PROJECT_STATUS = _INSTALLING.warning("project-status", "The project is archived, deprecated or quarantined")
INDEX_NEWER = _INSTALLING.warning("index-newer", "The index has a newer format than felloe knows")

_DETECTING = Subject("Detecting GPUs")
TARGET_OVERRIDDEN = _DETECTING.warning(
    "target-overridden", "`HSA_OVERRIDE_GFX_VERSION` is set, so the GPU is served as both targets"
)
GPUS_HIDDEN = _DETECTING.warning(
    "gpus-hidden",
    "`ROCR_VISIBLE_DEVICES`, `HIP_VISIBLE_DEVICES`, `CUDA_VISIBLE_DEVICES` or `ZE_AFFINITY_MASK` is set",
)
NODE_UNREADABLE = _DETECTING.warning(
    "node-unreadable",
    "A KFD node was skipped; containers and schedulers hide the GPUs that they have not granted",
)
GPU_ORDER_ASSUMED = _DETECTING.warning(
    "gpu-order-assumed",
    "GPUs of several kinds are chosen by number, and the driver cannot be asked for CUDA's order",
)
NO_DEVICE_ACCESS = _DETECTING.warning("no-device-access", "This user cannot open `/dev/kfd`")
NO_DRIVER = _DETECTING.warning("no-driver", "A card is on the bus, and no compute driver has it")
PROBE_FAILED = _DETECTING.warning("probe-failed", "A tool failed, or gave no answer in 30 s")
GPU_TARGET_UNKNOWN = _DETECTING.warning("gpu-unknown", "The GPU's target is not known")
GPU_UNUSED = _DETECTING.warning("gpu-unused", "Another vendor's GPU cannot use the chosen build")

SUBJECTS = (
    _ARCHIVE,
    _LOADING,
    _TAGS,
    _GPU_CODE,
    _CLEAN_ROOM,
    _WRITING,
    _MACOS,
    _SLIMMING,
    _PUBLISHING,
    _INSTALLING,
    _DETECTING,
)


def all_codes() -> dict[str, Code]:
    """Return every code by name. Of a name that several subjects list, the first entry is given."""
    by_name: dict[str, Code] = {}
    for subject in SUBJECTS:
        for code in subject.codes:
            by_name.setdefault(str(code), code)
    return by_name
