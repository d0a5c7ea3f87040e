"""The PyTorch side of the `gpt2_token` row: greedy decoding in bf16, replaying one CUDA graph.

Usage: gpt2_torch.py FOLDER

FOLDER holds a model, and `text.json`: a first token and those that greenroom generated from it.
Prints PyTorch's version once it agrees with them. Then, for each line of input, generates as many
and prints the seconds that this took.
"""

import json
import sys
import time
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch.nn import functional

HEAD = 64
# How far below our best logit greenroom's choice may be, given that we round to bf16 throughout.
TOLERANCE = 0.25


class Decoder:
    """Keeps its cache, tokens and position on the device, so that a step needs no host."""

    def __init__(self, folder: Path, count: int) -> None:
        loaded = load_file(folder / "model.safetensors", device="cuda")
        # The checkpoint's matrices are [inputs, outputs], and `linear` wants them the other way.
        self.w = {name: w.t().contiguous() if ".c_" in name else w for name, w in loaded.items()}
        layers = sum(name.endswith("ln_1.weight") for name in loaded)
        heads = loaded["wte.weight"].shape[1] // HEAD
        self.cache = torch.zeros(layers, 2, 1, heads, count, HEAD, dtype=torch.bfloat16)
        self.masks = torch.full((count, count), -torch.inf, dtype=torch.bfloat16).triu(1)
        self.tokens = torch.zeros(count + 1, dtype=torch.long)
        self.at = torch.zeros(1, dtype=torch.long)

    def norm(self, name: str, x: torch.Tensor) -> torch.Tensor:
        gain, shift = self.w[f"{name}.weight"], self.w[f"{name}.bias"]
        return functional.layer_norm(x, gain.shape, gain, shift)

    def linear(self, name: str, x: torch.Tensor) -> torch.Tensor:
        return functional.linear(x, self.w[f"{name}.weight"], self.w[f"{name}.bias"])

    def step(self) -> torch.Tensor:
        x = self.w["wte.weight"][self.tokens[self.at]] + self.w["wpe.weight"][self.at]
        mask = self.masks[self.at]
        for n, cache in enumerate(self.cache):
            qkv = self.linear(f"h.{n}.attn.c_attn", self.norm(f"h.{n}.ln_1", x))
            qkv = qkv.view(3, 1, -1, 1, HEAD)
            cache.index_copy_(3, self.at, qkv[1:])
            mixed = functional.scaled_dot_product_attention(qkv[0], cache[0], cache[1], mask)
            x = x + self.linear(f"h.{n}.attn.c_proj", mixed.reshape(1, -1))
            hidden = self.linear(f"h.{n}.mlp.c_fc", self.norm(f"h.{n}.ln_2", x))
            x = x + self.linear(f"h.{n}.mlp.c_proj", functional.gelu(hidden, approximate="tanh"))
        logits = functional.linear(self.norm("ln_f", x), self.w["wte.weight"])
        self.at += 1
        self.tokens.index_copy_(0, self.at, logits.argmax(dim=1))
        return logits[0]


@torch.inference_mode()
def main() -> None:
    folder = Path(sys.argv[1])
    text = json.loads((folder / "text.json").read_text())
    torch.set_default_device("cuda")
    decoder = Decoder(folder, len(text) - 1)
    decoder.step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        logits = decoder.step()

    decoder.at.zero_()
    for at, token in enumerate(text[:-1]):
        decoder.tokens[at] = token
        graph.replay()
        gap = float(logits.max() - logits[text[at + 1]])
        assert gap <= TOLERANCE, f"one of greenroom's tokens is {gap} below the best"

    def generate() -> list[int]:
        decoder.at.zero_()
        for _ in text[1:]:
            graph.replay()
        return list(decoder.tokens.tolist())

    expected = generate()
    print(f"PyTorch {torch.__version__}", flush=True)

    for _ in sys.stdin:
        start = time.perf_counter()
        tokens = generate()
        seconds = time.perf_counter() - start
        assert tokens == expected, "the tokens changed between rounds"
        print(seconds, flush=True)


if __name__ == "__main__":
    main()
