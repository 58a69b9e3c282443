"""Keeps the stored reports and the docs in step with the stored results."""

import re

import numpy as np
from helpers import ROOT


def test_the_ablation_table_follows_from_the_stored_runs():
    stored = ROOT / "benchmark/results/ablations"
    page = (ROOT / "docs/ablations.md").read_text("utf-8")
    pooled = (stored / "README.md").read_text("utf-8").split("## All tasks")[1]
    verdicts = dict(re.findall(r"^\| ([\w ]+) \| 9 of 9 \|.*\| ([\w ]+) \|$", pooled, re.MULTILINE))
    assert len(verdicts) == 7

    def read_scores(prefix):
        return np.array([float(path.read_text("utf-8").split(",")[-1]) for path in stored.glob(f"results/{prefix}-*")])

    for name, verdict in verdicts.items():
        scaled = [
            (read_scores(f"{task}-{name.replace(' ', '_')}").mean() - chance) / (read_scores(task).max() - chance)
            for task, chance in {"HalfCheetah-v5": -278, "Hopper-v5": 19, "Walker2d-v5": 2}.items()
        ]
        row = " | ".join([name, *(f"{score:.2f}" for score in [*scaled, np.mean(scaled)])])
        assert re.search(rf"\| {re.escape(row)} \|[^|]*\| {verdict} \|", page), row
