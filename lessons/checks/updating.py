"""Watches update through its agent and its optimizer, on a batch whose rows can be told apart."""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lessons.checks.expecting import compute_gradient, expect, expect_gradient, list_weights
from lessons.copies import Copy


class Step(NamedTuple):
    rows: list[int]
    gradient: Tensor


class Watch:
    def __init__(self, copy: Copy) -> None:
        seen: list[Tensor] = []

        class Watched(copy.module.Agent):  # type: ignore[name-defined]
            def policy_and_value(self, obs: Tensor, *more: Any, **named: Any) -> Any:
                seen.append(obs)
                return super().policy_and_value(obs, *more, **named)

        sizes: dict = dict(num_envs=3, num_steps=4, num_minibatches=3, update_epochs=2)
        self.copy, self.args = copy, copy.make_args(**sizes, max_grad_norm=1e9)
        self.agent, self.seen = copy.make_agent(self.args, Watched), seen
        self.batch = copy.draw_batch(self.agent, 12)

    def update(self, batch: Any, **settings: Any) -> list[Step]:
        """The rate is 0, so that every step starts from the same weights."""
        steps, weights = [], list_weights(self.agent)

        def note(*_: Any) -> None:
            parts = [torch.zeros_like(one) if one.grad is None else one.grad for one in weights]
            steps.append(Step(self.find_rows(), torch.cat([part.flatten() for part in parts])))
            self.seen.clear()

        optimizer = torch.optim.SGD(weights, lr=0)
        optimizer.register_step_pre_hook(note)
        optimizer.zero_grad()
        self.seen.clear()
        self.copy.module.seed_everything(0)
        metrics = self.copy.module.update(
            self.agent, optimizer, batch, replace(self.args, **settings)
        )
        expect(isinstance(metrics, dict), "update must return the mean of each metric, in a dict")
        return steps

    def find_rows(self) -> list[int]:
        for inputs in self.seen:
            matches = (inputs.flatten(1)[:, None] == self.batch.observations.flatten(1)).all(-1)
            if matches.any(1).all():
                return matches.nonzero()[:, 1].tolist()
        return []

    def compute_gradient(self, batch: Any, rows: list[int]) -> Tensor:
        torch.manual_seed(0)
        minibatch = type(batch)(*[column[rows] for column in batch])
        loss, _ = self.copy.module.ppo_loss(self.agent, minibatch, self.args)
        return compute_gradient(loss, self.agent)


def check_epochs(copy: Copy) -> None:
    """update deals every row once in each epoch, in a new order"""
    watch = Watch(copy)
    steps = watch.update(watch.batch)
    problem = f"2 epochs of 3 minibatches take 6 optimizer steps, and it took {len(steps)}"
    expect(len(steps) == 6, problem)
    first, second = ([step.rows for step in epoch] for epoch in (steps[:3], steps[3:]))
    for epoch in (first, second):
        is_whole = sorted(sum(epoch, [])) == list(range(12)) and set(map(len, epoch)) == {4}
        expect(is_whole, f"an epoch must deal rows 0 to 11 into three fours, and it dealt {epoch}")
    is_new = sorted(map(sorted, first)) != sorted(map(sorted, second))
    expect(is_new, f"the rows must be shuffled for each epoch, and both had {first}")


def check_gradients(copy: Copy) -> None:
    """update steps along the gradient of that minibatch alone, clipped in length"""
    watch = Watch(copy)
    batch = watch.batch._replace(log_probs=watch.batch.log_probs + 0.05 * torch.randn(12))
    idle = batch._replace(advantages=torch.zeros(12), returns=batch.values)
    steps = watch.update(batch)
    for number, (step, other) in enumerate(zip(steps, watch.update(idle), strict=True), 1):
        expected = watch.compute_gradient(batch, step.rows)
        expected -= watch.compute_gradient(idle, other.rows)  # a reader's own terms cancel
        problem = f"step {number} must have the gradient of ppo_loss on its own rows"
        causes = "is one left over, or zeroed too late, or are the columns shuffled apart?"
        expect_gradient(step.gradient - other.gradient, expected, f"{problem}: {causes}")
    limit = min(step.gradient.norm().item() for step in steps) / 10
    for step in watch.update(batch, max_grad_norm=limit):
        length = step.gradient.norm() / limit  # each network may be clipped by itself
        problem = f"a long gradient must be cut to max_grad_norm, and is {length:.3g} times that"
        expect(0.95 < length < 1.8, problem)


def check_early_stop(copy: Copy) -> None:
    """update ends at the minibatch whose KL passes target_kl"""
    watch = Watch(copy)
    moved = watch.batch._replace(log_probs=watch.batch.log_probs - 0.5)  # a KL of 0.149
    taken = len(watch.update(moved, target_kl=0.1))
    problem = f"at a KL of 0.15 and a target of 0.1, the whole update ends: it took {taken} steps"
    expect(taken <= 1, problem)
    taken = len(watch.update(moved, target_kl=0.2))
    expect(taken == 6, f"at a KL of 0.15 and a target of 0.2, all 6 steps are due: it took {taken}")
