"""One table learns tic-tac-toe by playing itself, until it can't lose to a random player.

Each player is a stream of the same agent. A player's transition runs from its move to its next
turn, so the other player is part of its environment.
"""

import argparse
from pathlib import Path

import numpy as np
from gymnasium import spaces

import rlcore

# A board is seen from the player to move: 1 is its own mark, -1 the other's, and 0 is free.
BOARDS = spaces.MultiDiscrete([3] * 9, start=[-1] * 9)
SQUARES = spaces.Discrete(9)
EMPTY = np.zeros(9, np.int64)
LINES = np.array(
    [[0, 1, 2], [3, 4, 5], [6, 7, 8], [0, 3, 6], [1, 4, 7], [2, 5, 8], [0, 4, 8], [2, 4, 6]]
)


def move(board, square):
    """Return the board as the other player sees it, whether the move won, and whether it ended."""
    after = board.copy()
    after[square] = 1
    won = bool((after[LINES].sum(axis=1) == 3).any())
    return -after, won, won or bool(after.all())


def play_itself(players):
    board, waiting = EMPTY, [None, None]
    for turn in range(9):
        me, other = turn % 2, 1 - turn % 2
        if waiting[me]:
            players[me].observe(*waiting[me], 0, board, False, False, next_mask=board == 0)
        square = players[me].act(board, mask=board == 0)
        waiting[me] = board, square
        board, won, ended = move(board, square)
        if ended:
            players[me].observe(*waiting[me], int(won), -board, True, False)
            players[other].observe(*waiting[other], -int(won), board, True, False)
            return


def chance_to_lose(agent, board, its_turn):
    """Follow every reply of a random player, so that 0 means never."""
    free = np.flatnonzero(board == 0)
    squares = [agent.act(board, greedy=True, mask=board == 0)] if its_turn else free
    chances = []
    for square in squares:
        after, won, ended = move(board, square)
        chances.append(
            won and not its_turn if ended else chance_to_lose(agent, after, not its_turn)
        )
    return sum(chances) / len(chances)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default="runs/tic-tac-toe")
    options = parser.parse_args()

    # A lasting learning rate and some exploration, since the opponent keeps changing.
    agent = rlcore.QTable(BOARDS, SQUARES, learning_rate=0.5, epsilon=0.3, seed=options.seed)
    players = agent.stream(), agent.stream()
    for games in range(5000, 500_001, 5000):
        for _ in range(5000):
            play_itself(players)
        first, second = (chance_to_lose(agent, EMPTY, begins) for begins in (True, False))
        print(f"{games:,} games: loses {first:.2%} moving first, {second:.2%} moving second")
        if first == second == 0:
            break
    rlcore.save(agent, options.output / "agent.safetensors")


if __name__ == "__main__":
    main()
