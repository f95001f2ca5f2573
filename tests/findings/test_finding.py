"""A finding's project and details, beside the text that users read."""

from felloe.findings import Place, codes
from felloe.settings import IgnoreList


def test_the_project_and_details_are_fields_and_are_in_the_text_too():
    finding = codes.SYMBOL_MISSING.at(Place("demo/_C.so", "demo"), "it needs:", details=["f()", "g()"])
    assert (finding.path, finding.message) == ("demo:demo/_C.so", "it needs:\n    f()\n    g()")
    assert (finding.project, finding.heading, finding.details) == ("demo", "it needs:", ("f()", "g()"))

    changed = finding.reworded("it lacks:", ["h()"]).about([Place("a.so", "other"), Place("b.so", "other")])
    assert (changed.path, changed.files) == ("other:a.so", ("other:a.so", "other:b.so"))
    assert (changed.project, changed.message) == ("other", "it lacks:\n    h()")


def test_a_colon_in_a_file_name_makes_no_project():
    finding = codes.NAME_INVALID.at("demo/a:b.txt", "Windows cannot create it")
    assert finding.places == [Place("demo/a:b.txt")]
    assert IgnoreList(["name-invalid:demo/a:b.txt"]).keep([finding]) == []
    assert IgnoreList(["name-invalid:b.txt"]).keep([finding]) == [finding]
