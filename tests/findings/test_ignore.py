"""`--ignore CODE[:GLOB]`."""

import pickle

import pytest

from felloe import DefectError, Error
from felloe.findings import Place, codes
from felloe.settings import IgnoreList

PLUGIN = codes.LIBRARY_MISSING.at("demo/plugins/mpi.so", "needs libmpi.so.40")
CORE = codes.LIBRARY_MISSING.at("demo/core.so", "needs libz.so.9")
STACK = codes.EXECUTABLE_STACK.at(Place("demo/plugins/mpi.so", "demo"), "asks for an executable stack")


@pytest.mark.parametrize(
    ("entries", "kept"),
    [
        ([], [PLUGIN, CORE, STACK]),
        (["library-missing"], [STACK]),
        (["library-missing, executable-stack,"], []),
        (["library-missing:mpi.so"], [CORE, STACK]),
        (["library-missing:demo/*.so"], [PLUGIN, STACK]),
        (["library-missing:[m,x]pi.so,executable-stack"], [CORE]),
        (["executable-stack:demo/plugins/*"], [PLUGIN, CORE]),
        (["executable-stack:demo:demo/plugins/*"], [PLUGIN, CORE]),
        (["executable-stack:other:demo/plugins/*"], [PLUGIN, CORE, STACK]),
    ],
)
def test_an_entry_covers_its_code_and_files(entries, kept):
    assert IgnoreList(entries).keep([PLUGIN, CORE, STACK]) == kept


def test_entries_that_cover_nothing_are_listed():
    ignored = IgnoreList(
        ["library-missing:mpi.so", "library-missing:gone.so", "page-size", "library-missing"]
    )
    assert ignored.unused([PLUGIN, CORE]) == ["library-missing:gone.so", "page-size"]
    assert ignored.codes == {"page-size", "library-missing"}


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("library_missing:a.so", "did you mean 'library-missing'"),
        ("libfoo.so", "write CODE or CODE:GLOB"),
        ("library-missing:", "nothing after the colon"),
        ("member-damaged:a.so", "cannot be ignored"),
    ],
)
def test_a_bad_entry_names_the_cause(entry, expected):
    with pytest.raises(Error, match=expected):
        IgnoreList([entry])


def test_an_error_keeps_its_findings_between_processes():
    error = pickle.loads(pickle.dumps(DefectError("it would not work", "mend it", findings=[CORE])))
    assert (error.message, error.hint, error.findings) == ("it would not work", "mend it", (CORE,))
