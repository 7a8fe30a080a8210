"""What users saved with a released version opens whole, and goes on."""

import json
import shutil
from pathlib import Path

import pytest
import released_scripts as scripts

import rlcore

KEPT = Path(__file__).parent / "saved" / "format1"
EXPECTED = json.loads((KEPT / "expected.json").read_text())


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(KEPT, tmp_path / "kept")


@pytest.mark.parametrize("name", scripts.SCRIPTS)
def test_the_script_that_wrote_a_checkpoint_restores_and_extends_it(name, folder):
    expected = EXPECTED[name]
    _, history, values = scripts.run(name, folder, scripts.STEPS)
    assert history.returns.tolist() == expected["returns"]
    assert values == pytest.approx(expected["saved"], abs=1e-5)
    for steps in (scripts.STEPS + 9, scripts.MORE_STEPS):  # the second starts from a new file
        agent, history, values = scripts.run(name, folder, steps)
    assert history.steps == getattr(agent, "steps", history.steps) == scripts.MORE_STEPS
    assert history.returns[: len(expected["returns"])].tolist() == expected["returns"]
    if name == "classic":  # the one algorithm that never changes
        assert values == pytest.approx(expected["extended"], abs=1e-4)
    elif name.startswith("dqn") and name != "dqn-untouched":
        assert values != pytest.approx(expected["saved"], abs=1e-5)


@pytest.mark.parametrize("name", [name for name in scripts.SCRIPTS if name != "team"])
def test_a_released_agent_loads_with_its_values(name):
    network = scripts.own_network() if name == "dqn-network" else None
    agent = rlcore.load(KEPT / f"{name}.safetensors", network=network)
    agent.observation_space.seed(0)
    values = agent.q_values(agent.observation_space.sample())
    assert agent.steps == scripts.STEPS
    assert values == pytest.approx(EXPECTED[name]["saved"], abs=1e-5)
