import importlib
import re
import shlex

import numpy as np
import pytest
from command_line import succeed
from helpers import ROOT, edit, read_episodes

SECTIONS = {text.splitlines()[0]: text for text in (ROOT / "docs/recipes.md").read_text("utf-8").split("\n## ")[1:]}
TARGETS = {
    "Action masks on Taxi": -50,  # a random policy scores about -195 with the mask
    "A Gaussian policy in place of Beta": -350,  # -1,200, and one that stalls -570
    "A KL penalty in place of clipping": 120,  # 22
}


@pytest.mark.parametrize("title", SECTIONS)
def test_a_recipe_applies_as_printed_and_learns(title):
    text = SECTIONS[title]
    script, changes = importlib.import_module(re.search(r"(ppo_\w+)\.py", text)[1]), []
    for block in re.findall(r"```diff\n(.*?)```", text, re.DOTALL):
        lines = block.splitlines(keepends=True)
        changes.append(["".join(line[1:] for line in lines if line[0] in signs) for signs in (" -", " +")])
    edit(script, *changes)
    succeed("mine.py", flags=shlex.split(re.search(r"python mine.py (.*)", text)[1]), run_dir="run", cuda=False)
    assert np.mean(read_episodes()[-30:, 1]) > TARGETS[title]
