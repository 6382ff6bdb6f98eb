"""Writes invented sums, from easy to hard, with their answers: `python prompts.py FILE COUNT SEED`."""

import csv
import random
import sys


def main(path: str, count: str, seed: str) -> None:
    chance = random.Random(int(seed))
    with open(path, "w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["prompt", "answer"])
        for _ in range(int(count)):
            most = chance.choice([20, 100, 1000])
            larger, smaller = sorted((chance.randint(2, most), chance.randint(2, most)), reverse=True)
            sign, answer = chance.choice([("+", larger + smaller), ("-", larger - smaller)])
            rows.writerow([f"What is {larger} {sign} {smaller}? Answer with the number only.", answer])


if __name__ == "__main__":
    main(*sys.argv[1:])
