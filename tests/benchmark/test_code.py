import gc
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from benchmark import BenchmarkError
from benchmark.provenance import hash_code
from benchmark.suites import Task

SOURCE = '''"""A script."""
class Agent:
    def act(self, obs, *, scale=0.5):
        """Acts."""
        return f"{obs!r:>{scale}} é", obs[1:], None  # a reason

# That is all of PPO. The rest keeps runs.
saved = 1
'''


def hash_mine(env_id="A-v0"):
    return hash_code(Task(env_id, "mine.py", 1, [1]))


def hash_text(text, encoding="utf-8"):
    Path("mine.py").write_bytes(text.encode(encoding))
    return hash_mine()


def test_the_hash_is_the_same_on_every_python():
    assert hash_text(SOURCE) == "21169049abde"


@pytest.mark.parametrize(
    ("old", "new", "matters"),
    [
        ("a reason", "another", False),
        ('        """Acts."""\n', "", False),
        ("A script", "My copy", False),
        ("self, obs", "\n        self,\n        obs", False),
        ("\n", "\r\n", False),
        ("saved = 1", "saved = 2", True),
        ("0.5", "0", True),
        ("obs[1:]", "obs[:1]", True),
        ("None", "0", True),
        ("é", "e", True),
    ],
)
def test_code_anywhere_changes_the_hash_and_comments_and_layout_do_not(old, new, matters):
    assert (hash_text(SOURCE.replace(old, new), "utf-8-sig") != hash_text(SOURCE)) == matters


def test_a_syntax_error_is_named():
    with pytest.raises(BenchmarkError, match="mine.py, line 2"):
        hash_text("x = 1\nx = = 2")


def test_jobs_that_start_together_get_the_same_hash():
    """In some 3.11 releases, ast.parse fails if a garbage collection lets another thread parse."""

    def hash_at(depth):
        return hash_at(depth - 1) if depth else hash_mine()

    def let_others_run(*_):
        time.sleep(0.001)

    Path("mine.py").write_text("advantage = reward + gamma * value\n" * 1000)
    gc.callbacks.append(let_others_run)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert set(pool.map(hash_at, range(8))) == {hash_at(0)}
    finally:
        gc.callbacks.remove(let_others_run)


FILES = {
    "mine.py": "import tricks",
    "tricks.py": "",
    "grid.py": "from physics import step\nregister('Grid-v0', 'board:Grid')",
    "physics.py": "",
    "board.py": "",
    "unrelated.py": "",
    "site/installed/__init__.py": "",
    "site/installed/envs/maze.py": "",
}


@pytest.mark.parametrize(
    ("env_id", "edited", "matters"),
    [
        ("A-v0", "tricks.py", True),
        ("A-v0", "grid.py", False),
        ("grid:Grid-v0", "grid.py", True),
        ("grid:Grid-v0", "physics.py", True),
        ("grid:Grid-v0", "board.py", True),
        ("grid:Grid-v0", "unrelated.py", False),
        ("installed:Maze-v0", "site/installed/envs/maze.py", True),
    ],
)
def test_the_hash_covers_the_tasks_module_and_local_imports(env_id, edited, matters, monkeypatch):
    for name, text in FILES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.syspath_prepend(Path("site").absolute())
    before = hash_mine(env_id)
    Path(edited).write_text(FILES[edited] + "\nreward = 2")
    assert (hash_mine(env_id) != before) == matters
