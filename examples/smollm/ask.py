"""Streams a file's prompts through the served router: `python ask.py BASE_URL FILE`."""

import csv
import sys
from collections import Counter

from openai import OpenAI


def main(base_url: str, path: str) -> None:
    chats = OpenAI(base_url=base_url, api_key="unused").chat.completions
    decisions = Counter[str]()
    with open(path, newline="") as file:
        for number, row in enumerate(csv.DictReader(file)):
            messages = [{"role": "user", "content": row["prompt"]}]
            stream = chats.create(model="router", messages=messages, temperature=0, max_tokens=24, stream=True)
            text = "".join(choice.delta.content or "" for chunk in stream for choice in chunk.choices)
            decision = "{x-router-model}, {x-router-decision}".format_map(stream.response.headers)
            decisions[decision] += 1
            if number < 5:
                print(f"{row['prompt']} {text!r} ({decision})")
    print(dict(decisions))


if __name__ == "__main__":
    main(*sys.argv[1:])
