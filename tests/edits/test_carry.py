"""python -m recipes.carry, in a small repository of its own."""

import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import ROOT

from recipes import carry

SCRIPT = "".join(f"line_{number} = {number}\n" for number in range(12))
RECIPE = """--- ppo_small.py
+++ mine.py
@@ -4,5 +4,5 @@
 line_3 = 3
 line_4 = 4
-line_5 = 5
+line_5 = 55
 line_6 = 6
 line_7 = 7
"""


def commit():
    subprocess.run(["git", "add", "."], check=True)
    name = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run(["git", *name, "commit", "-qm", "A change"], check=True)


def apply():
    patch = ["patch", "--fuzz=0", "-o", "mine.py", "ppo_small.py", "recipes/small.diff"]
    subprocess.run(patch, check=True)
    return Path("mine.py").read_text()


@pytest.fixture
def repository():
    Path("recipes").mkdir()
    Path("recipes/small.diff").write_text(RECIPE)
    Path("ppo_small.py").write_text(SCRIPT)
    subprocess.run(["git", "init", "-q"], check=True)
    commit()


@pytest.mark.parametrize("committed", [False, True])
def test_a_recipe_follows_a_rename_beside_it(repository, committed):
    renamed = SCRIPT.replace("line_3", "third")
    Path("ppo_small.py").write_text(renamed)
    if committed:
        commit()
    assert carry.main(Path("recipes")) == 0
    assert apply() == renamed.replace("= 5", "= 55")


def test_a_conflict_is_named_and_finished_once_it_is_settled(repository, capsys):
    renamed = SCRIPT.replace("line_5", "fifth")
    Path("ppo_small.py").write_text(renamed)
    assert carry.main(Path("recipes")) == carry.main(Path("recipes")) == 1
    assert "small needs a hand" in capsys.readouterr().out
    assert Path("recipes/small.diff").read_text() == RECIPE
    Path("recipes/small.merge.py").write_text(renamed.replace("= 5", "= 55"))
    assert carry.main(Path("recipes")) == 0
    assert "fifth = 55" in apply() and not Path("recipes/small.merge.py").exists()


def test_every_recipe_has_been_carried_to_todays_scripts():
    shutil.copytree(ROOT / "recipes", "recipes")
    for script in ROOT.glob("ppo_*.py"):
        shutil.copy(script, ".")
    assert carry.main(Path("recipes")) == 0, "run python -m recipes.carry"
