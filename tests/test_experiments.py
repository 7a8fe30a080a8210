import importlib
import logging
import math
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from functools import partial

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from scipy import stats
from worlds import Recorder, Walk, same_state, train

import rlcore
from rlcore import QTable
from rlcore.experiments import statistics
from rlcore.experiments.fingerprint import Fingerprint
from rlcore.experiments.job import Job
from rlcore.experiments.shipping import pack

LAKE = "FrozenLake-v1"
OTHER_FIELDS = ("make_env", "unit", "lengths", "train", "score", "test_episodes")
experiment = partial(rlcore.experiment, progress=False)


def outcomes(results):
    """Everything but the times."""
    marks = [[{**mark, "seconds": 0} for mark in run.marks] for run in results.runs]
    return marks, [run.history.returns for run in results.runs]


def counting(log, make=QTable):
    """A factory that leaves a file for each agent that it builds."""

    def build(*spaces, seed):
        (log / f"{seed}-{os.getpid()}-{time.time_ns()}").touch()
        return make(*spaces, seed=seed)

    log.mkdir(exist_ok=True)
    return build


def built(log):
    seeds = sorted(int(file.name.split("-")[0]) for file in log.iterdir())
    for file in log.iterdir():
        file.unlink()
    return seeds


def test_a_run_is_that_of_train_and_evaluate_and_pauses_leave_no_trace():
    vector = partial(gym.make_vec, LAKE, 3, vectorization_mode="sync")
    envs = {"one": partial(gym.make, LAKE), "three": vector}
    for unit, lengths in (("steps", (50, 700)), ("episodes", (1, 2, 90))):
        results = experiment(QTable, envs, seeds=[7], test_episodes=9, workers=1, **{unit: lengths})
        for run in results.runs:
            lake = gym.make(LAKE)
            agent = QTable(lake.observation_space, lake.action_space, seed=7)
            history = train(agent, envs[run.env](), seed=7, **{unit: lengths[-1]})
            assert same_state(run.history.state_dict(), history.state_dict())
            assert (
                run.score == rlcore.evaluate(agent, envs[run.env](), episodes=9, seed=10_007).mean
            )
        assert [mark[unit] for mark in results.runs[0].marks] == list(lengths)


def test_results_do_not_depend_on_the_workers_even_with_global_generators():
    def with_own_network(*spaces, seed):
        from torch import nn

        return rlcore.DQN(*spaces, network=nn.Linear(2, 3), learning_starts=9, seed=seed)

    def shaky():
        return gym.wrappers.TransformReward(Walk(), lambda r: r + np.random.rand())  # noqa: NPY002

    one, two = (
        experiment(with_own_network, shaky, seeds=3, steps=40, test_episodes=3, workers=workers)
        for workers in (1, 2)
    )
    assert same_state(outcomes(one), outcomes(two))
    assert len(set(one.scores("with_own_network", "shaky"))) == 3


