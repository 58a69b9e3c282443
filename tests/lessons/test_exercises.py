import ast
import re
from pathlib import Path

import numpy as np
import pytest
from command_line import succeed
from helpers import MARKER, import_mine

from lessons import BETA, DISCRETE, LessonError, check, handout, puzzle, read_script
from lessons.copies import Copy, import_copy


def test_any_function_can_be_left_out_and_the_rest_is_the_scripts(script):
    above = read_script(script.SCRIPT).partition(MARKER)[0]
    whole = handout.list_functions(above)
    for name, function in whole.items():
        found = handout.list_functions(handout.leave_out(above, name))
        assert [one for one in whole if ast.dump(whole[one]) != ast.dump(found[one])] == [name]
        assert ast.get_docstring(found[name]) == ast.get_docstring(function)
        assert isinstance(found[name].body[-1], ast.Raise) and len(found[name].body) <= 2


def test_a_student_is_sent_to_each_function_in_turn(capsys):
    left = ["compute_gae", "ppo_loss", "update", "collect"]
    for done, name in enumerate(left):
        handout.main(Path(f"{done}.py"), leave=tuple(left[done:]))
        assert check.main(Path(f"{done}.py")) == 1
        assert f"{name} is not written yet" in capsys.readouterr().out
    text = Path("0.py").read_text()
    assert "args.clip_coef" in text and "approx_kl" in text and "torch.min" not in text
    assert max(map(len, text.splitlines())) <= 100


ANOTHER_WAY = """
def compute_gae(rollout, values, next_values, gamma, gae_lambda):
    advantages, ahead = np.zeros_like(values), 0
    for t in range(len(values) - 1, -1, -1):
        alive = 1 - rollout.terminated[t]
        ahead *= alive * (1 - rollout.truncated[t]) * gamma * gae_lambda
        ahead += rollout.rewards[t] + gamma * alive * next_values[t] - values[t]
        advantages[t] = ahead
    return advantages


def ppo_loss(agent, old, args):
    policy, values = agent.policy_and_value(old.observations)
    ratio, gain = torch.exp(policy.log_prob(old.actions) - old.log_probs), old.advantages
    if args.norm_adv:
        gain = (gain - gain.mean()) / (gain.std(unbiased=False) + 1e-5)
    surrogate = torch.min(ratio * gain, gain + args.clip_coef * gain.abs())
    errors = (old.returns - values) ** 2
    if args.clip_vloss:
        moved = old.values + torch.clip(values - old.values, -args.clip_coef, args.clip_coef)
        errors = errors.maximum((old.returns - moved) ** 2)
    loss = args.vf_coef * errors - surrogate - args.ent_coef * policy.entropy()
    return loss.mean(), {"approx_kl": (ratio - 1 - ratio.log()).mean().item()}


def update(agent, optimizer, batch, args):
    for _ in range(args.update_epochs):
        order = np.random.permutation(args.batch_size)
        for rows in np.array_split(order, args.num_minibatches):
            loss, metrics = ppo_loss(agent, Batch(*(column[rows] for column in batch)), args)
            if args.target_kl and metrics["approx_kl"] > args.target_kl:
                return metrics
            loss.backward()
            nn.utils.clip_grad_norm_(agent.parameters(), args.max_grad_norm)
            optimizer.step()
            optimizer.zero_grad()
    return metrics


"""


def test_a_right_answer_in_another_style_passes(capsys):
    source = handout.make_handout(DISCRETE, ("compute_gae", "ppo_loss", "update"))
    Path("mine.py").write_text(source.replace(MARKER, ANOTHER_WAY + MARKER))
    assert check.main(Path("mine.py")) == 0, capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "score"), [(DISCRETE, 300), pytest.param(BETA, -600, marks=pytest.mark.slow)]
)
def test_a_finished_handout_trains_and_draws(name, score):
    pytest.importorskip("matplotlib")
    handout.main(Path("answers.py"), name, leave=())
    output = succeed("answers.py")
    assert float(re.findall(r"average (\S+)", output)[-1]) > score
    assert Path("answers.png").stat().st_size > 10_000


def test_nothing_is_overwritten_and_a_wrong_name_gets_the_right_ones():
    Path("mine.py").write_text("my work")
    for write in (handout.main, puzzle.main):
        with pytest.raises(LessonError, match="exists already"):
            write(Path("mine.py"))
    with pytest.raises(LessonError, match="has no gae .* compute_gae"):
        handout.main(Path("new.py"), leave=("gae",))
    with pytest.raises(LessonError, match="lacks the first line of a puzzle"):
        puzzle.main(Path("mine.py"), reveal=True)
    assert [path.read_text() for path in Path().iterdir()] == ["my work"]


PUZZLES = [(script, name) for name, one in puzzle.PUZZLES.items() for script in one.scripts]


def write_puzzle(script, name):
    number = next(n for n in range(20) if puzzle.choose_puzzle(script, n) is puzzle.PUZZLES[name])
    puzzle.main(Path("mine.py"), script, number)


@pytest.mark.parametrize(("script", "name"), PUZZLES)
def test_a_puzzle_hides_its_fault_and_reveals_it_even_once_mended(script, name, capsys):
    write_puzzle(script, name)
    label, source = Path("mine.py").read_text().split("\n", 1)
    assert source != read_script(script) and name not in label + capsys.readouterr().out
    Path("mine.py").write_text(f"{label}\n{read_script(script)}", encoding="utf-8-sig")
    puzzle.main(Path("mine.py"), reveal=True)
    assert puzzle.PUZZLES[name].right.strip() in capsys.readouterr().out


def train_puzzle(script):
    mine = import_mine()
    iterations = list(mine.learn(mine.parse_args([*puzzle.RUNS[script].split(), "--no-cuda"])))
    curves = {
        name: np.array([one.losses[name] for one in iterations]) for name in iterations[0].losses
    }
    explained = [1 - one.batch.advantages.var() / one.batch.returns.var() for one in iterations]
    returns = [score for one in iterations for _, score, _ in one.episodes]
    return curves | {"explained": np.array(explained), "returns": np.array(returns)}


CHANCE = {DISCRETE: 25, BETA: -1100}
SIGNS = {  # as each answer gives them
    "backwards": lambda run, script: (
        run["returns"][-30:].mean() < CHANCE[script] and run["approx_kl"].max() > 1e-3
    ),
    "no-past": lambda run, _: not run["approx_kl"].any() and not run["clipfrac"].any(),
    "broadcast": lambda run, _: np.quantile(run["explained"], 0.9) < 0.2,
    "bribe": lambda run, _: run["value_loss"][-1] < run["value_loss"][0] < 0,
    "stale": lambda run, _: run["grad_norm"].min() > 0.45,
    "compound": lambda run, _: 0 < run["approx_kl"][30:40].max() < 1e-6,
    "softmax": lambda run, _: run["entropy"].min() > 0.58,
}


@pytest.mark.slow
@pytest.mark.parametrize(("script", "name"), PUZZLES)
def test_a_puzzles_curves_show_what_its_answer_says_and_the_checker_finds_it(script, name):
    write_puzzle(script, name)
    assert SIGNS[name](train_puzzle(script), script)
    copy = Copy(import_copy(Path("mine.py")))
    assert any(check.find_problem(copy, part) for part in check.list_parts(script))


@pytest.mark.slow
@pytest.mark.parametrize("script", [DISCRETE, BETA])
def test_the_script_itself_shows_none_of_those_signs(script):
    Path("mine.py").write_text(read_script(script))
    run = train_puzzle(script)
    assert not [name for own, name in PUZZLES if own == script and SIGNS[name](run, script)]
