import numpy as np
import pytest
from gymnasium.spaces import Discrete

from rlcore import ExponentialSchedule, InverseSchedule, LinearSchedule, QTable

TIMES = [0, 1, 2, 4, 10**9]


@pytest.mark.parametrize(
    ("schedule", "values"),
    [
        (LinearSchedule(1, 0.2, duration=4), [1, 0.8, 0.6, 0.2, 0.2]),
        (LinearSchedule(0, 1, duration=2), [0, 0.5, 1, 1, 1]),
        (ExponentialSchedule(1, 0.1, decay=0.5), [1, 0.5, 0.25, 0.1, 0.1]),
        (InverseSchedule(1, 0.1, scale=1, power=2), [1, 1 / 4, 1 / 9, 0.1, 0.1]),
    ],
)
def test_values(schedule, values):
    assert [schedule(t) for t in TIMES] == pytest.approx(values)


@pytest.mark.parametrize(("per", "expected"), [("step", 0.7), ("episode", 0.9)])
def test_an_agent_counts_what_per_names(per, expected):
    agent = QTable(Discrete(1), Discrete(1), epsilon=LinearSchedule(1, 0, duration=10, per=per))
    for truncated in (False, True, False):
        agent.observe(0, 0, 0.0, 0, False, truncated)
    assert agent.epsilon == pytest.approx(expected)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: LinearSchedule(1, 0, duration=0), "duration"),
        (lambda: LinearSchedule(1, 0, duration=1, per="steps"), "per"),
        (lambda: LinearSchedule(np.nan, 0, duration=1), "start"),
        (lambda: ExponentialSchedule(1, 0, decay=1.1), "decay"),
        (lambda: ExponentialSchedule(0.1, 1, decay=0.9), "end"),
        (lambda: InverseSchedule(1, 0, scale=-1), "scale"),
    ],
)
def test_bad_input(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()
