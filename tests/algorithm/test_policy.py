import pytest
import torch
from helpers import make_agent, make_batch, sample, score
from torch.distributions import Beta, Categorical

import ppo_atari
import ppo_continuous_beta
import ppo_discrete


def shake(agent):
    with torch.no_grad():
        for parameter in agent.actor.parameters():
            parameter.add_(0.2 * torch.randn_like(parameter))
    return agent


def test_weights_start_orthogonal(script):
    agent, args = make_agent(script)
    for network, head_gain in [(agent.trunk, 2**0.5), (agent.actor, 0.01), (agent.critic, 1)]:
        layers = [layer for layer in network.modules() if hasattr(layer, "weight")]
        for layer in layers:
            gain = head_gain if layer is layers[-1] else 2**0.5
            assert torch.linalg.svdvals(layer.weight.flatten(1)).tolist()[-1] == pytest.approx(
                gain, rel=1e-3
            )
            assert (layer.bias == (getattr(args, "policy_bias", 0) if gain == 0.01 else 0)).all()


@pytest.mark.parametrize("shared", [False, True])
def test_a_shared_trunk_has_one_body(shared):
    agent, _ = make_agent(ppo_discrete, shared_trunk=shared, hidden_sizes=(5, 7))
    body, heads = (3 * 5 + 5) + (5 * 7 + 7), (7 * 2 + 2) + (7 + 1)
    assert (
        sum(parameter.numel() for parameter in agent.parameters())
        == (1 if shared else 2) * body + heads
    )


@pytest.mark.parametrize("shared", [False, True])
def test_categorical_scores_and_samples_agree_with_torch(shared):
    settings = dict(env_kwargs={"action": "multi"}, shared_trunk=shared, norm_obs=False)
    agent = shake(make_agent(ppo_discrete, **settings)[0])
    obs = torch.randn(1, 3).expand(20_000, 3)
    actions = sample(agent, obs)
    logits = agent.actor(agent.trunk(obs[0])).view(3, 5)
    parts = [Categorical(logits=logits[k, :choices]) for k, choices in enumerate([2, 5, 3])]
    log_probs, entropies, _ = score(agent, obs, actions)
    torch.testing.assert_close(
        log_probs, sum(part.log_prob(actions[:, k]) for k, part in enumerate(parts))
    )
    torch.testing.assert_close(entropies[0], sum(part.entropy() for part in parts))
    for k, part in enumerate(parts):
        torch.testing.assert_close(
            actions[:, k].bincount() / 20_000, part.probs, atol=0.015, rtol=0
        )
    assert (agent.predict(obs[0].numpy()) - agent.action_space.start).tolist() == [
        part.probs.argmax() for part in parts
    ]


def test_atari_scores_agree_with_torch():
    agent = shake(make_agent(ppo_atari)[0])
    frames = make_batch(ppo_atari, agent).observations[:1]
    expected = Categorical(logits=agent.actor(agent.trunk(frames.permute(0, 3, 1, 2) / 255))[0])
    policy, _ = agent.policy_and_value(frames.expand(3, -1, -1, -1))
    torch.testing.assert_close(policy.log_prob(torch.arange(3)), expected.logits)
    torch.testing.assert_close(policy.entropy()[0], expected.entropy())
    assert agent.predict(frames[0].permute(2, 0, 1).numpy()) == expected.probs.argmax()


def test_bfloat16_stays_inside_the_trunk():
    agent, _ = make_agent(ppo_atari, precision="bfloat16")
    seen = []
    agent.trunk.register_forward_hook(lambda _module, _inputs, output: seen.append(output.dtype))
    batch = make_batch(ppo_atari, agent, size=2)
    assert seen == [torch.bfloat16]
    assert {parameter.dtype for parameter in agent.parameters()} == {torch.float32}
    assert {output.dtype for output in score(agent, batch.observations, batch.actions)} == {
        torch.float32
    }


@pytest.mark.parametrize(("native", "expected"), [(True, torch.bfloat16), (False, torch.float32)])
def test_auto_precision_follows_the_hardware(monkeypatch, native, expected):
    monkeypatch.setattr(
        torch.cpu, "get_capabilities", lambda: {"avx512_f": True, "avx512_bf16": native}
    )
    assert ppo_atari.choose_precision(ppo_atari.Args(cuda=False)) == expected


@pytest.mark.parametrize(("settings", "power"), [({}, 1.5), ({"concentration_power": 1.0}, 1)])
def test_beta_scores_and_samples_agree_with_torch(settings, power):
    agent = shake(make_agent(ppo_continuous_beta, env_kwargs={"action": "lopsided"}, **settings)[0])
    obs = torch.randn(1, 3).expand(20_000, 3)
    actions = sample(agent, obs)
    policy = Beta(*(torch.nn.functional.softplus(agent.actor(obs[0])) ** power + 1).chunk(2))
    log_probs, entropies, _ = score(agent, obs, actions)
    torch.testing.assert_close(log_probs, policy.log_prob(actions).sum(-1), atol=1e-4, rtol=0)
    torch.testing.assert_close(entropies[0], policy.entropy().sum())
    torch.testing.assert_close(
        (actions.mean(0), actions.std(0)), (policy.mean, policy.stddev), atol=0.01, rtol=0
    )
