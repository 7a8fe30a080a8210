"""What users saved with a released version opens whole, and goes on."""

import json
import shutil
from pathlib import Path

import pytest
import released_scripts as scripts

import rlcore

SAVED = Path(__file__).parent / "saved"
EXPECTED = {
    f"{file.parent.name}/{name}": expected
    for file in sorted(SAVED.glob("*/expected.json"))
    for name, expected in json.loads(file.read_text()).items()
}


@pytest.mark.parametrize("key", EXPECTED)
def test_the_script_that_wrote_a_checkpoint_restores_and_extends_it(key, tmp_path):
    (release, name), expected = key.split("/"), EXPECTED[key]
    folder = shutil.copytree(SAVED / release, tmp_path / "kept")
    _, history, values = scripts.run(name, folder, scripts.STEPS)
    assert history.returns.tolist() == expected["returns"]
    assert values == pytest.approx(expected["saved"], abs=1e-5)
    for steps in (scripts.STEPS + 9, scripts.MORE_STEPS):  # the second starts from a new file
        agent, history, values = scripts.run(name, folder, steps)
    own_steps = getattr(agent, "steps", history.steps) - scripts.LOGGED * ("fitted" in name)
    assert history.steps == own_steps == scripts.MORE_STEPS
    assert history.returns[: len(expected["returns"])].tolist() == expected["returns"]
    if name == "classic":  # the one algorithm that never changes
        assert values == pytest.approx(expected["extended"], abs=1e-4)
    elif name.startswith("dqn") and name != "dqn-untouched":
        assert values != pytest.approx(expected["saved"], abs=1e-5)


@pytest.mark.parametrize("key", [key for key in EXPECTED if not key.endswith("team")])
def test_a_released_agent_loads_with_its_values(key):
    network = scripts.own_network() if key.endswith("dqn-network") else None
    agent = rlcore.load(SAVED / f"{key}.safetensors", network=network)
    agent.observation_space.seed(0)
    values = agent.q_values(agent.observation_space.sample()).ravel()
    assert agent.steps == scripts.STEPS + scripts.LOGGED * ("fitted" in key)
    assert values == pytest.approx(EXPECTED[key]["saved"], abs=1e-5)
