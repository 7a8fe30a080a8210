"""From a CSV file of past orders to a fitted, estimated and exported ordering policy."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import rlcore


def read_log(path: str | Path) -> rlcore.Dataset:
    frame = pd.read_csv(path, sep=None, engine="python", encoding="utf-8-sig")
    return rlcore.Dataset.from_frame(
        frame, obs="stock", action="order", reward="profit", episode="shop", order="date"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", nargs="?", default=Path(__file__).with_name("orders.csv"))
    parser.add_argument("--out", default="orders.onnx", help="where the policy goes")
    parser.add_argument("--updates", type=int, help="default: until the values settle")
    options = parser.parse_args()

    log = read_log(options.csv)
    print(log, log.observation_space, log.action_space)
    learn, held_out = log.split(0.6, seed=0)

    agent = rlcore.DQN(log.observation_space, log.action_space, gamma=0.95, seed=0)
    rlcore.fit(agent, learn, updates=options.updates)
    print("orders for a stock of 0 to 15:", agent.predict(np.arange(16)))

    estimate = rlcore.evaluate_offline(agent, held_out, seed=0)
    print(estimate)
    if estimate.reliable and estimate.interval[0] > estimate.logged:
        rlcore.export_onnx(agent, options.out)
        print("The policy is better than the log's, and is in", options.out)
    else:
        print("The log does not show that the policy is better, so it was not exported")


if __name__ == "__main__":
    main()
