"""Records what test_release.py holds later versions to. Run it in a checkout of the release that
wrote format 1:

PYTHONPATH=.:tests python PATH/TO/record_format_1.py
"""

import importlib
import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

HERE = Path(__file__).resolve().parent
SIZES = dict(
    num_envs=2,
    num_steps=8,
    num_minibatches=2,
    update_epochs=1,
    total_timesteps=64,
    stop_at=32,
    cuda=False,
)
RUNS = {  # each name is a script and an observation of scripted_envs.Spaces
    "ppo_discrete.shifted": dict(action="multi"),
    "ppo_discrete.image": dict(action="discrete"),
    "ppo_continuous_beta.shifted": dict(action="lopsided"),
    "ppo_continuous_beta.channels-first": dict(action="box"),
}


def record_run(name, env_kwargs):
    script_name, obs_name = name.split(".")
    script, folder = importlib.import_module(script_name), HERE / name
    shutil.rmtree(folder, ignore_errors=True)
    task = dict(
        env_id="scripted_envs:Spaces-v0",
        env_kwargs=env_kwargs | {"obs": obs_name},
        hidden_sizes=(4,),
    )
    script.train(
        script.Args(
            **task, **SIZES, norm_obs=True, norm_reward=True, learning_rate=0.01, run_dir=folder
        )
    )
    for unneeded in (".lock", "best.pt"):
        (folder / unneeded).unlink(missing_ok=True)
    next(folder.glob("events.*")).rename(folder / "events.out.tfevents.1.host.1.0")
    agent, args = script.load_agent(folder / "checkpoint.pt")
    env = script.make_env(args)
    actions = [np.ravel(agent.predict(env.reset(seed=seed)[0])).tolist() for seed in range(20)]
    (folder / "actions.json").write_text(json.dumps(actions))


def record_layout(value):
    """Atari's checkpoint is 20 MB, so its tensors are kept as shapes and strides."""
    if torch.is_tensor(value):
        return (
            {"shape": list(value.shape), "stride": value.stride()}
            if value.is_floating_point()
            else None
        )
    if isinstance(value, dict):
        return {key: record_layout(item) for key, item in value.items()}
    return [record_layout(item) for item in value] if isinstance(value, list) else value


if __name__ == "__main__":
    for name, env_kwargs in RUNS.items():
        record_run(name, env_kwargs)
    with TemporaryDirectory() as folder:
        atari = importlib.import_module("ppo_atari")
        atari.train(
            atari.Args(
                env_id="scripted_envs:CueGame-v0", **SIZES, run_dir=folder, env_backend="serial"
            )
        )
        layout = record_layout(torch.load(Path(folder, "checkpoint.pt")))
    (HERE / "ppo_atari.json").write_text(json.dumps(layout))
