"""Keeps a line for each start of a run in its folder, so that a result can say how all its pieces were made."""

import json
from itertools import pairwise
from pathlib import Path
from typing import Any

from benchmark.machine import describe_machine
from benchmark.suites import BenchmarkError

NOT_RECORDED = "not recorded"
SETUP = ("device", "precision", "backend")
NOTES = ("code", *SETUP, "commit", "packages", "hardware")


def begin_piece(folder: Path, code: str, step: int, setup: dict[str, str]) -> None:
    """step and setup are the checkpoint's, and so tell how the piece before ended, even if it was killed."""
    with open(folder / "pieces.jsonl", "a", encoding="utf-8") as pieces:
        print(json.dumps({"code": code, "step": step, "setup_before": setup} | describe_machine()), file=pieces)


def describe_pieces(folder: Path, step: int, setup: dict[str, str]) -> dict[str, str]:
    """Notes on the run up to its checkpoint. Where pieces differ, a note lists each value."""
    path = folder / "pieces.jsonl"
    try:
        pieces: list[dict[str, Any]] = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    except ValueError as error:
        raise BenchmarkError(f"{path} is not as the runner wrote it: {error}") from error
    # The first entry stands for any training before the first line. Older lines have no step, and count.
    pieces = [{"step": 0}, *pieces, {"step": step, "setup_before": setup}]
    counted = [
        piece | following.get("setup_before", {})
        for piece, following in pairwise(pieces)
        if following.get("step", piece.get("step", step)) > piece.get("step", 0)  # a failed start taught nothing
    ]
    return {name: "; ".join(dict.fromkeys(str(piece.get(name, NOT_RECORDED)) for piece in counted)) for name in NOTES}
