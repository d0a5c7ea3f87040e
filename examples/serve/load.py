"""Checks the server on a GPU, and times it beside the same batch in PyTorch under a CUDA graph.

Usage: load.py SERVE FOLDER

SERVE is the server's program. FOLDER holds a model with no stop token, or one that is never chosen.
"""

import asyncio
import json
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch.nn import functional

REQUESTS, PROMPT, TOKENS, HEAD, ROUNDS = 32, 32, 256, 64, 5
LEAST_SPEED_UP = 8
# A token that is this close to the best logit, in float32, ties with it.
TIE = 0.02


@dataclass
class Reply:
    body: bytes
    first_token_seconds: float
    seconds: float

    def tokens(self) -> list[int]:
        assert b"event: error" not in self.body, self.body[-300:]
        return [json.loads(line[6:])["token"] for line in self.body.splitlines() if line.startswith(b"data: ")]


@contextmanager
def server(*flags: str) -> Iterator[int]:
    with subprocess.Popen([*sys.argv[1:], "--address=127.0.0.1:0", *flags], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout
            yield int(process.stdout.readline().rpartition(b":")[2])
        finally:
            process.kill()


async def send(port: int, request: str, body: str = "") -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    head = f"{request} HTTP/1.0\r\ncontent-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n"
    writer.write((head + body).encode())
    assert b" 200 " in await reader.readuntil(b"\r\n\r\n")
    return reader, writer


async def stats(port: int) -> dict[str, int]:
    reader, _writer = await send(port, "GET /stats")
    return dict(json.loads(await reader.read()))


async def generate(port: int, prompt: list[int], count: int = TOKENS, leaves: bool = False) -> Reply:
    start = time.perf_counter()
    reader, writer = await send(port, "POST /generate", json.dumps({"prompt": prompt, "max_tokens": count}))
    body, first = await reader.readline(), time.perf_counter()
    body += b"" if leaves else await reader.read()
    writer.close()
    return Reply(body, first - start, time.perf_counter() - start)


async def at_once(port: int, prompts: list[list[int]]) -> tuple[float, list[Reply]]:
    start = time.perf_counter()
    replies = await asyncio.gather(*(generate(port, prompt) for prompt in prompts))
    return time.perf_counter() - start, replies


class Peer:
    """GPT-2 in PyTorch, for a batch whose texts are all at one position."""

    def __init__(self, folder: Path, dtype: torch.dtype, batch: int) -> None:
        loaded = load_file(folder / "model.safetensors", device="cuda")
        # The checkpoint's matrices are [inputs, outputs], and `linear` wants them the other way.
        self.w = {name: (w.t().contiguous() if ".c_" in name else w).to(dtype) for name, w in loaded.items()}
        layers, end = sum(name.endswith("ln_1.weight") for name in loaded), PROMPT + TOKENS
        self.vocabulary, width = self.w["wte.weight"].shape
        # As the server's, for the tensor cores.
        self.w["wte.weight"] = functional.pad(self.w["wte.weight"], (0, 0, 0, -self.vocabulary % 8))
        self.cache = torch.zeros(layers, 2, batch, width // HEAD, end, HEAD, dtype=dtype)
        self.masks = torch.full((end, end), -torch.inf, dtype=dtype).triu(1)
        self.tokens = torch.zeros(batch, end, dtype=torch.long)

    def norm(self, name: str, x: torch.Tensor) -> torch.Tensor:
        return functional.layer_norm(x, x.shape[-1:], self.w[f"{name}.weight"], self.w[f"{name}.bias"])

    def linear(self, name: str, x: torch.Tensor) -> torch.Tensor:
        return functional.linear(x, self.w[f"{name}.weight"], self.w[f"{name}.bias"])

    def logits(self, at: torch.Tensor, first_wanted: int = -1) -> torch.Tensor:
        x, mask = self.w["wte.weight"][self.tokens[:, at]] + self.w["wpe.weight"][at], self.masks[at]
        for n, cache in enumerate(self.cache):
            qkv = self.linear(f"h.{n}.attn.c_attn", self.norm(f"h.{n}.ln_1", x))
            qkv = qkv.unflatten(2, (3, -1, HEAD)).permute(2, 0, 3, 1, 4)
            cache.index_copy_(3, at, qkv[1:])
            mixed = functional.scaled_dot_product_attention(qkv[0], cache[0], cache[1], mask)
            x = x + self.linear(f"h.{n}.attn.c_proj", mixed.transpose(1, 2).flatten(2))
            hidden = self.linear(f"h.{n}.mlp.c_fc", self.norm(f"h.{n}.ln_2", x))
            x = x + self.linear(f"h.{n}.mlp.c_proj", functional.gelu(hidden, approximate="tanh"))
        logits = functional.linear(self.norm("ln_f", x[:, first_wanted:]), self.w["wte.weight"])
        return logits[..., : self.vocabulary]

    def worst_gap(self, prompts: list[list[int]], replies: list[Reply]) -> float:
        """How far below the best logit any token of the replies is."""
        self.tokens[:] = torch.tensor([prompt + reply.tokens() for prompt, reply in zip(prompts, replies)])
        logits = self.logits(torch.arange(PROMPT + TOKENS - 1), PROMPT - 1)
        return float((logits.amax(2) - logits.gather(2, self.tokens[:, PROMPT:, None])[..., 0]).max())

    def time(self, prompts: list[list[int]]) -> tuple[float, float]:
        """The seconds to the first token and to the last, each the median of some rounds."""
        self.tokens[:, :PROMPT] = torch.tensor(prompts)
        whole_prompt, at = torch.arange(PROMPT), torch.tensor([PROMPT - 1])
        graphs = []
        for read in whole_prompt, at:
            self.logits(read)
            graphs.append(torch.cuda.CUDAGraph())
            with torch.cuda.graph(graphs[-1]):
                chosen = self.logits(read).argmax(2)
                at.copy_(read[-1:] + 1)
                self.tokens.index_copy_(1, at, chosen)
        rounds = []
        for _ in range(ROUNDS):
            start = time.perf_counter()
            graphs[0].replay()
            self.tokens.cpu()
            first = time.perf_counter()
            for _ in range(TOKENS - 1):
                graphs[1].replay()
            self.tokens.cpu()
            rounds.append((first - start, time.perf_counter() - start))
        return statistics.median(it[0] for it in rounds), statistics.median(it[1] for it in rounds)


def report(name: str, requests: int, first_token_seconds: float, seconds: float) -> float:
    rate, between = requests * TOKENS / seconds, (seconds - first_token_seconds) / (TOKENS - 1)
    print(f"{name:9} {requests:2} at once: {rate:6.0f} tokens/s, the first in {first_token_seconds * 1e3:.1f} ms,", end=" ")
    print(f"then one each {between * 1e3:.2f} ms")
    return rate


async def time_server(port: int, prompts: list[list[int]]) -> tuple[float, list[Reply]]:
    rounds = [await at_once(port, prompts) for _ in range(ROUNDS)]
    seconds, replies = sorted(rounds, key=lambda it: it[0])[ROUNDS // 2]
    first = statistics.median(reply.first_token_seconds for reply in replies)
    return report("greenroom", len(prompts), first, seconds), replies


async def main() -> None:
    folder, draw = Path(sys.argv[2]), random.Random(0)
    prompts = [[draw.randrange(50_000) for _ in range(PROMPT)] for _ in range(REQUESTS)]
    with server() as port:
        alone = [await generate(port, prompt) for prompt in prompts]
        one_rate, _ = await time_server(port, prompts[:1])
        all_rate, together = await time_server(port, prompts)

        await asyncio.gather(*(generate(port, prompt, 900, leaves=True) for prompt in prompts))
        # Were they to run to their ends, that would take four times as long.
        await asyncio.sleep(0.1)
        after = await stats(port)
        assert after["free_pages"] == after["pages"], after
    with server("--memory=340MiB") as port:
        seconds, crowded = await at_once(port, prompts)
        after = await stats(port)
        print(f"in 340 MiB: {REQUESTS * TOKENS / seconds:.0f} tokens/s, {after}")
        assert after["preemptions"] > 0 and after["free_pages"] == after["pages"]

    torch.set_default_device("cuda")
    for batch in 1, REQUESTS:
        report("PyTorch", batch, *Peer(folder, torch.float16, batch).time(prompts[:batch]))
    judge = Peer(folder, torch.float32, REQUESTS)
    for name, replies in [("alone", alone), ("together", together), ("in 340 MiB", crowded)]:
        same, gap = sum(a.tokens() == b.tokens() for a, b in zip(alone, replies)), judge.worst_gap(prompts, replies)
        print(f"{name}: {same} of {REQUESTS} texts are as alone, and no token is over {gap:.4f} below the best")
        assert gap <= TIE
    print(f"a text has {statistics.median(len(set(reply.tokens())) for reply in alone)} different tokens, at the median")
    print(f"{all_rate / one_rate:.1f} times one request's throughput, on {torch.cuda.get_device_name()}")
    assert all_rate >= LEAST_SPEED_UP * one_rate


if __name__ == "__main__":
    with torch.inference_mode():
        asyncio.run(main())