def test_without_a_folder_an_edited_file_counts_and_nothing_is_kept(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = tmp_path / "data"
    for number in (1, 2):
        data.write_text(str(number))
        results = experiment(QTable, LAKE, seeds=1, steps=1, score=lambda *_: int(data.read_text()))
        assert (results.runs[0].score, results.reused) == (number, 0)
    assert list(tmp_path.iterdir()) == [data]


def test_cut_episodes_are_counted_kept_and_shown(tmp_path):
    def score(agent, env, seed):
        return rlcore.evaluate(agent, env, episodes=3, max_steps=1)

    for _ in range(2):
        results = experiment(
            QTable, LAKE, seeds=2, steps=1, score=score, folder=tmp_path, workers=1
        )
        assert [run.cut for run in results.runs] == [r["cut"] for r in results.records()] == [3, 3]
        assert f"cut: QTable in {LAKE}, 6 test episodes" in str(results)


def test_only_what_is_missing_or_changed_is_run(tmp_path, caplog):
    log, folder = tmp_path / "log", tmp_path / "runs"
    call = partial(experiment, envs=LAKE, steps=200, test_episodes=2, folder=folder, workers=1)
    first = call({"a": counting(log)}, seeds=2)
    assert built(log) == [0, 1]
    again = call({"renamed": counting(log)}, seeds=2)
    assert built(log) == []
    assert same_state(outcomes(again), outcomes(first))
    assert again.runs[0].settings["agent"]["settings"]["gamma"] == 0.99
    assert again.runs[0].versions["gymnasium"] == gym.__version__
    next(folder.glob("*-1.safetensors")).write_bytes(b"cut")
    assert call({"a": counting(log)}, seeds=3).reused == 1
    assert "Reusing 1 of 3 runs" in caplog.text
    assert built(log) == [1, 2]
    call({"a": counting(log, partial(QTable, gamma=0.5))}, seeds=1)
    call({"a": counting(log)}, seeds=1, steps=201)
    assert built(log) == [0, 0]


PROGRAM = """
import dataclasses, functools, gymnasium as gym, numpy as np, rlcore, torch
RATE, NAMES = 0.1, {"a", "b", "c"}
gym.register("Mine-v0", "gymnasium.envs.toy_text:FrozenLakeEnv", kwargs={"map_name": "4x4"})
@dataclasses.dataclass
class Settings:
    gamma: float = 0.9
    @property
    def steps(self): return 1
    @staticmethod
    def start(): return np.zeros(2)
@functools.cache
def decay(): return 0.2
def outer(width):
    def make(*spaces, seed, n_step=3):
        import helper
        return Settings(), RATE, NAMES, decay(), width, gym.make("Mine-v0"), helper.size(), weights
    return make
weights, make = torch.ones(2), outer(16)
make.note = 77
"""
CHANGES = [
    ("0.1", "0.11"),
    ('"c"', '"d"'),
    ("4x4", "8x8"),
    ("0.9", "0.8"),
    ("return 1", "return 2"),
    ("zeros(2)", "zeros(3)"),
    ("0.2", "0.3"),
    ("n_step=3", "n_step=4"),
    ("ones(2)", "zeros(2)"),
    ("(16)", "(32)"),
    ("77", "78"),
]


def test_a_fingerprint_sees_every_change_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "helper.py").write_text("WIDTH = 1\ndef size(): return WIDTH")

    def digest(program):
        names = {"__name__": "__main__"}
        exec(program, names)
        found = Fingerprint(names["make"]).digest
        del gym.registry["Mine-v0"]
        return found

    original = digest(PROGRAM)
    assert digest("# moved down\n\nunused = 1" + PROGRAM) == original
    assert (
        len({original, *(digest(PROGRAM.replace(*pair)) for pair in CHANGES)}) == len(CHANGES) + 1
    )
    sys.modules["helper"].WIDTH = 2
    assert digest(PROGRAM) != original
    del sys.modules["helper"]


SCRIPT = """
import gymnasium as gym, rlcore
from worlds import Walk
class Longer(Walk):
    def reset(self, **keywords):
        self.limit = 12 if {"a", "b", "c"} >= {"a"} else 0
        return super().reset(**keywords)
gym.register("Longer-v0", Longer, disable_env_checker=True)
grid = rlcore.Discretizer(bins=3, low=[-1, -1], high=[1, 1])
make = lambda *spaces, seed: rlcore.QTable(*spaces, discretizer=grid, seed=seed)
print(rlcore.experiment({"table": make}, "Longer-v0", seeds=2, steps=50, folder="runs"))
"""


