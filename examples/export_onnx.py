"""Export an agent's deterministic policy to ONNX, with its observation statistics inside.

python -m examples.export_onnx ppo_continuous_beta runs/NAME/best.pt policy.onnx

The first word may also be the path of a copy. The input `obs` is a batch from make_env, in float32:
[B, 4, 84, 84] for Atari, and otherwise each observation flattened by gymnasium.spaces.flatten. The
file's metadata `obs_parts` lists the parts of a row, in order. The output `action` is what
agent.predict gives.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
import tyro
from gymnasium import spaces
from torch import Tensor, nn

from examples.copies import import_script


class Policy(nn.Module):
    """agent.predict in torch alone, since the agent normalises and scales in NumPy."""

    def __init__(self, agent: Any, script: str) -> None:
        super().__init__()
        self.agent, self.script = agent, script
        if script != "ppo_atari":
            self.centre = torch.tensor(agent.centre.value)
            self.gain = torch.tensor((agent.log_spread.count > 0) / np.exp(agent.log_spread.value))

    def normalize(self, obs: Tensor) -> Tensor:
        agent = self.agent
        if not agent.norm_obs:
            return obs / (255 if agent.pixels else 1)
        scaled = ((obs.double() - self.centre) * self.gain).float()
        return (2 * torch.asinh(scaled / 2) if agent.squash_obs else scaled).clamp(-10, 10)

    def forward(self, obs: Tensor) -> Tensor:
        agent, space = self.agent, self.agent.action_space
        if self.script == "ppo_atari":
            return agent.policy_and_value(obs.movedim(1, -1))[0].mode
        policy, _ = agent.policy_and_value(self.normalize(obs))
        if self.script == "ppo_discrete":
            return policy.mode.reshape(-1, *space.shape) + torch.tensor(getattr(space, "start", 0))
        unit = policy.mean.clamp(0, 1).reshape(-1, *space.shape)
        return torch.tensor(space.low) + unit * torch.tensor(space.high - space.low)


def list_parts(space: Any, path: tuple = ()) -> list[dict]:
    """In the order of a flat row, which for a Dict is often that of the sorted keys."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return [{"path": path, "size": int(spaces.flatdim(space)), "space": str(space)}]
    keys: Any = space.keys() if isinstance(space, spaces.Dict) else range(len(space))
    return [part for key in keys for part in list_parts(space[key], (*path, key))]


def check_policy(policy: Policy) -> Tensor:
    """Refuse a copy whose predict does more than Policy knows of. Returns the inputs tried."""
    space = policy.agent.observation_space
    space.seed(0)
    observations = [space.sample() for _ in range(64)]
    is_atari = policy.script == "ppo_atari"
    rows = [obs if is_atari else spaces.flatten(space, obs) for obs in observations]
    inputs = torch.tensor(np.array(rows, np.float32))
    expected, found = policy.agent.predict(observations), policy(inputs).detach()
    if not np.allclose(found.numpy(), expected, rtol=1e-3, atol=1e-3):
        sys.exit("error: this copy acts in its own way: make Policy in export_onnx.py do the same")
    return inputs


def main(script: str, checkpoint: Path, out: Path, /) -> None:
    ppo = import_script(script)
    if out.suffix != ".onnx" or not out.parent.is_dir():
        sys.exit(f"error: {out} must end in .onnx, in a folder that exists")
    precision = {"precision": "float32"} if ppo.SCRIPT == "ppo_atari" else {}  # for onnxruntime
    try:
        agent, _ = ppo.load_agent(checkpoint, **precision)
    except ppo.RunError as error:
        sys.exit(f"error: {error}")
    if hasattr(agent, "memory"):
        sys.exit("error: a policy with a memory needs more inputs and outputs than this exports")
    policy = Policy(agent, ppo.SCRIPT).eval()
    example = check_policy(policy)[:2]
    names: Any = {"input_names": ["obs"], "output_names": ["action"]}
    program: Any = torch.onnx.export(
        policy, (example,), **names, dynamic_shapes=[{0: "batch"}], verbose=False
    )
    parts = list_parts(agent.observation_space)
    program.model.metadata_props["obs_parts"] = json.dumps(parts, default=str)
    program.save(out, external_data=False)
    print(f"Wrote {out}. Its input holds, in this order:")
    for part in parts:
        print(f"  obs{''.join(f'[{key!r}]' for key in part['path'])}: {part['size']} numbers")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
