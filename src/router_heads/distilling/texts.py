"""A static table with a vector for each token. A text's vector is their sum, scaled to unit length, plus a constant.

The table starts as model2vec's does: each token goes through the teacher alone, and common tokens weigh less. It is
then fitted to the teacher's vectors of whole inputs, so it learns the user's own language.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
from torch import Tensor, nn

from router_heads.distilling.fitting import Lesson, fit
from router_heads.features.encoders import tracing
from router_heads.features.encoders.portable import INPUT, PortableEncoder
from router_heads.features.encoders.tokens import TextSteps

MOST_UNSEEN_TOKENS = 32_000  # vocabularies list their commonest tokens first
OWN_VOCABULARY = 8000
RARITY = 0.02  # a token with this share of all tokens has half the weight of a rare one
RIDGE = 1.0
EPOCHS = 10
BATCH_SIZE = 64
LEARNING_RATE = 3e-3


def own_tokenizer(texts: Sequence[str]) -> str:
    """For a teacher that has none to lend. It works on bytes, so no text is unknown to it."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFKC(), normalizers.Lowercase()])
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=OWN_VOCABULARY, min_frequency=2, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(texts, trainer)
    return str(tokenizer.to_str())


class _TokenTable(nn.Module):
    def __init__(self, table: np.ndarray, weights: np.ndarray) -> None:
        super().__init__()
        self.table = nn.EmbeddingBag.from_pretrained(torch.from_numpy(table), freeze=False, mode="sum", sparse=True)
        self.constant = nn.Parameter(torch.zeros(table.shape[1]))
        self.weights = torch.from_numpy(weights)

    def forward(self, texts: Sequence[np.ndarray]) -> Tensor:
        """Each text is its tokens' rows of the table."""
        rows = torch.from_numpy(np.concatenate(texts))
        starts = torch.from_numpy(np.cumsum([0, *map(len, texts[:-1])]))
        return nn.functional.normalize(self.table(rows, starts, self.weights[rows])) + self.constant

    @torch.no_grad()
    def align(self, texts: Sequence[np.ndarray], targets: np.ndarray) -> None:
        """Turn the table by the linear map that best takes the texts' vectors to the teacher's."""
        ours = self(texts)
        theirs = torch.from_numpy(targets)
        centred = ours - ours.mean(0)
        identity = torch.eye(ours.shape[1])
        gram = centred.T @ centred + RIDGE * identity
        turn = torch.linalg.solve(gram, centred.T @ (theirs - theirs.mean(0)) + RIDGE * identity)
        size = (ours @ turn).norm(dim=1).mean().clamp(min=1e-6)
        self.table.weight.copy_(self.table.weight @ turn / size)
        self.constant.copy_((theirs.mean(0) - ours.mean(0) @ turn) / size)


class _ExportedTable(nn.Module):
    def __init__(self, student: _TokenTable, row_of: np.ndarray) -> None:
        super().__init__()
        self.row_of = torch.from_numpy(row_of.astype(np.int32))
        self.table = (student.table.weight * student.weights[:, None]).detach().half()
        self.constant = student.constant.detach()

    def forward(self, *arrays: Tensor) -> Tensor:
        (ids,) = arrays
        vectors = nn.functional.embedding(self.row_of[ids], self.table).float()
        return nn.functional.normalize(vectors.sum(1)) + self.constant


def distil_texts(
    texts: Sequence[str], lesson: Lesson, teach: Callable[[list[str]], np.ndarray], tokenizer_json: str, max_tokens: int
) -> PortableEncoder:
    """`teach` gives the teacher's vectors of other texts."""
    tokenizer = Tokenizer.from_str(tokenizer_json)
    steps = TextSteps(max_tokens)
    ids = [np.array(steps.cut(encoding.ids)) for encoding in tokenizer.encode_batch(list(texts))]
    size = max(tokenizer.get_vocab().values()) + 1
    counts = np.bincount(np.concatenate([ids[row] for row in lesson.fitted]), minlength=size)
    tokens = np.flatnonzero((counts > 0) | (np.arange(size) < MOST_UNSEEN_TOKENS))
    row_of = np.full(size, len(tokens))  # the last row is for all others, and has no weight
    row_of[tokens] = np.arange(len(tokens))

    pieces = [tokenizer.decode([token]).removeprefix("##").strip() for token in tokens.tolist()]
    alone = teach([piece or "." for piece in pieces])
    table = np.vstack([alone - alone.mean(axis=0), np.zeros_like(alone[:1])])
    weights = np.append(RARITY / (RARITY + counts[tokens] / counts.sum()), 0).astype(np.float32)
    student = _TokenTable(table, weights)
    rows = [row_of[own] for own in ids]
    student.align([rows[at] for at in lesson.fitted], lesson.targets[lesson.fitted])

    optimizers = [
        torch.optim.SparseAdam(student.table.parameters(), LEARNING_RATE),
        torch.optim.Adam([student.constant], LEARNING_RATE / 10),
    ]
    fit(
        student,
        lambda some: student([rows[at] for at in some]),
        lesson,
        optimizers,
        epochs=EPOCHS,
        batch_size=BATCH_SIZE,
    )
    example = torch.zeros((1, 3), dtype=torch.int64)
    graph = tracing.traced(_ExportedTable(student, row_of), (example,), [INPUT], "vector", {1: "tokens"})
    return PortableEncoder.of(graph, steps, "float16", tokenizer_json)
