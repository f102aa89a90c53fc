"""Stands in for each program that needs a GPU, under that program's name, with fixed figures.

FAULT in the environment names something to get wrong. Calls are noted in the file CALLS.
"""

import json
import os
import sys
import time

NAME, WORDS = os.path.basename(sys.argv[0]), sys.argv[1:]
FAULT = os.environ.get("FAULT", "")
SIZES = [64 << shift for shift in range(7)]
TIMES = {"seconds": 0.5, "cpu_seconds": 4.0}


def after(flag):
    return WORDS[WORDS.index(flag) + 1]


def numbers(flag):
    return [int(word) for word in after(flag).split(",")] if flag in WORDS else []


def rates(size, queues, gb_per_s):
    rate = {"gb_per_s": gb_per_s, "mops": gb_per_s * 1e3 / size}
    return {"test": "write-bw", "size": size, "queues": queues, **rate, **TIMES}


def warpverbs():
    if WORDS[0] == "run":
        os.execve(WORDS[2], WORDS[2:], {**os.environ, "ON_WV0": "1"})
    if WORDS[0] == "info":
        why = "there is no driver" if FAULT == "no-gpu" else None
        machine = {"cpu": "A|B <C>", "cores": 16, "system": "Linux", "why_no_gpu": why}
        return {"machine": machine | {"gpus": [] if why else [{"name": "GPU"}]}}
    if FAULT == "crash":
        sys.exit("a wrong byte at 17")
    if FAULT == "hang":
        time.sleep(100)
    if "--preset" in WORDS:
        rows = [
            rates(size, queues, queues * size / per) | {"from": poster}
            for size in SIZES
            for queues in (1, 4)
            for poster, per in (("kernel", 1024), ("cpu", 2048))
        ]
    elif "write-lat" in WORDS:
        figures = {"gb_per_s": None, "mean_us": 9.0, "p50_us": 8.0, "p99_us": 12.0, **TIMES}
        rows = [{"size": size, **figures} for size in numbers("--size")]
    else:
        rows = [rates(64, queues, 0.32 * queues) for queues in numbers("--queues")]
    common = {
        "path": "local" if FAULT == "local" else after("--path"),
        "verified": "--verify" in WORDS and FAULT != "unverified",
    }
    return {"results": [{} if FAULT == "fields" else row | common for row in rows]}


def path_floor():
    rows = [rates(size, queues, queues * size / 512) for size in SIZES for queues in (1, 4)]
    return {"results": [{"test": "write-lat", "size": 16, "queues": 1, "mean_us": 8.0}, *rows]}


def stream_step():
    steps = {"warpverbs 1 queue direct": 12, "warpverbs 1 queue graph": 10, "mpi staged": 26}
    steps = {} if "--only" in WORDS else steps
    steps |= {} if FAULT == "no-nccl" else {"nccl graph": 30}
    return {
        "setting": "GPU, NCCL skipped: no such file" if FAULT == "no-nccl" else "GPU, NCCL 2.28",
        "verified": True,
        "results": [{"name": n, "size": 64, "step_us": us, "cores": 4} for n, us in steps.items()],
    }


def bulk_transfer():
    size = int(after("--mib")) << 20

    def row(name, gb_per_s, **more):
        seconds = [size / gb_per_s / 1e9] * int(after("--rounds"))
        return dict(name=name, size=size, seconds=seconds, cpu_seconds=3 * sum(seconds), **more)

    rows = [row("warpverbs", 2 * n, queues=n, idle_cores=0.002) for n in numbers("--queues")]
    rows += [row("mpi", 3, chunk_mib=chunk) for chunk in numbers("--chunks")]
    if FAULT == "no-nccl":
        return {"nccl": "", "results": rows}
    speed = {"4": 4, "8": 5}.get(os.environ.get("NCCL_SOCKET_NTHREADS"), 2)
    if "--verbs" in WORDS:
        on_wv0 = "ON_WV0" in os.environ and FAULT != "sockets"
        speed = 8 if "NCCL_IB_QPS_PER_CONNECTION" in os.environ else 6
        for rank in ("1", "2"):
            with open(os.environ["NCCL_DEBUG_FILE"].replace("%p", rank), "w") as log:
                log.write("NET/IB : Using [0]wv0:1/RoCE\nvia NET/IB/0" * on_wv0 or "via NET/Socket")
    print("NCCL version 2.28.9 {not JSON}")
    return {"nccl": "2.28", "results": [*rows, row("nccl", speed)]}


def main():
    if NAME == "mpirun":
        assert os.path.isdir(os.environ["CUDA_MPS_PIPE_DIRECTORY"])
        command = WORDS[WORDS.index("^ucx") + 1 :]
        os.execv(command[0], command)
    with open(os.environ["CALLS"], "a") as calls:
        print(NAME, *WORDS, *sys.stdin.read().split(), file=calls)
    if NAME.endswith("floor") and NAME != "path_floor":
        print(json.dumps({"results": [{"mean_us": 3.0, **TIMES}]}))
    elif NAME != "nvidia-cuda-mps-control":
        print(json.dumps(globals()[NAME]()))


main()
