"""Saving and loading agents."""

from typing import TYPE_CHECKING, Any

from rlcore.agents.agent import BuiltInAgent
from rlcore.agents.tabular import QTable
from rlcore.files.container import read, restoring, write
from rlcore.protocol import FilePath, State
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
    write(path, {"agent": saved_form(agent, checks.flag("replay", replay))})


def saved_form(agent: BuiltInAgent, replay: bool) -> State:
    """Return what a file holds of an agent."""
    state = agent.shared_state(replay)
    if type(agent).state_dict is not BuiltInAgent.state_dict:  # a subclass has state of its own
        state = {**agent.state_dict(), **state}
    return state


def load(
    path: FilePath,
    *,
    cls: type[BuiltInAgent] | None = None,
    network: "torch.nn.Module | None" = None,
    backend: str = "auto",
    device: "str | torch.device" = "auto",
    **keywords: Any,
) -> Any:
    """Return the `QTable` or `DQN` in a saved file or a checkpoint.

    Args:
        path: The file.
        cls: Your subclass of `QTable` or `DQN`, to get an instance of that.
        network: For a DQN with your own network, a module of the same form to take the weights.
        backend: `"auto"` keeps the backend that the DQN was saved with.
        device: As for `DQN`, whatever device the file was saved from.
        keywords: Your own functions, which no file holds, under the keywords that took them; a
            DQN's `threads`; and whatever more the constructor of `cls` needs.
    """
    if cls is not None and not (isinstance(cls, type) and issubclass(cls, BuiltInAgent)):
        raise TypeError(f"cls must be a subclass of QTable or DQN, not {cls!r}")
    contents = read(path)
    with restoring(path):
        if "experiment" in contents:
            raise ValueError("it holds the scores of an experiment's run, and no agent")
        state = contents.get("agent") or contents.get("own_agent")
        if not isinstance(state, dict) or not {"description", "learning"} <= state.keys():
            raise ValueError("it holds your own kind of agent; pass it to train as its checkpoint")
        family: type[BuiltInAgent] = QTable
        if checks.choice("its kind", state["description"]["kind"], ("QTable", "DQN")) == "DQN":
            from rlcore.agents.deep.dqn import DQN

            keeps_torch = backend == "auto" and state["learning"]["backend"] == "torch"
            family, backend = DQN, "torch" if keeps_torch else backend
            keywords |= {"network": network, "backend": backend, "device": device}
        elif network is not None or backend != "auto" or str(device) not in ("auto", "cpu"):
            raise ValueError("it holds a QTable, which takes no network, backend or device")
        if not issubclass(cls or family, family):
            raise ValueError(f"it holds a {family.kind}, and cls is no subclass of that")
        return (cls or family).from_state(state, **keywords)
