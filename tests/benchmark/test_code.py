from pathlib import Path

import pytest

from benchmark._code import hash_code
from benchmark.suites import BenchmarkError

SOURCE = '''"""A script."""
class Agent:
    def act(self, obs, *, scale=0.5):
        """Acts."""
        return f"{obs!r:>{scale}} é", obs[1:], None  # a reason

# That is all of PPO. The rest keeps runs.
saved = 1
'''


def hash_text(text, encoding="utf-8"):
    Path("mine.py").write_bytes(text.encode(encoding))
    return hash_code(Path("mine.py"))


def test_the_hash_is_the_same_on_every_python():
    assert hash_text(SOURCE) == "26df4deb59f2"


@pytest.mark.parametrize(
    ("old", "new", "matters"),
    [
        ("a reason", "another", False),
        ('        """Acts."""\n', "", False),
        ("A script", "My copy", False),
        ("self, obs", "\n        self,\n        obs", False),
        ("\n", "\r\n", False),
        ("saved = 1", "saved = 2", False),
        ("0.5", "0", True),
        ("obs[1:]", "obs[:1]", True),
        ("None", "0", True),
        ("é", "e", True),
        ("# That is all of PPO", "#", True),
    ],
)
def test_only_code_above_the_line_changes_the_hash(old, new, matters):
    assert (hash_text(SOURCE.replace(old, new), "utf-8-sig") != hash_text(SOURCE)) == matters


def test_a_syntax_error_is_named():
    with pytest.raises(BenchmarkError, match="mine.py, line 2"):
        hash_text("x = 1\nx = = 2")
