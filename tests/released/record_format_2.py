"""Records what test_release.py holds later versions to. Run it in a checkout of the release that
wrote format 2:

PYTHONPATH=.:tests python PATH/TO/record_format_2.py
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
SMALL = dict(
    env_id="scripted_envs:Spaces-v0",
    hidden_sizes=(4,),
    norm_obs=True,
    norm_reward=True,
    learning_rate=0.01,
)
RUNS = {
    "ppo_discrete.shifted": SMALL | dict(env_kwargs={"obs": "shifted", "action": "multi"}),
    "ppo_discrete.image": SMALL | dict(env_kwargs={"obs": "image"}, plain=True),
    "ppo_continuous_beta.shifted": SMALL
    | dict(env_kwargs={"obs": "shifted", "action": "lopsided"}),
    "ppo_continuous_beta.image": SMALL
    | dict(env_kwargs={"obs": "image", "action": "box", "length": 20}),
    "ppo_atari.cue": dict(env_id="scripted_envs:CueGame-v0", env_kwargs={"frames": 44}, plain=True),
}
GAME = dict(
    num_envs=2,
    num_steps=64,
    update_epochs=2,
    stop_at=384,
    precision="float32",
    env_backend="serial",
)
LEARNT = {
    "ppo_atari.Breakout": GAME | dict(env_kwargs={"max_num_frames_per_episode": 400}, seed=2),
    "ppo_atari.Pong": GAME | dict(env_id="PongNoFrameskip-v4", clip_vloss=False, vf_coef=1.0),
    "ppo_discrete.CartPole": dict(env_kwargs={"max_episode_steps": 30}, total_timesteps=2048),
}


def make_sparse_start(script, settings, folder):
    """Atari's checkpoint is 20 MB. With most units dead it is mostly zeros, and packs small."""
    script.train(script.Args(**SIZES | settings, run_dir=folder))
    checkpoint = torch.load(folder / "checkpoint.pt")
    for name, weights in checkpoint["agent"].items():
        if name.startswith("trunk"):
            weights[4:] = 0
        if name.endswith("weight") and name != "trunk.0.weight":
            weights[:, 4 * 49 if name == "trunk.7.weight" else 4 :] = 0
    torch.save(checkpoint, folder / "checkpoint.pt")
    return folder


def record_run(name, settings, scratch, out=HERE / "format-2"):
    script, folder = importlib.import_module(name.split(".")[0]), scratch / name
    start = make_sparse_start(script, settings, scratch / "start") if "atari" in name else None
    script.train(script.Args(**SIZES | settings, run_dir=folder, init_from=start))
    (folder / ".lock").unlink(missing_ok=True)
    next(folder.glob("events.*")).rename(folder / "events.out.tfevents.1.host.1.0")
    agent, args = script.load_agent(folder)
    env = script.make_env(args)
    actions = [np.ravel(agent.predict(env.reset(seed=seed)[0])).tolist() for seed in range(20)]
    (folder / "actions.json").write_text(json.dumps(actions))
    shutil.make_archive(out / name, "xztar", folder)


def record_weights(name, settings, scratch):
    """Up to 100 evenly spaced numbers of each parameter, and how far they moved in training."""
    script, folder = importlib.import_module(name.split(".")[0]), scratch / f"learnt-{name}"
    args = script.Args(**settings | dict(cuda=False, num_threads=1), run_dir=folder, plain=True)
    returns = script.train(args).episodic_returns
    torch.manual_seed(args.seed)
    start, learnt = script.Agent(*script.get_spaces(args), args), script.load_agent(folder)[0]
    before, after = (
        torch.cat(
            [part.detach().flatten()[:: part.numel() // 100 + 1] for part in agent.parameters()]
        )
        for agent in (start, learnt)
    )
    weights = [round(weight, 8) for weight in after.tolist()]
    return {
        "settings": settings,
        "returns": returns,
        "moved": (after - before).norm().item(),
        "weights": weights,
    }


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        for name, settings in RUNS.items():
            record_run(name, settings, Path(scratch))
        learnt = {
            name: record_weights(name, settings, Path(scratch)) for name, settings in LEARNT.items()
        }
    (HERE / "format-2/learnt.json").write_text(json.dumps(learnt))
