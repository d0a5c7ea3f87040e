"""Prints a digest of the answers to each instruction form that needs a tensor map, a texture, a warpgroup or a cluster.

    main.py [FILTER [FILE.npz]]

`gpu.txt` is its output on an H200. The file gets the answers themselves, to study a difference by.
"""

import hashlib
import multiprocessing
import sys

import copies
import driver
import numpy as np
import products
import textures

FILTER, SAVED = [*sys.argv[1:], "", ""][:2]
CASES = [case for group in [products, copies, textures] for case in group.cases() if FILTER in case[0]]


def answers_from(first):
    """Stops after an error, which may have ended the process's context."""
    driver.start()
    answers = []
    for _, run in CASES[first:]:
        try:
            answers.append(run())
        except driver.DriverError as error:
            return [*answers, str(error)]
    return answers


def main():
    answers = []
    while len(answers) < len(CASES):
        with multiprocessing.get_context("fork").Pool(1) as pool:
            answers += pool.apply(answers_from, [len(answers)])
    named = {name: answer for (name, _), answer in zip(CASES, answers, strict=True)}
    for name, answer in named.items():
        print(f"{name}: {answer if isinstance(answer, str) else hashlib.sha256(answer).hexdigest()[:10]}")
    if SAVED:
        np.savez_compressed(SAVED, **named)


if __name__ == "__main__":
    main()