def test_a_script_needs_no_guard_and_its_runs_outlive_it(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    first, second = (
        subprocess.run(
            [sys.executable, "script.py"],
            cwd=tmp_path,
            env={**os.environ, "PYTHONHASHSEED": seed, "PYTHONPATH": os.pathsep.join(sys.path)},
            capture_output=True,
            text=True,
            check=True,
        )
        for seed in "12"
    )
    assert "2/2 runs" in first.stderr
    assert "failed" not in first.stdout
    assert second.stdout == first.stdout
    assert "Reusing 2 of 2 runs" in second.stderr
    assert len(list((tmp_path / "runs").iterdir())) == 2


ORDINARY = """
import functools, importlib, gymnasium as gym, rlcore, space.inner, settings
from gymnasium.envs.toy_text import FrozenLakeEnv
class Lake(FrozenLakeEnv):
    @functools.cached_property
    def size(self): return 2
@functools.lru_cache(3)
def three(): return 3
def score(agent, env, seed):
    import settings
    figures = importlib.import_module("dynamic").X, settings.X, space.inner.X
    return {"score": env.unwrapped.size * three(), "others": sum(figures)}
def locked(agent, env, seed):
    import guarded
    return guarded.x()
gym.register("Own-v3", Lake)
settings.X, name = 20, "Own"
call = functools.partial(rlcore.experiment, rlcore.QTable, seeds=1, steps=1, folder="runs")
print(call(lambda: gym.make(f"{name}-v3"), score=score).records()[0]["others"])
print(call("Own", score=locked).runs[0].score)
"""


def test_ordinary_code_reaches_the_workers_and_its_edits_are_seen(tmp_path):
    (tmp_path / "space").mkdir()
    files = {"script": ORDINARY, "settings": "X = 0", "space/inner": "X = 100"}
    for number in (1, 2):
        lock = f"import threading\nL = threading.Lock()\ndef x():\n with L: return {number}"
        for name, text in {**files, "dynamic": f"X = {number}", "guarded": lock}.items():
            (tmp_path / f"{name}.py").write_text(text)
        command = [sys.executable, "-B", "script.py"]
        output = subprocess.check_output(command, cwd=tmp_path, text=True)
        assert output.split() == [f"12{number}.0", f"{number}.0"]


HANDLES = """
import ctypes, multiprocessing, sqlite3, threading
LOCK, SHARED, LIBRARY, X = threading.Lock(), multiprocessing.Lock(), ctypes.CDLL(None), 1
class Settings:
    lock, y = threading.RLock(), 1
class Store:
    def __init__(self): self.connection, self.z = sqlite3.connect(":memory:"), 300
STORE, POOL = Store(), [SHARED]
def score(agent, env, seed):
    with LOCK, POOL[0], Settings.lock:
        return LIBRARY.abs(-X) + Settings.y + STORE.z
"""


def test_values_set_beside_locks_and_handles_are_carried_or_refused(tmp_path, monkeypatch):
    (tmp_path / "guarded.py").write_text(HANDLES)
    monkeypatch.syspath_prepend(tmp_path)
    guarded = importlib.import_module("guarded")
    call = partial(experiment, QTable, LAKE, seeds=1, steps=1, score=guarded.score)
    guarded.X, guarded.Settings.y = 5, 20
    assert call().runs[0].score == 325
    guarded.STORE.z = 400
    with pytest.raises(TypeError, match=r"guarded\.STORE can't be sent"):
        call()
    guarded.STORE.connection.close()


def test_a_named_combination_has_its_own_settings_in_a_worker():
    image = gym.spaces.Box(0, 1, (8, 8), bool)
    packed = pack(Job(make_agent=rlcore.DQN.rainbow, **dict.fromkeys(OTHER_FIELDS)), "")[1]
    sent = pickle.loads(packed).make_agent
    assert sent == rlcore.DQN.rainbow
    assert sent(image, gym.spaces.Discrete(2)).resolved.train_every == 8


def test_a_run_that_raises_or_dies_loses_no_other(tmp_path, caplog):
    def fragile(*spaces, seed):
        if seed == 1:
            raise RuntimeError("no luck")
        if seed == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        return QTable(*spaces, seed=seed)

    with caplog.at_level(logging.ERROR):
        results = experiment(fragile, LAKE, seeds=5, steps=50, folder=tmp_path, workers=2)
    raised, died = results.failures
    assert (raised.seed, died.seed) == (1, 2)
    assert 'raise RuntimeError("no luck")' in raised.error
    assert raised.error in caplog.text
    assert "SIGKILL" in died.error
    assert "seed 2: Its process died" in str(results)
    assert "3 of 5" in str(results)
    assert "seed 1: RuntimeError: no luck" in str(results)
    assert len(results.scores("fragile", LAKE)) == len(list(tmp_path.iterdir())) == 3


def test_ctrl_c_stops_the_workers_and_keeps_what_is_finished(tmp_path):
    def slow(agent, env, seed):
        if seed:
            (tmp_path / "pid").write_text(str(os.getpid()))
            while not list(tmp_path.glob("runs/*.safetensors")):
                time.sleep(0.01)
            os.kill(os.getppid(), signal.SIGINT)
            time.sleep(600)

    with pytest.raises(KeyboardInterrupt):
        experiment(QTable, LAKE, seeds=3, train=slow, folder=tmp_path / "runs", workers=1)
    assert len(list(tmp_path.glob("runs/*.safetensors"))) == 1
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)


