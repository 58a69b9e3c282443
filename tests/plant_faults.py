"""Plant each known fault in a copy of a script, and show what the checker says of it.

python tests/plant_faults.py [M1 A2 ...]
"""

import sys
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

from faults import FAULTS

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from lessons import read_script  # noqa: E402
from lessons.check import PARTS  # noqa: E402
from lessons.checks.expecting import Broken  # noqa: E402
from lessons.copies import Copy, import_copy  # noqa: E402


def plant(fault, script):
    """What the fault's check expected, or nothing if it passes. A crash does not count."""
    source = read_script(script)
    assert source.count(fault.right) == 1, f"{script}.py no longer holds {fault.right!r} once"
    with TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = Path(folder, "mine.py")
        path.write_text(source.replace(fault.right, fault.wrong), encoding="utf-8")
        try:
            PARTS[fault.part].check(Copy(import_copy(path)))
        except Broken as error:
            return str(error)
    return ""


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - {fault.name for fault in FAULTS}:
        sys.exit(f"error: no fault is called {min(unknown)}")
    outcomes = []
    for fault in FAULTS:
        for script in fault.scripts if fault.name in (sys.argv[1:] or [fault.name]) else []:
            outcomes.append(plant(fault, script))
            print(f"{fault.name:4}{script:21}{outcomes[-1] or 'SURVIVED'}", flush=True)
    print(f"{sum(map(bool, outcomes))} of {len(outcomes)} caught")
    sys.exit(not all(outcomes))
