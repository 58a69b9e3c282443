"""Records what test_release.py holds later versions to. Run it in a checkout of the release that
wrote format 3 (for Atari, format 2):

PYTHONPATH=.:tests python PATH/TO/record_format_3.py
"""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

from record_format_2 import SMALL, record_run

import ppo_atari

RUNS = {
    "ppo_discrete.shifted": SMALL | dict(env_kwargs={"obs": "shifted", "action": "multi"}),
    "ppo_discrete.shared": SMALL
    | dict(env_kwargs={"obs": "dict"}, shared_trunk=True, anneal_lr=False),
    "ppo_discrete.grid": SMALL
    | dict(env_id="scripted_envs:Quiz-v0", env_kwargs={"shows": "grid"}, num_envs=1),
    "ppo_continuous_beta.shifted": SMALL
    | dict(env_kwargs={"obs": "shifted", "action": "lopsided"}),
    "ppo_continuous_beta.image": SMALL
    | dict(env_kwargs={"obs": "image", "action": "box"}, frame_stack=2),
    "ppo_atari.cue": dict(
        env_id="scripted_envs:CueGame-v0", env_kwargs={"frames": 44}, precision="float32"
    ),
}

if __name__ == "__main__":
    out, resumed = Path(__file__).resolve().with_name("format-3"), {}
    with TemporaryDirectory() as scratch:
        for name, settings in RUNS.items():
            record_run(name, settings, Path(scratch), out)
        name = "ppo_atari.cue"
        resumed[name] = ppo_atari.train(ppo_atari.Args(resume=Path(scratch, name))).losses
    (out / "resumed.json").write_text(json.dumps(resumed))
