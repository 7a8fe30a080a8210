import csv

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from worlds import AGENTS, Recorder, TableWorld, Walk, train

import rlcore
from rlcore.callbacks import CSVLog, Evaluate, StopAtScore, TensorBoard

SPACES = Walk.observation_space, Walk.action_space


def rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def scalars(folder):
    events = EventAccumulator(str(folder), purge_orphaned_data=True).Reload()
    return {tag: {e.step: e.value for e in events.Scalars(tag)} for tag in events.Tags()["scalars"]}


@pytest.mark.parametrize("name", ["q_learning", "sarsa_traces", "dqn", "dqn_torch"])
def test_both_logs_read_back(name, tmp_path):
    agent = AGENTS[name](*SPACES)
    logs = [CSVLog(tmp_path / "log.csv"), TensorBoard(tmp_path / "board")]
    history = train(agent, Walk(), episodes=12, callbacks=logs)
    table, board = rows(tmp_path / "log.csv"), scalars(tmp_path / "board")
    assert [float(row["return"]) for row in table] == history.returns.tolist()
    assert [int(row["step"]) for row in table] == history.lengths.cumsum().tolist()
    assert float(table[-1]["epsilon"]) == agent.epsilon
    assert set(board) == {"return", "length", "epsilon", "loss", "mean_q", "steps_per_second"}
    for tag in set(board) - {"steps_per_second"}:
        expected = {int(row["step"]): float(row[tag]) for row in table if row[tag]}
        assert board[tag] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("name", ["q_learning", "dqn"])
def test_mean_q_is_in_the_rewards_units(name, tmp_path):
    env = TableWorld([[[(1.0, 0, 700.0, True)]]])
    agent = AGENTS[name](env.observation_space, env.action_space)
    train(agent, env, steps=600, callbacks=[CSVLog(tmp_path / "log.csv")])
    last = rows(tmp_path / "log.csv")[-1]
    assert float(last["mean_q"]) == pytest.approx(700, rel=0.01)
    assert float(last["loss"]) < 1e-4


def test_a_log_counts_on_over_runs_and_spares_a_foreign_file(tmp_path):
    log = CSVLog(tmp_path / "log.csv")
    steps = sum(train(Recorder(), Walk(), episodes=2, callbacks=[log]).steps for _ in range(2))
    last = rows(tmp_path / "log.csv")[-1]
    assert (last["episode"], last["step"], last["loss"]) == ("4", str(steps), "")
    (tmp_path / "notes.csv").write_text("name,age\n")
    with pytest.raises(ValueError, match=r"notes\.csv"):
        train(Recorder(), Walk(), episodes=2, callbacks=[CSVLog(tmp_path / "notes.csv")])
    assert (tmp_path / "notes.csv").read_text() == "name,age\n"


def test_a_resumed_run_logs_each_episode_once(tmp_path):
    def run(episodes):
        callbacks = [CSVLog(tmp_path / "log.csv"), Evaluate(Walk(), every=10, episodes=1)]
        keywords = {"callbacks": callbacks, "checkpoint": tmp_path / "run"}
        return train(AGENTS["dqn"](*SPACES), Walk(), episodes=episodes, **keywords), callbacks[1]

    run(4)
    earlier = (tmp_path / "run").read_bytes()
    _, whole = run(8)
    (tmp_path / "run").write_bytes(earlier)  # as if killed before it could write again
    history, again = run(8)
    assert [int(row["step"]) for row in rows(tmp_path / "log.csv")] == list(
        history.lengths.cumsum()
    )
    assert (again.steps, again.means) == (whole.steps, whole.means)


def test_resuming_never_cuts_another_runs_rows(tmp_path):
    def run(name, log):
        keywords = {"callbacks": [CSVLog(tmp_path / log)], "checkpoint": tmp_path / name}
        train(AGENTS["q_learning"](*SPACES), Walk(), episodes=3, **keywords)

    train(Recorder(), Walk(), episodes=30, callbacks=[CSVLog(tmp_path / "other.csv")])
    for name, log in (("a", "log.csv"), ("b", "log.csv"), ("a", "log.csv"), ("a", "other.csv")):
        run(name, log)
    assert [len(rows(tmp_path / log)) for log in ("log.csv", "other.csv")] == [6, 30]


def test_evaluation_keeps_the_best_and_stops_at_a_score(tmp_path):
    env = TableWorld([[[(1.0, 0, float(reward), True)] for reward in range(4)]])
    agent = rlcore.QTable(env.observation_space, env.action_space, learning_rate=0)
    favourites = iter([1, 1, 2, 2, 0, 0, 3, 3])

    def steer(agent, history):
        agent.table[0] = 0
        agent.table[0, next(favourites)] = 1

    watch = Evaluate(env, every=2, episodes=1, keep_best=tmp_path / "best", stop_at=3)
    train(agent, env, steps=6, callbacks=[steer, watch])
    assert rlcore.load(tmp_path / "best").act(0, greedy=True) == 2
    assert train(agent, env, steps=99, callbacks=[steer, watch]).steps == 2
    assert (watch.steps, watch.means) == ([2, 4, 6, 8], [1, 2, 0, 3])


def test_stopping_waits_for_a_full_window():
    env = TableWorld([[[(1.0, 0, 1.0, True)]]])
    for score, episodes in ((1, 5), (2, 50)):
        agent = rlcore.QTable(env.observation_space, env.action_space)
        assert (
            train(agent, env, steps=50, callbacks=[StopAtScore(score, window=5)]).episodes
            == episodes
        )
