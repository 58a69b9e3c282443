"""Export an agent's deterministic policy to ONNX, with its observation statistics inside.

python -m examples.export_onnx ppo_continuous_beta runs/NAME/best.pt policy.onnx

The input `obs` is a batch from make_env, in float32: [B, 4, 84, 84] for Atari, and otherwise each observation flattened
by gymnasium.spaces.flatten. The output `action` is what agent.predict gives.
"""

import importlib
import sys
from pathlib import Path
from typing import Any, Literal

import gymnasium as gym
import torch
import tyro
from torch import Tensor, nn


class Policy(nn.Module):
    """agent.predict in torch alone, since the agent normalises and scales in NumPy."""

    def __init__(self, agent: Any, script: str) -> None:
        super().__init__()
        self.agent, self.script = agent, script

    def forward(self, obs: Tensor) -> Tensor:
        agent, space = self.agent, self.agent.action_space
        if self.script == "ppo_atari":
            return agent.policy_and_value(obs.movedim(1, -1))[0].mode
        if agent.norm_obs:
            stats = agent.statistics["obs"]
            obs = ((obs.double() - torch.tensor(stats.mean)) / torch.tensor(stats.std)).clamp(-10, 10).float()
        policy, _ = agent.policy_and_value(obs)
        if self.script == "ppo_discrete":
            return policy.mode.reshape(-1, *space.shape) + torch.tensor(getattr(space, "start", 0))
        return torch.tensor(space.low) + policy.mean.reshape(-1, *space.shape) * torch.tensor(space.high - space.low)


def main(script: Literal["ppo_discrete", "ppo_atari", "ppo_continuous_beta"], checkpoint: Path, out: Path, /) -> None:
    ppo: Any = importlib.import_module(script)
    if out.suffix != ".onnx" or not out.parent.is_dir():
        sys.exit(f"error: {out} must end in .onnx, in a folder that exists")
    try:
        precision = {"precision": "float32"} if script == "ppo_atari" else {}  # onnxruntime refuses bfloat16
        agent, _ = ppo.load_agent(checkpoint, **precision)
    except ppo.RunError as error:
        sys.exit(f"error: {error}")
    shape = agent.observation_space.shape if script == "ppo_atari" else [gym.spaces.flatdim(agent.observation_space)]
    example = torch.zeros(2, *shape)
    names: Any = {"input_names": ["obs"], "output_names": ["action"], "dynamic_shapes": [{0: "batch"}]}
    torch.onnx.export(Policy(agent, script).eval(), (example,), out, **names, external_data=False, verbose=False)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