def cluster_of(workers):
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    return LocalCluster(n_workers=workers, threads_per_worker=1, scheduler_port=0, **options)


@pytest.mark.filterwarnings("ignore")
def test_copies_in_processes_of_their_own_run_here_and_on_a_cluster():
    envs = {m: partial(gym.make_vec, LAKE, 2, vectorization_mode=m) for m in ("sync", "async")}
    call = partial(experiment, QTable, envs, seeds=1, steps=300, test_episodes=4)
    with cluster_of(1) as cluster, Client(cluster, set_as_default=False) as client:
        for results in (call(workers=1), call(client=client)):
            assert not results.failures
            assert all(same_state(*pair) for pair in outcomes(results))


@pytest.mark.filterwarnings("ignore")
def test_the_loss_of_a_clusters_only_worker_ends_the_call(tmp_path, monkeypatch):
    def fatal(*spaces, seed):
        while (tmp_path / "built").exists():
            if list(tmp_path.glob("*.safetensors")):
                os.kill(os.getpid(), signal.SIGKILL)
        (tmp_path / "built").touch()
        return QTable(*spaces, seed=seed)

    monkeypatch.setattr("rlcore.experiments.workers.PATIENCE", 0.5)
    with cluster_of(0) as cluster, Client(cluster, set_as_default=False) as client:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        options = ["--no-nanny", "--no-dashboard", "--nthreads=1", "--host=127.0.0.1"]
        with subprocess.Popen([*command, *options], stderr=subprocess.DEVNULL) as worker:
            try:
                results = experiment(fatal, LAKE, seeds=3, steps=9, client=client, folder=tmp_path)
            finally:
                worker.kill()
    assert [run.error for run in results.failures] == ["The cluster lost all its workers"] * 2
    assert len(results.scores("fatal", LAKE)) == 1


@pytest.mark.filterwarnings("ignore")
def test_a_cluster_without_our_files_survives_the_loss_of_a_worker(tmp_path, monkeypatch):
    with cluster_of(2) as cluster, Client(cluster, set_as_default=False) as client:
        home, log = tmp_path / "only here", tmp_path / "log"
        home.mkdir()
        (home / "lakes.py").write_text(
            "import time, gymnasium\n"
            "def lake():\n    import lakes\n    time.sleep(0.15)\n"
            "    return gymnasium.make('FrozenLake-v1')"
        )
        monkeypatch.syspath_prepend(home)
        monkeypatch.chdir(home)
        lake = importlib.import_module("lakes").lake
        call = partial(experiment, counting(log), lake, seeds=6, steps=300, test_episodes=5)

        def kill_one_midway():
            while len(files := sorted(log.iterdir(), key=os.path.getmtime)) < 3:
                time.sleep(0.005)
            os.kill(int(files[-1].name.split("-")[1]), signal.SIGKILL)

        killer = threading.Thread(target=kill_one_midway, daemon=True)
        killer.start()
        remote = call(client=client, folder="runs")
    assert len(built(log)) > 6
    assert len(list((home / "runs").iterdir())) == 6
    assert same_state(outcomes(remote), outcomes(call(workers=2)))


def with_scores(**by_agent):
    mark = {"steps": 1, "episodes": 1, "seconds": 1.0}
    return rlcore.Results(
        [
            rlcore.Run(agent, f"${task}_", seed, [{**mark, "score": score}])
            for agent, tasks in by_agent.items()
            for task, scores in enumerate(tasks)
            for seed, score in enumerate(scores)
        ]
    )


