"""Taking up a checkpoint of a script that changes its agent between calls of `train`."""

from rlcore.agents.persistence import Persistent
from rlcore.protocol import State
from rlcore.support import checks


class Resumable(Persistent):
    """The part of a built-in agent that `running/stages.py` needs."""

    __slots__ = ()

    def describe_stage(self) -> State:
        """Return what `resume_checkpoint` needs to come back to the present settings."""
        known, described = self.declaration.keywords(), self.resolved.describe()
        settings = {name: described[name] for name in known if known[name].changes}
        return {"steps": self._steps, "settings": settings, "changed": dict(self._recipe.changed)}

    def resume_checkpoint(self, state: State, stage: State | None) -> bool:
        """Load a checkpoint's state, and return whether that undid an edit of the values.

        `stage` is for a call that the checkpoint is past. The agent then takes the settings with
        which that call ended, so that the changes which follow come out as they did before.
        """
        is_edited = False
        if self._steps and state.get("steps") == self._steps:
            state = self._require_own(state)
            is_edited = self._has_edited(state)
        if is_edited and self._steps not in self._repeating:
            return False
        self._stage = stage
        try:
            self.load_state_dict(state)
        finally:
            del self._stage
        if stage is not None:
            ended = checks.integer("steps", stage.get("steps", self._steps))
            self._repeating = {self._steps: ended}
        return is_edited

    def _has_edited(self, state: State) -> bool:
        """Whether this is the agent in the state, with values that were set by hand since."""
        has_same_past = checks.equal(state["tally"], self.tally.state_dict())
        theirs, ours = (
            s[self._values_key] for s in (state["learning"], self.learning_state(False))
        )
        return has_same_past and not checks.equal(theirs, ours)
