"""Keeps the docs true to the code."""

import re

from faults import FAULTS
from helpers import ROOT

PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    *ROOT.glob("docs/*.md"),
    ROOT / "lessons/README.md",
    *ROOT.glob("benchmark/results/*/README.md"),
]


def test_every_fault_is_documented_with_its_check():
    assert {fault.name for fault in FAULTS} == {f"M{n}" for n in range(1, 14)} | {
        f"A{n}" for n in range(1, 5)
    }
    page = (ROOT / "docs/pitfalls.md").read_text("utf-8")
    for fault in FAULTS:
        assert re.search(rf"\| {fault.name} \|.*`{fault.part}`", page), fault


def test_links_and_named_tests_exist():
    tests = "".join(path.read_text("utf-8") for path in ROOT.glob("tests/**/test_*.py"))
    for page in PAGES:
        text = page.read_text("utf-8")
        for target in re.findall(r'(?:\]\(|src=")(?!https?:)([^)#"]+)', text):
            assert (page.parent / target).exists(), (page, target)
        for name in re.findall(r"`(test_\w+)`", text):
            assert f"def {name}(" in tests, (page, name)


def test_every_fault_can_still_be_planted():
    for fault in FAULTS:
        for script in fault.scripts:
            assert (ROOT / f"{script}.py").read_text("utf-8").count(fault.right) == 1, (
                script,
                fault,
            )
