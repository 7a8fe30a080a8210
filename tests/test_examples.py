"""A quick run of each example, and of the manual's programs."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from PIL import Image

import rlcore

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.filterwarnings("ignore:pkg_resources", "ignore::ResourceWarning")


@pytest.fixture
def example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    for variable in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(variable, raising=False)

    def run(command):
        name, *arguments = command.split()
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # beside other tests, torch's threads only wait for each other
    yield run
    torch.set_num_threads(threads)


def test_frozen_lake_succeeds(example):
    output = example("frozen_lake.py --output out")
    assert float(re.search(r"chance of success: (\S+)", output)[1]) >= 0.7
    assert (rlcore.load("out/agent.safetensors").table == np.load("q_table.npy")).all()


def test_logged_orders_beat_the_log_and_are_exported(example):
    assert "is better than the log's" in example("logged_orders.py")
    assert Path("orders.onnx").exists()


def test_frozen_lake_as_published(example):
    output = example("frozen_lake.py --mode published --episodes 200 --model_path mine")
    assert "16 states, 4 actions" in output
    assert re.findall(r"episode (\d+).*epsilon (\S+)", output) == [
        ("100", "0.905"),
        ("200", "0.819"),
    ]
    assert np.load("mine").shape == (16, 4)


def test_the_blogs_table_plays_and_is_left_alone(example):
    np.save("q_table.npy", np.eye(4)[[0, 3, 3, 3, 0, 0, 0, 0, 3, 1, 0, 0, 0, 2, 1, 0]])
    before = Path("q_table.npy").read_bytes()
    assert "success: 0.740" in example("frozen_lake.py --render --render_episodes 1 --output out")
    assert Path("out/play.gif").exists()
    assert Path("q_table.npy").read_bytes() == before
    np.save("q_table.npy", np.array([print], object))
    with pytest.raises(SystemExit, match=r"Can't load a table from q_table\.npy"):
        example("frozen_lake.py --render")


@pytest.mark.parametrize(
    "recipe", ["dqn default", "dqn published", "dqn best", "table published", "table best"]
)
def test_lunar_lander(example, recipe):
    agent, mode = recipe.split()
    options = f"--agent {agent} --mode {mode} --episodes 2 --test_episodes 2 --output out --resume"
    assert "correct landings: 0.0%" in example(f"lunar_lander.py {options}")
    assert rlcore.load("out/agent.safetensors").episodes == (4 if recipe == "table best" else 2)
    assert {"curve.png", "returns.gif", "landing.gif"} < {
        file.name for file in Path("out").iterdir()
    }


def test_the_judge_sees_the_heuristic_pilot_land(example):
    from lander_agents import HeuristicPilot
    from lander_score import score

    result = score(HeuristicPilot(), episodes=40, seed=0)
    assert 18 <= result.strict <= result.loose <= (result.evaluation.returns > 150).sum()


def test_cliff_walking(example):
    short, safe = map(int, re.findall(r"path of (\d+)", example("cliff_walking.py")))
    assert short == 13
    assert safe in (15, 17)


def test_tic_tac_toe_ends_unbeatable(example):
    last = example("tic_tac_toe.py").splitlines()[-1]
    assert last.endswith("loses 0.00% moving first, 0.00% moving second")


def test_t_maze_needs_memory(example):
    output = example("t_maze.py --length 20")
    without, with_memory = map(float, re.findall(r"mean return (\S+)", output))
    assert without < 0.4
    assert with_memory == 1


def test_minatar(example):
    assert "over 2 episodes" in example("minatar.py --steps 1100 --test_episodes 2 --output out")
    assert rlcore.load("out/agent.safetensors").network.encoder.parts[0].conv0.in_channels == 4
    assert Image.open("out/play.gif").size == (200, 200)


def test_atari(example):
    options = "--steps 1010 --buffer_size 2000 --test_episodes 1 --output out"
    assert "over 1 episodes" in example(f"atari.py {options}")
    assert Path("out/checkpoint.safetensors").stat().st_size < 45e6  # 34 MB are weights
    assert Path("out/play.mp4").exists()


def test_pendulum(example):
    assert float(re.search(r"mean return (\S+)", example("pendulum.py --output out"))[1]) > -300
    assert Image.open("out/play.gif").size == (200, 200)


def test_tune(example):
    output = example("tune.py --env CartPole-v1 --steps 2000 --trials 8 --test_seeds 2")
    assert re.search("[1-5] of 8 trials pruned", output)
    assert re.search(r"CartPole-v1 +tuned +2 ", output)


OLD_TAXI = pytest.mark.skipif("Taxi-v4" not in gym.registry, reason="needs a newer Gymnasium")
PAGES = [
    pytest.param(page, marks=[OLD_TAXI] * ('make("Taxi-v4")' in page.read_text("utf-8")))
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))
    if "```python" in page.read_text("utf-8")
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manuals_programs_run(example, page):
    """A page's blocks are one program. Its long runs, written like 50_000, are cut short."""
    program = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
    names = {"__name__": "__main__"}
    exec(re.sub(r"(steps=|episodes=|range\()\d+_000", r"\g<1>1100", program), names)
    if "results" in names:
        assert not names["results"].failures
    else:
        assert names["agent"].steps > 0


def test_the_walk_through_of_a_head_fits_the_source():
    page = (ROOT / "docs/extending.md").read_text("utf-8")
    patch = re.search(r"```diff\n(.*?)```", page, re.DOTALL)[1]
    subprocess.run(["git", "apply", "--check"], input=patch, text=True, cwd=ROOT, check=True)


def test_the_reference_has_every_public_name():
    page = (ROOT / "docs/api.md").read_text("utf-8")
    assert set(rlcore.__all__) <= set(re.findall(r"\.\. auto\w+:: rlcore\.(\w+)", page))
