import numpy as np


def encode(texts):
    return np.array([[len(text), sum(map(ord, text)) % 97] for text in texts])
