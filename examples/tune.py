"""Tune a DQN with Optuna, which stops the trials that fall behind. Then test the winner."""

import argparse
import json
from functools import partial
from pathlib import Path

import gymnasium as gym
import optuna

import rlcore

LOOKS = 5


def suggest(trial):
    """Return `DQN` keywords."""
    width = trial.suggest_categorical("width", [32, 64, 128])
    rate = trial.suggest_float("learning_rate", 2e-4, 5e-3, log=True)
    return {
        "hidden": (width, width),
        "learning_rate": rlcore.InverseSchedule(rate, 0, scale=30_000),
        "gamma": 1 - 1 / trial.suggest_float("horizon", 20, 1000, log=True),
        "n_step": trial.suggest_int("n_step", 1, 10),
        "dueling": trial.suggest_categorical("dueling", [False, True]),
    }


def objective(options, trial):
    """The mean of several greedy scores along the run, so that learning sooner counts."""
    env = gym.make(options.env)
    seed = 1000 + options.seed + trial.number  # none of the test's seeds
    agent = rlcore.DQN(env.observation_space, env.action_space, seed=seed, **suggest(trial))
    scores = []
    for look in range(LOOKS):
        steps = options.steps // LOOKS
        rlcore.train(agent, env, steps=steps, seed=None if look else seed, progress=False)
        scores.append(rlcore.evaluate(agent, env, episodes=10, seed=seed).mean)
        trial.report(sum(scores) / len(scores), look)
        if look < LOOKS - 1 and trial.should_prune():
            raise optuna.TrialPruned
    return sum(scores) / LOOKS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="Acrobot-v1")
    parser.add_argument("--steps", type=int, default=25_000, help="for each trial")
    parser.add_argument("--trials", type=int, default=30)
    parser.add_argument("--test_seeds", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default="runs/tune")
    options = parser.parse_args()

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.TPESampler(seed=options.seed),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=1),
    )
    study.optimize(partial(objective, options), options.trials, show_progress_bar=True)
    pruned = study.get_trials(states=[optuna.trial.TrialState.PRUNED])
    print(f"{len(pruned)} of {options.trials} trials pruned. The best: {study.best_params}")
    options.output.mkdir(parents=True, exist_ok=True)
    (options.output / "best.json").write_text(json.dumps(study.best_params), "utf-8")

    # The best trial was partly the luckiest, so only new seeds tell what was gained.
    agents = {"default": rlcore.DQN, "tuned": partial(rlcore.DQN, **suggest(study.best_trial))}
    results = rlcore.experiment(
        agents,
        options.env,
        seeds=options.test_seeds,
        steps=options.steps,
        test_episodes=20,
        folder=options.output,
    )
    print(results)
    print(
        "The chance that tuned beats default:",
        results.probability_of_improvement("tuned", "default"),
    )


if __name__ == "__main__":
    main()
