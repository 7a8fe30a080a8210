"""A training process for the tests to stop: ENV_ID STEPS CHECKPOINT [COPIES]."""

import sys

import gymnasium as gym

import rlcore
from rlcore.running import checkpoints


def run(env_id, steps, checkpoint=None, copies=None, callbacks=()):
    env = gym.make(env_id)
    spaces = env.observation_space, env.action_space
    if env_id == "FrozenLake-v1":
        agent = rlcore.QTable(*spaces, seed=0)
    else:
        agent = rlcore.DQN(*spaces, hidden=(32,), batch_size=32, learning_starts=50, seed=0)
    if copies:
        env = gym.make_vec(env_id, int(copies), vectorization_mode="async")
    keywords = {"checkpoint": checkpoint, "callbacks": callbacks, "progress": False}
    return agent, rlcore.train(agent, env, steps=int(steps), seed=0, **keywords)


if __name__ == "__main__":
    checkpoints.PERIOD_SECONDS = checkpoints._WAIT_PER_WRITE = 0  # write at every pause
    run(*sys.argv[1:], callbacks=[lambda agent, history: print(history.steps, flush=True)])
