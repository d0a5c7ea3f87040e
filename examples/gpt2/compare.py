"""Compares the example's logits with those of `transformers`, and fails past the tolerance.

    compare.py GPT2-LOGITS              generated weights of full size, and prompts up to full length
    compare.py GPT2-LOGITS FOLDER TEXT  a real model, after TEXT
    compare.py --record FOLDER TEXT     prints what cli/tests/real.rs expects

GPT2-LOGITS is the program of that name. The reference computes in float32 on the CPU, with the
matrices rounded to bf16 as the example stores them.
"""

import json
import random
import subprocess
import sys
import tempfile
from typing import Any

import torch
import transformers

STEPS = 4
TOLERANCE = 0.15
RECORDED_BEST = 5
RECORDED_STRIDE = 5000


def load(folder: str, rounded: bool = True) -> Any:
    model = transformers.GPT2LMHeadModel.from_pretrained(folder, dtype=torch.float32).eval()
    for weights in model.parameters():
        if rounded and weights.dim() == 2:
            weights.copy_(weights.bfloat16())
    return model


def logits_of(model: Any, tokens: list[int], count: int) -> torch.Tensor:
    return model(torch.tensor([tokens]), logits_to_keep=count).logits[0]


def encode(folder: str, text: str) -> list[int]:
    return list(transformers.AutoTokenizer.from_pretrained(folder).encode(text))


def compare(program: str, folder: str, prompts: list[list[int]], real: bool) -> bool:
    lines = "".join(f"{prompt}\n" for prompt in prompts)
    output = subprocess.check_output([program, folder, str(STEPS)], input=lines, text=True)
    model, passed = load(folder), True
    for prompt, line in zip(prompts, output.splitlines(), strict=True):
        result = json.loads(line)
        text, ours = prompt + result["tokens"][:-1], torch.tensor(result["logits"])
        theirs = logits_of(model, text, STEPS)
        error = float((ours - theirs).abs().max())
        same = int((theirs.argmax(dim=1) == torch.tensor(result["tokens"])).sum())
        print(
            f"{len(prompt)} tokens: largest error {error:.4f}, in logits from {theirs.min():.1f} to "
            f"{theirs.max():.1f}; {same} of {STEPS} choices agree"
        )
        if real:
            unrounded = (ours - logits_of(load(folder, rounded=False), text, STEPS)).abs().max()
            print(f"against the unrounded weights, the largest error is {unrounded:.4f}")
        passed &= error <= TOLERANCE
    return passed


def record(folder: str, text: str) -> None:
    model, tokens, steps = load(folder), encode(folder, text), []
    for _ in range(STEPS):
        logits = logits_of(model, tokens, 1)[0]
        kept = logits.topk(RECORDED_BEST).indices.tolist() + list(range(0, len(logits), RECORDED_STRIDE))
        steps.append(json.dumps([[token, round(float(logits[token]), 3)] for token in kept]))
        tokens.append(kept[0])
    header = {
        "method": f"compare.py --record, with transformers {transformers.__version__}",
        "prompt": text,
        "text": transformers.AutoTokenizer.from_pretrained(folder).decode(tokens),
        "tolerance": TOLERANCE,
    }
    print(json.dumps(header)[:-1] + ', "steps": [\n' + ",\n".join(steps) + "\n]}")


def main() -> bool:
    torch.set_grad_enabled(False)
    transformers.logging.disable_progress_bar()
    match sys.argv[1:]:
        case ["--record", folder, text]:
            record(folder, text)
            return True
        case [program, folder, text]:
            return compare(program, folder, [encode(folder, text)], real=True)
        case [program] if not program.startswith("-"):
            draw = random.Random(0)
            prompts = [draw.choices(range(50_257), k=length) for length in (1, 30, 254, 1021)]
            with tempfile.TemporaryDirectory() as folder:
                subprocess.check_call([program, "--create", folder])
                return compare(program, folder, prompts, real=False)
    sys.exit(__doc__)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
