"""--track, with the real client offline."""

import json
from pathlib import Path

import pytest
from command_line import Command, refusal, succeed
from helpers import assert_logs_whole, load, read_episodes, tiny


@pytest.fixture
def offline(monkeypatch, tmp_path):
    pytest.importorskip("wandb")
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for kind in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{kind}_DIR", str(tmp_path / kind))


def read_records():
    """The records of the client's log: blocks of 32 KiB, whose pieces have heads of 7 bytes."""
    from wandb.proto.wandb_internal_pb2 import Record

    [path] = Path("run/wandb").glob(f"offline-run-*/run-{load()['run_id']}.wandb")
    data, place, pieces, records = path.read_bytes(), 7, b"", []
    while place + 7 <= len(data):
        if (room := -place % 32768) < 7:
            place += room
        size, kind = int.from_bytes(data[place + 4 : place + 6], "little"), data[place + 6]
        pieces, place = pieces + data[place + 7 : place + 7 + size], place + 7 + size
        if kind in (1, 4):  # a whole record, or the last piece of one
            records, pieces = [*records, Record.FromString(pieces)], b""
    return records


def test_each_point_is_sent_once(script, offline):
    succeed(script.__file__, **tiny(script, track=True, wandb_project_name="my-project"))
    records = read_records()
    rows = [
        {item.key or item.nested_key[0]: json.loads(item.value_json) for item in one.history.item}
        for one in records
    ]
    episodes = [
        [row["global_step"], row["charts/episodic_return"]]
        for row in rows
        if "charts/episodic_return" in row
    ]
    assert episodes == read_episodes()[:, :2].tolist()
    assert [row["global_step"] for row in rows if "losses/value_loss" in row] == [16, 32, 48, 64]
    [start] = [record.run for record in records if record.HasField("run")]
    assert start.project == "my-project" and "gae_lambda" in [
        item.key for item in start.config.update
    ]
    assert [record.exit.exit_code for record in records if record.HasField("exit")] == [0]
    assert_logs_whole()


def test_a_crash_is_recorded_as_one(script, offline):
    assert (
        Command(
            script, **tiny(script, track=True, env_kwargs={"fault": "bug", "fault_at": 20})
        ).finish()
        == 1
    )
    assert [record.exit.exit_code for record in read_records() if record.HasField("exit")] == [1]


def test_track_names_its_package(script):
    setup = "import sys; sys.modules['wandb'] = None"
    assert "wandb" in refusal(script, setup=setup, **tiny(script, track=True))
    assert not Path("run/checkpoint.pt").exists()
