"""Scripts that change an agent between calls on one checkpoint, stopped and run again."""

import numpy as np
import pytest
from test_settings import FAMILIES, SPACES, families, trained
from worlds import Walk, same_state, table, train

import rlcore


def half(steps):
    return 0.5


def falling(steps):
    return 1 / (2 + steps)


def mean(next_values, epsilon, next_mask):
    return next_values.mean()


def interrupt_after(steps):
    def interrupt(agent, history):
        if history.steps > steps:
            raise InterruptedError

    return interrupt


def staged(make, change, path, *callbacks):
    agent = make(*SPACES)
    for steps in (30, 60, 90):
        if steps > 30:
            change(agent)
        train(agent, Walk(), steps=steps, checkpoint=path, callbacks=callbacks)
    return agent


def assert_repeatable(make, change, folder, *callbacks):
    """Stopped in each stage and run again, and then once more, it ends as if never stopped."""
    expected = staged(make, change, folder / "whole", *callbacks)
    for steps in (10, 40, 70):
        with pytest.raises(InterruptedError):
            staged(make, change, folder / "run", *callbacks, interrupt_after(steps))
    for _ in range(2):
        assert same_state(staged(make, change, folder / "run", *callbacks), expected)
    return expected


@families
def test_a_relative_change_is_made_once(make, tmp_path):
    def build(*both):
        return make(*both, learning_rate=0.08)

    def halve(agent):
        agent.configure(learning_rate=agent.learning_rate / 2, gamma=agent.gamma / 2)

    assert assert_repeatable(build, halve, tmp_path).learning_rate == 0.02


def test_a_callbacks_changes_keep_their_place_among_the_scripts(tmp_path):
    def halve(agent, history=None):
        agent.configure(epsilon=agent.epsilon / 2)

    assert_repeatable(table(epsilon=1), halve, tmp_path, halve)


def test_a_stage_that_a_callback_ended_stays_ended(tmp_path):
    for _ in range(2):
        agent, path = table(epsilon=1)(*SPACES), tmp_path / "run"
        train(agent, Walk(), steps=500, checkpoint=path, callbacks=[lambda *_: True])
        agent.configure(epsilon=agent.epsilon / 2)
        train(agent, Walk(), steps=50, checkpoint=path)
        assert (agent.steps, agent.epsilon) == (50, 0.5)


@pytest.mark.parametrize(
    ("family", "name", "first", "then"),
    [
        *((family, "epsilon", half, 0.1) for family in ("table", "fused")),
        *((family, "epsilon", 0.1, half) for family in ("table", "fused")),
        *((family, "epsilon", half, falling) for family in ("table", "fused")),
        ("table", "rule", mean, "double_q"),
        ("table", "rule", "double_q", mean),
        ("fused", "gamma", 0.9, 0),
    ],
)
def test_a_function_may_come_go_or_be_replaced(family, name, first, then, tmp_path):
    def build(*both):
        return FAMILIES[family](*both, **{name: first})

    agent = assert_repeatable(build, lambda agent: agent.configure(**{name: then}), tmp_path)
    assert agent.settings[name] == then


def test_a_function_that_only_the_file_has_had_is_asked_for():
    agent = trained(table(epsilon=half))
    agent.configure(epsilon=falling)
    with pytest.raises(ValueError, match="pass it again as epsilon="):
        table(epsilon=half)(*SPACES).load_state_dict(agent.state_dict())
    again = table(epsilon=falling)(*SPACES)
    again.load_state_dict(agent.state_dict())
    assert same_state(again, agent)


@families
def test_values_taken_over_between_two_calls_count_once(make, tmp_path):
    teacher, obs = trained(make, seed=1), np.float32([[0.1, 0.2], [-0.5, 0]])
    agent = make(*SPACES)
    train(agent, Walk(), steps=30, checkpoint=tmp_path / "short")
    agent.start_from(teacher)
    train(agent, Walk(), steps=30, checkpoint=tmp_path / "short")
    assert (agent.predict_values(obs) == teacher.predict_values(obs)).all()
    assert_repeatable(make, lambda agent: agent.start_from(teacher), tmp_path)


def test_an_edit_of_the_table_between_two_calls_counts_once(tmp_path, caplog):
    def lift(agent):
        agent.table[0] += 100

    assert_repeatable(table(), lift, tmp_path)
    assert rlcore.load(tmp_path / "run").table[0].max() == pytest.approx(200, abs=10)
    assert "not made again" in caplog.text
