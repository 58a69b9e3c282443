"""Plant each known fault in a copy of a script, and show that an assertion of its test fails.

python tests/plant_faults.py [M1 A2 ...]
"""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.etree import ElementTree

import joblib
from faults import FAULTS

ROOT = Path(__file__).resolve().parent.parent


def run_guard(guard, script, right="", wrong=""):
    """How the test ends on a copy with this edit: passed, failed on an assertion, or crashed."""
    with TemporaryDirectory() as folder:
        shutil.copytree(
            ROOT / "tests", Path(folder, "tests"), ignore=shutil.ignore_patterns("__pycache__")
        )
        for path in [ROOT / "pyproject.toml", *ROOT.glob("ppo_*.py")]:
            shutil.copy(path, folder)
        copy = Path(folder, f"{script}.py")
        if right and copy.read_text().count(right) != 1:
            sys.exit(f"error: {script}.py no longer holds {right!r} once: update tests/faults.py")
        copy.write_text(copy.read_text().replace(right, wrong))
        [home] = [
            path
            for path in Path(folder).glob("tests/*/test_*.py")
            if f"def {guard}(" in path.read_text()
        ]
        others = " and ".join(
            f"not {path.stem}" for path in ROOT.glob("ppo_*.py") if path.stem != script
        )
        command = [
            sys.executable,
            "-m",
            "pytest",
            "-x",
            f"{home}::{guard}",
            "-k",
            others,
            "--junitxml=report.xml",
        ]
        status = subprocess.run(command, cwd=folder, capture_output=True).returncode
        failures = [
            one.get("message")
            for one in ElementTree.parse(Path(folder, "report.xml")).iter("failure")
        ]
    asserted = (
        failures
        and failures[0].startswith(("assert", "AssertionError"))
        and "Traceback" not in failures[0]
    )
    return "passed" if status == 0 else "failed" if asserted else "crashed"


@cache
def passes_unedited(guard, script):
    return run_guard(guard, script) == "passed"


def is_caught(fault, script):
    outcome = (
        run_guard(fault.guard, script, fault.right, fault.wrong)
        if passes_unedited(fault.guard, script)
        else None
    )
    verdict = {
        "failed": "caught by",
        "passed": "SURVIVED",
        "crashed": "ONLY CRASHED",
        None: "FAILS UNEDITED",
    }[outcome]
    print(f"{fault.name:4}{script:21}{verdict} {fault.guard}", flush=True)
    return outcome == "failed"


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - {fault.name for fault in FAULTS}:
        sys.exit(f"error: no fault is called {min(unknown)}")
    cases = [
        (fault, script)
        for fault in FAULTS
        for script in fault.scripts
        if fault.name in (sys.argv[1:] or [fault.name])
    ]
    with ThreadPoolExecutor(max(1, joblib.cpu_count() // 2)) as pool:
        outcomes = list(pool.map(lambda case: is_caught(*case), cases))
    print(f"{sum(outcomes)} of {len(outcomes)} caught")
    sys.exit(not all(outcomes))
