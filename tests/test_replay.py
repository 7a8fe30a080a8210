import copy
import pickle

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from worlds import same_state

from rlcore import LinearSchedule, PrioritizedReplayBuffer, ReplayBuffer, rules
from rlcore.replay.kernels import CUT
from rlcore.replay.ring import no_latest_steps
from rlcore.replay.sampler import WHOLE

STATES, ACTIONS = spaces.Discrete(1000, start=-1), spaces.Discrete(2, start=5)


def contents(buffer):
    batch = buffer.sample(400)
    columns = [batch.obs, batch.action, batch.reward, batch.discount, batch.next_obs]
    masks = [np.ones((400, 2), bool) if m is None else m for m in (batch.mask, batch.next_mask)]
    columns = [column.tolist() for column in columns] + [map(tuple, m.tolist()) for m in masks]
    return set(zip(*columns, strict=True))


class BufferAgainstList(RuleBasedStateMachine):
    masks = st.sampled_from([None, (True, False), (False, True)])

    @initialize(capacity=st.integers(1, 6), n_step=st.integers(1, 4))
    def start(self, capacity, n_step):
        self.buffer = ReplayBuffer(STATES, ACTIONS, capacity=capacity, n_step=n_step, gamma=0.5)
        self.capacity, self.n_step, self.steps, self.state = capacity, n_step, [], -1

    @rule(
        action=st.integers(5, 6),
        reward=st.integers(-4, 4),
        event=st.sampled_from(["none"] * 5 + ["break", "terminated", "truncated", "both"]),
        mask=masks,
        next_mask=masks,
    )
    def add(self, action, reward, event, mask, next_mask):
        obs = self.state + (event == "break")
        self.state = obs + 1
        flags = event in ("terminated", "both"), event in ("truncated", "both")
        self.buffer.add(obs, action, reward, self.state, *flags, mask=mask, next_mask=next_mask)
        masks = (allowed or (True, True) for allowed in (mask, next_mask))
        self.steps.append((obs, action, reward, self.state, *flags, *masks))

    def naive_row(self, first):
        window = [self.steps[first]]
        for step in self.steps[first + 1 : first + self.n_step]:
            if any(window[-1][4:6]) or step[0] != window[-1][3]:
                break
            window.append(step)
        reward = sum(0.5**age * step[2] for age, step in enumerate(window))
        discount = 0.0 if window[-1][4] else 0.5 ** len(window)
        return *window[0][:2], reward, discount, window[-1][3], window[0][6], window[-1][7]

    @invariant()
    def holds_the_latest_windows(self):
        kept = range(len(self.steps))[-self.capacity :]
        assert len(self.buffer) == len(kept)
        if kept:
            assert contents(self.buffer) == set(map(self.naive_row, kept))


TestBufferAgainstList = BufferAgainstList.TestCase


@pytest.mark.parametrize(("terminated", "target"), [(False, 4), (True, 2)])
def test_a_short_episodes_target(terminated, target):
    buffer = ReplayBuffer(STATES, ACTIONS, capacity=9, n_step=3, gamma=0.5, seed=0)
    buffer.add(0, 5, 1, 1, False, False)
    buffer.add(1, 5, 2, 2, terminated, True)
    batch = buffer.sample(50)
    assert set((batch.reward + batch.discount * 8)[batch.obs == 0]) == {target}


def test_draws_are_uniform_and_follow_the_seed():
    buffers = [ReplayBuffer(STATES, ACTIONS, capacity=99, seed=seed) for seed in (1, 1, 2)]
    for buffer in buffers:
        for state in range(10):
            buffer.add(state, 5, 0, 0, True, False)
    first, again, other = (buffer.sample(20_000).obs for buffer in buffers)
    assert np.abs(np.bincount(first) - 2000).max() < 150
    assert (first == again).all()
    assert (first != other).any()
    assert (first != buffers[0].sample(20_000).obs).any()


@pytest.mark.parametrize(("oldest", "kept"), [(2, range(3, 13)), (8, range(8, 13))])
def test_retired_steps_are_not_drawn(oldest, kept):
    buffer = ReplayBuffer(STATES, ACTIONS, capacity=10, seed=0)
    for step in range(13):
        buffer.add(0, 5, step, 0, True, False)
    buffer._sampler.resize(320)
    assert set(buffer._sampler.draw(0, 0, (1, *WHOLE), oldest).numbers[0]) == set(kept)


@pytest.mark.parametrize("kind", [ReplayBuffer, PrioritizedReplayBuffer])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_a_buffer_draws_as_it_does_and_by_itself(kind, duplicate):
    buffer = kind(STATES, ACTIONS, capacity=50, seed=0)
    for step in range(40):
        buffer.add(step, 5, step, 0, True, False)
    buffer.sample(16)
    twin = duplicate(buffer)
    expected = [buffer.sample(16).obs.tolist() for _ in range(3)]
    del buffer
    assert [twin.sample(16).obs.tolist() for _ in range(3)] == expected
    assert expected[0] != expected[1]


def test_a_return_is_refunded_the_gaps_that_it_runs_through():
    buffer = ReplayBuffer(STATES, ACTIONS, capacity=10, gamma=0.5, seed=0)
    for step in range(4):
        buffer.add(step, 5, 1, step + 1, False, False)
    buffer._ring.rows.steps["gap"][:4] = 100, 8, 16, CUT
    buffer._sampler.resize(64)
    batch = buffer._sampler.draw(0, 0, (4, np.inf, np.inf, 1.0, 0.5))
    states = buffer._reader.observations.restore(batch.observations[0])
    returns = dict(zip(states, batch.numbers[0], strict=True))
    assert returns == {0: 1 + (1 + 4) / 2 + (1 + 8) / 4, 1: 1 + (1 + 8) / 2, 2: 1, 3: 1}


