"""The PyTorch side of the rows that end in `_torch`, but for GPT-2.

Prints PyTorch's version once it is ready. Each line of input names a function here and a count; it
is run, its result is checked, and the seconds that it took are printed.
"""

import sys
import time

import torch


def chained(name: str, calls: int) -> float:
    x = torch.zeros(32, dtype=torch.int32, device="cuda")
    graph, each = torch.cuda.CUDAGraph(), 1
    if name == "graph_100":
        each = 100
        with torch.cuda.graph(graph):
            for _ in range(each):
                x.add_(1)
        # The first replay uploads the graph.
        graph.replay()
        x.zero_()
    stream = torch.cuda.current_stream()
    stream.synchronize()

    start = time.perf_counter()
    if name == "graph_100":
        for _ in range(calls):
            graph.replay()
    elif name == "execute_wait":
        for _ in range(calls):
            x.add_(1)
            stream.synchronize()
    else:
        for _ in range(calls):
            x.add_(1)
    stream.synchronize()
    seconds = time.perf_counter() - start
    assert bool((x == calls * each).all())
    return seconds


def upload(count: int) -> float:
    values = torch.arange(count, dtype=torch.int32)
    start = time.perf_counter()
    x = values.cuda()
    torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    assert torch.equal(x, torch.arange(count, dtype=torch.int32, device="cuda"))
    return seconds


def main() -> None:
    torch.cuda.init()
    print(f"PyTorch {torch.__version__}", flush=True)
    with torch.inference_mode():
        for line in sys.stdin:
            name, count = line.split()
            print(upload(int(count)) if name == "upload" else chained(name, int(count)), flush=True)


if __name__ == "__main__":
    main()
