"""A user's subclass: its own names, and what its constructor supplies."""

import copy

import pytest
import torch
from gymnasium.vector import SyncVectorEnv
from test_settings import HERE, SPACES, trained
from test_stages import falling, half
from worlds import Walk, dqn, same_state, table, train

import rlcore
from rlcore import DQN, QTable

BINS = {"discretizer": rlcore.Discretizer(bins=2, low=-1, high=1)}
SMALL = {"batch_size": 16, "learning_starts": 20, "buffer_size": 100}
families = pytest.mark.parametrize(("family", "keywords"), [(QTable, BINS), (DQN, SMALL)])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "agent"


@families
def test_a_subclass_gets_every_streams_steps_and_survives_load(family, keywords, path):
    class Counting(family):
        def __init__(self, *both, bonus, **keywords):
            super().__init__(*both, gamma=0.5, **keywords)
            self.bonus, self.seen = bonus, 0

        def observe(self, obs, action, reward, *rest, **masks):
            self.seen += 1
            super().observe(obs, action, reward + self.bonus, *rest, **masks)

        def state_dict(self):
            return {**super().state_dict(), "seen": self.seen}

        def load_state_dict(self, state):
            self.seen = state["seen"]
            super().load_state_dict(state)

    agent = Counting(*SPACES, bonus=1, **keywords)
    agent.stream().observe(HERE, 0, 0, HERE, True, False)
    train(agent, SyncVectorEnv([Walk] * 2), steps=6)
    rlcore.save(agent, path)
    loaded = rlcore.load(path, cls=Counting, bonus=2)
    assert (type(loaded), loaded.seen, loaded.bonus) == (Counting, 7, 2)
    assert same_state(loaded, agent)
    with pytest.raises(ValueError, match="no subclass"):
        rlcore.load(path, cls=DQN if family is QTable else QTable)

    rlcore.save(plain := trained(family, **keywords), path)
    loaded = rlcore.load(path, cls=Counting, bonus=2)
    assert same_state(loaded.state_dict(), {**plain.state_dict(), "seen": 0})

    class Other(family):
        def state_dict(self):
            return {**super().state_dict(), "heard": 1}

    rlcore.save(Other(*SPACES, **keywords), path)
    with pytest.raises(ValueError, match="another class saved it, without the 'seen'"):
        rlcore.load(path, cls=Counting, bonus=2)


@families
def test_everyday_names_are_the_subclasss_own(family, keywords):
    class Familiar(family):
        def __init__(self, *both, seed, **keywords):
            self.seed = seed
            super().__init__(*both, seed=seed, **keywords)
            self.trajectory, self.explorer, self.loss = [], "me", 1.5

        def learn(self, steps):
            return train(self, Walk(), steps=steps)

        build = diagnostics = None

    agent = Familiar(*SPACES, seed=0, **keywords)
    agent.learn(60)
    assert same_state(agent, trained(family, seed=0, **keywords))
    twin = copy.deepcopy(agent)
    assert (twin.trajectory, twin.explorer, twin.loss, twin.seed) == ([], "me", 1.5, 0)
    assert twin.settings.get("loss") is None


@families
def test_a_name_that_rlcore_needs_is_refused(family, keywords):
    agent = type("Mine", (family,), {})(*SPACES, **keywords)
    names = ["reader", "tally", "resolved", "kind", "describe", "settings"]
    for name in names + ["experience", "learner", "scaling"] * (family is DQN):
        with pytest.raises(AttributeError, match=f"Mine assigns {name}, .* another name"):
            setattr(agent, name, [])
        with pytest.raises(TypeError, match=f"Mixin defines {name}, .* another name"):
            type("Mine", (type("Mixin", (), {name: None}), family), {})
    with pytest.raises(AttributeError, match=r"configure\(gamma=.* another name"):
        agent.gamma = 0.5


def absolute(values, action, target):
    return (values.gather(1, action[:, None])[:, 0] - target).abs()


class Complete(DQN):
    def __init__(self, observation_space, action_space, gamma, hidden=4):
        self.body = torch.nn.Sequential(torch.nn.Linear(2, hidden), torch.nn.Linear(hidden, 3))
        functions = {"loss": absolute, "epsilon": half}
        both, self.horizon = (observation_space, action_space), 1 / (1 - gamma)
        super().__init__(*both, network=self.body, gamma=gamma, **functions, **SMALL)


def test_a_subclass_supplies_its_network_and_functions_and_gets_what_it_requires(path):
    rlcore.save(agent := trained(Complete, gamma=0.5, hidden=5), path)
    for keywords in ({}, {"gamma": 0.5}):
        loaded = rlcore.load(path, cls=Complete, hidden=5, **keywords)
        assert same_state(loaded, agent)
        assert (loaded.network, loaded.horizon) == (loaded.body, 2)
    with pytest.raises(ValueError, match="its own gamma"):
        rlcore.load(path, cls=Complete, hidden=5, gamma=0.9)
    agent.configure(epsilon=falling)
    rlcore.save(agent, path)
    with pytest.raises(ValueError, match="pass it again as epsilon="):
        rlcore.load(path, cls=Complete, hidden=5)
    assert rlcore.load(path, cls=Complete, hidden=5, epsilon=falling).epsilon == 1 / 62


def test_a_constructors_choices_are_kept_or_refused_but_not_dropped(path):
    def subclass(**fixed):
        class Fixed(DQN):
            def __init__(self, *both):
                super().__init__(*both, **fixed)

        return Fixed

    rlcore.save(dqn()(*SPACES), path)
    assert rlcore.load(path, cls=subclass(backend="torch")).backend == "torch"
    assert rlcore.load(path, cls=subclass(threads=2), threads=1).threads == 1
    with pytest.raises(ValueError, match="its own loss"):
        rlcore.load(path, cls=subclass(loss=absolute))


def test_a_required_discretizer_comes_from_the_file(path):
    class Binned(QTable):
        def __init__(self, observation_space, action_space, discretizer, curiosity):
            both = observation_space, action_space
            super().__init__(*both, discretizer=discretizer, curiosity=curiosity)

    rlcore.save(agent := trained(table()), path)
    assert same_state(rlcore.load(path, cls=Binned), agent)
