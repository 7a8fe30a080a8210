"""Saving and loading agents."""

from typing import TYPE_CHECKING, Any

from rlcore.agents.agent import BuiltInAgent
from rlcore.agents.tabular import QTable
from rlcore.files.container import read, restoring, write
from rlcore.protocol import FilePath
from rlcore.support import checks

if TYPE_CHECKING:
    import torch


def save(agent: BuiltInAgent, path: FilePath, *, replay: bool = True) -> None:
    """Write a built-in agent's whole learning state to one file, creating its folder.

    With `replay=False` the stored transitions are left out. That small file plays the same,
    and goes on learning once it has collected `learning_starts` new transitions.
    """
    if not isinstance(agent, BuiltInAgent):
        raise TypeError(
            f"agent must be a QTable or a DQN, not a {type(agent).__name__}: save(agent, path)"
        )
    write(path, {"agent": agent.shared_state(checks.flag("replay", replay))})


def load(
    path: FilePath,
    *,
    network: "torch.nn.Module | None" = None,
    backend: str = "auto",
    device: "str | torch.device" = "auto",
) -> Any:
    """Return the `QTable` or `DQN` in a saved file or a checkpoint.

    Args:
        path: The file.
        network: For a DQN with your own network, a module of the same form to take the weights.
        backend: `"auto"` keeps the backend that the DQN was saved with.
        device: As for `DQN`, whatever device the file was saved from.
    """
    contents = read(path)
    with restoring(path):
        if "experiment" in contents:
            raise ValueError("it holds the scores of an experiment's run, and no agent")
        if "agent" not in contents:
            raise ValueError("it holds your own kind of agent; pass it to train as its checkpoint")
        state = contents["agent"]
        kind = checks.choice("its kind", state["description"]["kind"], ("QTable", "DQN"))
        if kind == "DQN":
            from rlcore.agents.deep.dqn import DQN

            return DQN.from_state(state, network=network, backend=backend, device=device)
        if network is not None or backend != "auto" or str(device) not in ("auto", "cpu"):
            raise ValueError("it holds a QTable, which takes no network, backend or device")
        return QTable.from_state(state)
