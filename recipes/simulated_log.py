"""Writes examples/simulated_log.csv: made-up questions and outcomes, for the examples in the docs."""

from pathlib import Path

import numpy as np
import pandas as pd

ROWS = 2000
# For each topic: a question, and the small and the large model's chance of answering it correctly.
TOPICS = {
    "arithmetic": ("What is {} times {}?", 0.45, 0.92),
    "conversion": ("Convert {} feet and {} inches to metres.", 0.7, 0.85),
    "catalogue": ("Which shelf holds part {}-{}?", 0.92, 0.6),
    "greeting": ("Greet customer {} at desk {}.", 0.96, 0.96),
}


def main() -> None:
    generator = np.random.default_rng(0)
    rows = []
    for number in range(ROWS):
        topic = str(generator.choice(list(TOPICS)))
        question, small_chance, large_chance = TOPICS[topic]
        prompt = question.format(*generator.integers(2, 1000, 2))
        rows.append(
            (number, prompt, topic, int(generator.random() < small_chance), int(generator.random() < large_chance))
        )
    frame = pd.DataFrame(rows, columns=["id", "prompt", "category", "small", "large"])
    frame.to_csv(Path(__file__).parents[1] / "examples" / "simulated_log.csv", index=False)


if __name__ == "__main__":
    main()