def test_a_return_never_grows_in_a_row_that_another_stream_has_taken():
    buffer, slow = ReplayBuffer(STATES, ACTIONS, capacity=4, n_step=3, gamma=1), no_latest_steps(1)
    for state, others in enumerate((2, 1, 0)):
        step = (np.uint16([state]), 0, 1.0, 1.0, np.uint16([state + 1]), False, None, None)
        buffer._ring.add(slow, step)
        for _ in range(others):
            buffer.add(50, 5, 100, 50, True, False)
    rows = {(obs, reward, next_obs) for obs, _, reward, _, next_obs, *_ in contents(buffer)}
    assert rows == {(50, 100, 50), (0, 2, 2), (1, 1, 2)}


def test_it_keeps_copies_in_the_spaces_form():
    space = spaces.Dict(image=spaces.Box(0, 255, (2, 2), np.uint8))
    buffer, image = (
        ReplayBuffer(space, spaces.MultiBinary(2), capacity=2),
        np.ones((2, 2), np.uint8),
    )
    buffer.add({"image": image}, [1, 0], 0, {"image": image + 1}, False, False)
    image[:] = 9
    batch = buffer.sample(1)
    assert batch.obs["image"].dtype == np.uint8
    assert batch.obs["image"].tolist() == [[[1, 1], [1, 1]]]
    assert batch.action.tolist() == [[1, 0]]


def test_bad_input():
    with pytest.raises(ValueError, match="empty"):
        ReplayBuffer(STATES, ACTIONS, capacity=2).sample(1)
    with pytest.raises(MemoryError, match=r"capacity=10,000,000,000,000.*GB"):
        ReplayBuffer(STATES, ACTIONS, capacity=10**13)


def prioritized(steps, **keywords):
    buffer = PrioritizedReplayBuffer(STATES, ACTIONS, seed=0, **keywords)
    for step in range(steps):
        buffer.add(step, 5, 0, 0, True, False)
    return buffer


@given(st.lists(st.floats(-9, 9), min_size=1, max_size=7), st.integers(1, 9), st.floats(0, 1))
def test_frequencies_and_weights_follow_the_priorities(errors, capacity, alpha):
    buffer = prioritized(len(errors), capacity=capacity, alpha=alpha, beta=0.7, floor=0.1)
    buffer.update_priorities(range(len(errors)), errors)
    priorities = rules.priority(np.array(errors), alpha, 0.1)
    priorities[:-capacity] = 0
    batch = buffer.sample(2000)
    assert (batch.index == batch.obs).all()
    shares = np.bincount(batch.obs, minlength=len(errors)) / 2000
    assert shares == pytest.approx(priorities / priorities.sum(), abs=0.002)
    assert batch.weight == pytest.approx(rules.importance_weights(priorities[batch.obs], 0.7))


def test_a_new_step_has_the_highest_priority_and_beta_follows_its_schedule():
    buffer = prioritized(2, capacity=9, alpha=1, beta=LinearSchedule(0, 1, duration=6), floor=1)
    buffer.update_priorities([0, 1], [0, 3])
    buffer.add(2, 5, 0, 0, True, False)
    batch = buffer.sample(9)
    assert sorted(zip(batch.obs, batch.weight, strict=True)) == [
        (0, 1),
        *[(1, 0.5)] * 4,
        *[(2, 0.5)] * 4,
    ]


def test_the_tree_does_not_drift_and_no_empty_slot_is_drawn():
    buffer, generator = (
        prioritized(37, capacity=100, alpha=1, floor=1e-30),
        np.random.default_rng(0),
    )
    many = 2_000_000
    buffer.update_priorities(
        generator.integers(37, size=many), 10 ** generator.uniform(-20, 20, many)
    )
    buffer.update_priorities(np.arange(37), np.full(37, 1e-20))
    assert np.abs(np.bincount(buffer.sample(37_000).index) - 1000).max() <= 1


@pytest.mark.parametrize(
    ("index", "errors", "cause"),
    [
        ([0], [np.nan], "errors"),
        ([0, 1], [1], "errors"),
        ([2], [1], "index"),
        ([0.5], [1], "index"),
    ],
)
def test_bad_priorities(index, errors, cause):
    with pytest.raises(ValueError, match=cause):
        prioritized(2, capacity=9).update_priorities(index, errors)


@pytest.mark.parametrize("kind", [ReplayBuffer, PrioritizedReplayBuffer])
def test_a_buffer_continues_from_its_state(kind):
    buffer, twin = (kind(STATES, ACTIONS, capacity=5, n_step=3, seed=seed) for seed in (0, 1))
    for step in range(7):
        buffer.add(step, 5, 1, step + 1, False, False)
    if kind is PrioritizedReplayBuffer:
        buffer.update_priorities([4, 5], torch.tensor([3.0, 0], requires_grad=True))
    state = buffer.state_dict()
    buffer.add(7, 5, 1, 8, False, False)
    twin.load_state_dict(state)
    twin.add(7, 5, 1, 8, False, False)
    assert same_state(vars(buffer.sample(30)), vars(twin.sample(30)))
    with pytest.raises(ValueError, match="capacity was 5"):
        kind(STATES, ACTIONS, capacity=6, n_step=3).load_state_dict(state)