def test_known_figures():
    results = with_scores(a=[[1, 2, 3, 1000], [4, 5, 6, 7]], b=[[2, 2, 2, 2], [0, 0, 0, 0]])
    assert results.mean("a").value == 128.5
    assert results.iqm("a").value == 4.5
    assert results.iqm("a", "$0_").value == 2.5
    assert results.probability_of_improvement("a", "b", "$0_").value == 0.625
    assert results.probability_of_improvement("a", "b").value == 0.8125
    assert results.probability_of_improvement("b", "a", "$1_") == pytest.approx(
        (0, 0, 0.49), abs=0.001
    )
    assert results.mean("b") == (1, 1, 1), "no draw mixes the tasks"
    normalised = results.normalised({"$0_": (0, 2), "$1_": (-4, 4)})
    assert normalised.mean("b").value == 0.75
    assert "all  b      8     0.75 (0.75 to 0.75)" in str(normalised)
    assert with_scores(a=[[3]]).mean("a") == (3, -math.inf, math.inf)


def test_intervals_and_chances_agree_with_theory():
    generator = np.random.default_rng(0)
    first, second = generator.normal(0, 1, 200), generator.normal(0.5, 3, 200)
    _, low, high = statistics.mean([first, second])
    error = np.hypot(stats.sem(first), stats.sem(second)) / 2
    assert (high - low) / 2 == pytest.approx(1.96 * error, rel=0.04)
    chance = statistics.probability_of_improvement([first[:20]], [second[:30]])
    assert chance.value == pytest.approx(stats.mannwhitneyu(first[:20], second[:30])[0] / 600)


@pytest.mark.parametrize("statistic", [statistics.mean, statistics.interquartile_mean])
def test_an_interval_from_five_runs_is_as_wide_as_students(statistic):
    samples = np.random.default_rng(0).normal(size=(20, 5))
    widths = [np.ptp(statistic([sample])[1:]) / stats.sem(sample) for sample in samples]
    assert 1.9 * stats.t.ppf(0.975, 4) < np.mean(widths) < 2.6 * stats.t.ppf(0.975, 4)


def test_five_wins_out_of_five_are_no_certainty():
    chance = statistics.probability_of_improvement([np.arange(5) + 10], [np.arange(5)])
    assert chance == pytest.approx((1, 0.566, 1), abs=0.001)


def test_results_become_records_and_a_figure():
    def score(agent, env, seed):
        return {"score": seed % 10, "steps": len(agent.log)}

    agents = {"$x_": lambda *_, seed: Recorder(), "broken": lambda *_, seed: None}
    results = experiment(agents, Walk, seeds=2, steps=[10, 30], score=score, workers=1)
    frame = pd.DataFrame(results.records())
    assert frame[["seed", "steps", "score.steps", "score"]].to_numpy()[:4].tolist() == [
        [seed, steps, steps, seed] for seed in (0, 1) for steps in (10, 30)
    ]
    assert frame.error.str.contains("act and observe").sum() == frame.score.isna().sum() == 2
    figure = results.plot()
    figure.canvas.draw()
    assert figure.axes[1].lines[0].get_xdata().tolist() == [0, 1]
    with pytest.raises(ValueError, match="every run of 'broken'"):
        results.iqm("broken")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"agents": QTable(gym.spaces.Discrete(2), gym.spaces.Discrete(2))}, "must build a new"),
        ({"agents": [lambda: 1, lambda: 2]}, "same name"),
        ({"agents": partial(QTable, seed=threading.Lock())}, "can't be sent to a worker.*lock"),
        ({"envs": "FrozenLak-v1"}, "envs has 'FrozenLak-v1'"),
        ({"envs": {"lake": gym.make(LAKE)}}, r"envs\['lake'\] must be an id"),
        ({"seeds": [1, 1]}, "seeds"),
        ({"steps": None}, "give one of"),
        ({"steps": [9, 5]}, "rising"),
        ({"steps": {"other": 5}}, "keys"),
        ({"score": max, "test_episodes": 3}, "not both"),
        ({"score": lambda agent: 1}, r"score must be a function of \(agent, env, seed\)"),
        ({"client": "tcp://somewhere"}, "client"),
        ({"workers": 0}, "workers"),
        ({"folder": __file__}, "test_experiments.py"),
    ],
)
def test_bad_calls_are_refused_at_once(changes, cause):
    with pytest.raises((ValueError, TypeError, OSError), match=cause):
        experiment(**{"agents": QTable, "envs": LAKE, "steps": 5, **changes})
