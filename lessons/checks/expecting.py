"""How a check says what it expected."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn


class Broken(Exception):
    """The copy does not do what PPO does."""


def expect(condition: Any, problem: str) -> None:
    if not condition:
        raise Broken(problem)


def expect_near(found: Any, expected: Any, what: str, tolerance: float = 1e-4) -> None:
    """A mismatch names the first entry that differs."""
    found, expected = to_array(found), to_array(expected)
    expect(
        found.shape == expected.shape, f"{what}: expected shape {expected.shape}, got {found.shape}"
    )
    wrong = np.argwhere(~np.isclose(found, expected, rtol=tolerance, atol=tolerance))
    if len(wrong):
        at = tuple(wrong[0].tolist())
        place = f", at {list(at)}" if found.size > 1 else ""
        raise Broken(f"{what}{place}: expected {expected[at] + 0:.5g}, got {found[at] + 0:.5g}")


def expect_gradient(found: Tensor, expected: Tensor, problem: str, scale: Any = 0) -> None:
    """scale is the length of a gradient that would not be negligible, if 0 is expected."""
    expect((found - expected).norm() <= 0.01 * max(expected.norm(), scale), problem)


def to_array(value: Any) -> np.ndarray:
    return np.asarray(value.detach() if isinstance(value, Tensor) else value, float)


def list_weights(agent: nn.Module) -> list[Tensor]:
    return [weight for weight in agent.parameters() if weight.requires_grad]


def compute_gradient(output: Tensor, agent: nn.Module) -> Tensor:
    """By every weight, as one vector."""
    weights = list_weights(agent)
    if not output.requires_grad:
        return torch.zeros(sum(weight.numel() for weight in weights))
    parts = torch.autograd.grad(output, weights, retain_graph=True, materialize_grads=True)
    return torch.cat([part.flatten() for part in parts])
