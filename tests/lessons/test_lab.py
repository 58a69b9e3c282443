"""Runs the notebook, with a last cell that holds its pictures to what its text says."""

import pytest
from helpers import ROOT

nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")

SAME_AS_THE_SCRIPT = """
rng = np.random.default_rng(0)
rewards, values, next_values = rng.normal(size=(3, 9, 4))
rollout = ppo.Rollout(None, None, rewards, None, *rng.random((2, 9, 4)) < 0.2)
expected = ppo.compute_gae(rollout, values, next_values, ARGS.gamma, ARGS.gae_lambda)
assert np.allclose(gae(rollout, values, next_values, ARGS)[1], expected + values)
assert rash[:, -1].max() < 0.55
"""
CLAIMS = """
assert agreement["REINFORCE"][2] < agreement["With a baseline"][0] < agreement["REINFORCE"][3]
assert a2c[:, -1].mean() > 1.5 * max(reinforce[:, -1].mean(), baseline[:, -1].mean())
assert np.ptp(reinforce[:, -1]) > 200 and reinforce[:, -1].mean() > 100
assert rash[:, -1].max() + 0.05 < proximal[:, -1].min() and proximal.mean() > one_epoch.mean()
assert np.allclose([curve[-1] for curve in guesses.values()], [10, 5.6, 2.3], atol=0.2)
assert returns[-20:].mean() > 300
"""
SHORTER = {"range(1, 9)": "[1]", "24_576": "8192"}


@pytest.mark.parametrize("is_whole", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_lab_draws_every_picture_and_shows_what_it_says(is_whole, monkeypatch, tmp_path):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    text = (ROOT / "lessons/lab.ipynb").read_text("utf-8")
    for whole, shorter in {} if is_whole else SHORTER.items():
        assert text.count(whole) == 1
        text = text.replace(whole, shorter)
    notebook = nbformat.reads(text, as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(SAME_AS_THE_SCRIPT + CLAIMS * is_whole))
    outputs = [one for cell in nbclient.execute(notebook).cells for one in cell.get("outputs", ())]
    assert ["image/png" in output.get("data", ()) for output in outputs] == [True] * 8
