"""A script pasted into a cell of a real kernel."""

from pathlib import Path

import pytest
from helpers import ROOT, load, tiny

nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")


def test_a_pasted_script_shows_progress_trains_resumes_and_predicts(script, monkeypatch, tmp_path):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    settings = tiny(script, stop_at=32, run_dir="run")
    cells = [
        Path(script.__file__).read_text(),
        f"summary = train(Args(**{settings}))",
        "summary = train(Args(resume='run'))",
        "agent, args = load_agent('run')\n"
        "print(len(agent.predict([make_env(args).reset()[0]] * 3)))",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    nbclient.execute(notebook)
    pasted, first, _, last = (
        "".join(output.get("text", "") for output in cell.outputs) for cell in notebook.cells
    )
    assert "step" not in pasted
    assert "32/64" in first and "Saved at step 32" in first
    assert load()["global_step"] == 64 and last.split()[-1] == "3"
