"""Randomly initialised Hugging Face models, saved to folders, so that no test downloads one."""

import numpy as np
import torch
import transformers
from PIL import Image

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "add", "and", "riddle", "fact", "same", *map(str, range(200))]
SIZE = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
TEXT = {"vocab_size": len(WORDS), "max_position_embeddings": 32, **SIZE}
IMAGE = {"image_size": 16, "patch_size": 8, **SIZE}
T5 = {"vocab_size": len(WORDS), "d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}


def save_model(kind, folder, seed=0):
    torch.manual_seed(seed)
    model = {
        "text": lambda: transformers.BertModel(transformers.BertConfig(**TEXT)),
        "image": lambda: transformers.ViTForImageClassification(transformers.ViTConfig(**IMAGE)),
        "causal": lambda: transformers.Qwen3Model(transformers.Qwen3Config(**TEXT, num_key_value_heads=2, head_dim=8)),
        "t5 encoder": lambda: transformers.T5EncoderModel(transformers.T5Config(**T5)),
        "masked": lambda: transformers.ViTMAEModel(transformers.ViTMAEConfig(**IMAGE)),
        "clip": lambda: transformers.CLIPModel(
            transformers.CLIPConfig(text_config=TEXT | {"eos_token_id": 3}, vision_config=IMAGE, projection_dim=16)
        ),
        "both": lambda: transformers.SiglipModel(transformers.SiglipConfig(text_config=TEXT, vision_config=IMAGE)),
    }[kind]()
    model.save_pretrained(folder)
    if kind not in ("image", "masked"):
        transformers.BertTokenizer(vocab={word: index for index, word in enumerate(WORDS)}).save_pretrained(folder)
    if kind == "clip":
        size = {"size": {"shortest_edge": 18}, "crop_size": {"height": 16, "width": 16}}
        transformers.CLIPImageProcessorPil(**size).save_pretrained(folder)
    if kind in ("image", "masked", "both"):
        transformers.ViTImageProcessorPil(size={"height": 16, "width": 16}).save_pretrained(folder)
    return str(folder)


def save_images(count):
    names = [f"image {index}.png" for index in range(count)]
    for index, name in enumerate(names):
        Image.fromarray(np.random.default_rng(index).integers(0, 255, (20, 20, 3), dtype=np.uint8)).save(name)
    return names
