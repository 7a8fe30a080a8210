"""Do the tests bite? Breaks each rule once, in a copy of the project, and expects a failure."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
RULES, TABLE = "rules.py", "agents/tabular/steps.py"
DYNA, REPLAY, STEP = (
    "agents/tabular/dyna.py",
    "replay/kernels.py",
    "agents/deep/fused/teacher.py",
)
TARGETS = "agents/deep/targets.py"

# What is broken, in which file, the right text, the wrong text, and the tests that must notice.
MUTATIONS = [
    ("termination", RULES, "gamma * (terminated == 0)", "gamma", "rules"),
    (
        "the discount",
        RULES,
        "return reward + discount * next_value",
        "return reward + next_value",
        "rules",
    ),
    ("the rate", RULES, "rate * (target - value)", "rate * target", "rules"),
    ("masks", RULES, "!= 0, values, -math", "== 0, values, -math", "rules"),
    ("the maximum", RULES, "library.amax(", "library.amin(", "rules"),
    ("double Q", RULES, "value_of(judge,", "value_of(chooser,", "rules"),
    ("expected SARSA", RULES, "values.mean(-1)", "values.sum(-1)", "rules"),
    ("n-step returns", RULES, "weight * discounts[step]", "discounts[step]", "rules"),
    ("advantage learning", RULES, "return target - factor", "return target + factor", "rules"),
    ("narrowing", RULES, "None], factor)", "None], 1 - factor)", "rules"),
    ("Huber's loss", RULES, "error - inner / 2", "error / 2", "rules"),
    ("a table's time limit", TABLE, "gamma, terminated)", "gamma, ended)", "tabular"),
    ("the entry visited", TABLE, "width + action, head.live", "width, head.live", "tabular"),
    ("Watkins's cut", TABLE, "head.live > 0 and not on_policy", "False", "tabular"),
    ("SARSA's next action", TABLE, "elif next_action >= 0", "elif False", "tabular"),
    ("a table's breaks", TABLE, "steps[TAIL, ROWS] == steps[NOW, ROWS]", "True", "tabular"),
    ("replacing traces", TABLE, "if trace < head.live and", "if False and", "tabular"),
    ("Dyna's frequencies", DYNA, "count += outcomes[outcome, COUNT]", "count += 1", "tabular"),
    (
        "any time limit",
        "spaces/transitions.py",
        "0.0 if terminal else",
        "0.0 if ended else",
        "replay",
    ),
    ("the replay's breaks", REPLAY, "continues &=", "continues |=", "replay"),
    ("the ring's write position", REPLAY, "max(0, added + 1 - capacity) <=", "0 <=", "replay"),
    ("an episode's end", REPLAY, "-1 if ended else added", "added", "replay"),
    (
        "a bin's edge",
        "discretizers/grid.py",
        "(inner, value)",
        "(inner, value - 1e-9)",
        "discretizers",
    ),
    (
        "ties",
        "agents/exploration.py",
        "tied[int(random() * len(tied))]",
        "tied[0]",
        "contract -k ties",
    ),
    ("the fused mask", STEP, "sheet.allowed[NEXT]", "sheet.allowed[NOW]", "learners -k joint"),
    (
        "dueling",
        RULES,
        "state_value - mean_value(advantages, mask)",
        "state_value + 0 * advantages[..., 0]",
        "rules",
    ),
    ("the projection", RULES, "(atoms[1:] - atoms[:-1])", "(atoms[1] - atoms[0])", "rules"),
    ("the quantiles' sides", RULES, "where(errors < 0", "where(errors > 0", "rules"),
    ("the chooser", TARGETS, "passes.next_online)", "passes.next_target)", "learners -k joint"),
    ("importance", TARGETS, " * steps.weight[..., None, None]", "", "learners -k joint"),
    ("the sum tree", "replay/priorities.py", "rest -= left * goes_right", "rest -= 0", "replay"),
    ("live frames", "replay/frames.py", "alive[stored.astype(np.int32)] = True", "pass", "pixels"),
]


def caught(folder: Path, file: str, right: str, wrong: str, tests: str) -> bool:
    path = folder / "rlcore" / file
    source = path.read_text("utf-8")
    if source.count(right) != 1:
        raise ValueError(f"{file} has {source.count(right)} places with {right!r}")
    path.write_text(source.replace(right, wrong), "utf-8")
    name, *options = tests.split()
    command = [sys.executable, "-B", "-m", "pytest", "-x", f"tests/test_{name}.py", *options]
    variables = {**os.environ, "PYTHONPATH": str(folder), "HYPOTHESIS_PROFILE": "unshrunk"}
    status = subprocess.run(command, cwd=folder, env=variables, capture_output=True).returncode
    path.write_text(source, "utf-8")
    return status == 1  # pytest's code for failed tests, and not for a failure to run them


def main() -> None:
    missed = []
    with tempfile.TemporaryDirectory() as name:
        for part in ("rlcore", "tests"):
            shutil.copytree(ROOT / part, Path(name, part), ignore=shutil.ignore_patterns("*.pyc"))
        shutil.copy(ROOT / "pyproject.toml", name)
        for what, *mutation in MUTATIONS:
            if not caught(Path(name), *mutation):
                missed.append(what)
            print(f"{what}: {'MISSED' if what in missed else 'caught'}", flush=True)
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
