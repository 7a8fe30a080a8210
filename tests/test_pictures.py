import sys

import gymnasium as gym
import imageio.v2 as imageio
import numpy as np
import pytest
from PIL import Image
from worlds import Recorder, Walk

import rlcore
from rlcore import plot


def history_of(returns):
    history = rlcore.History()
    for total in returns:
        history.add(total, 10)
    return history


def test_a_learning_curve_is_the_median_of_running_means():
    seeds = [history_of(np.array([0, 2, 4, 6]) + shift) for shift in (0, 1, 5)]
    figure = plot.learning_curve(
        {"_costs $5 to $9^": seeds}, window=2, per="step", levels={"goal": 3}
    )
    figure.canvas.draw()
    (axes,) = figure.axes
    assert axes.lines[0].get_xydata().tolist() == [[10, 1], [20, 2], [30, 4], [40, 6]]
    assert axes.collections[0].get_paths()[0].vertices[:, 1].max() == 10
    assert len(axes.get_legend().get_texts()) == 2


def test_histograms_show_the_edges():
    cells = rlcore.Discretizer(edges=[[0.5], [-1, 1]])
    figure = plot.observation_histograms(np.eye(2), cells, names=["x", "y"])
    assert [[line.get_xdata()[0] for line in axes.lines] for axes in figure.axes] == [
        [0.5],
        [-1, 1],
    ]


@pytest.mark.parametrize(("states", "title"), [(4, "87.5% of 8"), (500, "99.9% of 1,000")])
def test_the_heat_map_counts_visits_and_not_values(states, title):
    agent = rlcore.QTable(gym.spaces.Discrete(states), gym.spaces.Discrete(2))
    agent.observe(3, 1, 0.0, 0, True, False)
    axes = plot.table_heatmap(agent).axes[0]
    assert axes.get_title().startswith(title)
    assert np.flatnonzero(~axes.images[0].get_array().mask).tolist() == [7]


def test_arrows_lie_on_their_cells():
    figure = plot.grid_policy([[1, 0], [0, 2], [3, 0], [0, 0]], (2, 2), "←→", marks={3: "G"})
    texts = {text.get_position(): text.get_text() for text in figure.axes[0].texts}
    assert texts == {(0, 0): "←\n1", (1, 0): "→\n2", (0, 1): "←\n3", (1, 1): "G"}


def test_the_return_distribution_is_animated(tmp_path):
    plot.return_distribution_gif(
        history_of(range(50)), tmp_path / "returns.gif", window=10, frames=4
    )
    with Image.open(tmp_path / "returns.gif") as gif:
        assert gif.n_frames == 4


class Filmed(Walk):
    render_mode = "rgb_array"

    def render(self):
        return np.full((31, 45, 3), 40 * self.time, np.uint8)


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("name", ["film.gif", "film.MP4"])
def test_a_film_has_every_frame(name, tmp_path):
    result = rlcore.record(Recorder(), Filmed(limit=2), tmp_path / name, episodes=2, seed=0)
    assert result.lengths.tolist() == [2, 2]
    greys = [frame[0, 0, 0] for frame in imageio.mimread(tmp_path / name)]
    assert greys == pytest.approx([0, 40, 80] * 2, abs=4)
    assert [file.name for file in tmp_path.iterdir()] == [name]


def test_bad_input(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="render_mode"):
        rlcore.record(Recorder(), Walk(), tmp_path / "film.gif")
    with pytest.raises(ValueError, match=r"\.gif or \.mp4"):
        rlcore.record(Recorder(), Filmed(), tmp_path / "film.avi")
    with pytest.raises(ValueError, match="no finished episode"):
        plot.learning_curve(rlcore.History())
    monkeypatch.setitem(sys.modules, "imageio.v2", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[plot\]"'):
        rlcore.record(Recorder(), Filmed(), tmp_path / "film.gif")
