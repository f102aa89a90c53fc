"""A two-rank all-reduce with PyTorch's NCCL on one GPU, which must choose InfiniBand on wv0.

usage: nccl_all_reduce.py BIN_DIR LOG_DIR
"""

import importlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RANKS = 2
TIME_LIMIT = 110
COUNTS = (1, 1000, 1 << 16, 1 << 22)  # NCCL changes protocol with the size.
EXPECTED = (
    "NET/IB : Using [0]wv0:1/RoCE",
    "Using network IB",
    "via NET/IB/0",
    "all sums are right",
)


def run_rank(rank: int, store: str) -> None:
    torch = importlib.import_module("torch")
    torch.cuda.set_device(0)
    torch.distributed.init_process_group("nccl", f"file://{store}", rank=rank, world_size=RANKS)
    for count in COUNTS:
        pattern = torch.arange(count, dtype=torch.int32) % 9973 + 1
        values = (pattern * (rank + 1)).cuda()
        torch.distributed.all_reduce(values)
        if not torch.equal(values.cpu(), pattern * (RANKS * (RANKS + 1) // 2)):
            sys.exit(f"the sum of {count} numbers is wrong")
        print(f"the sum of {count} numbers is right", flush=True)
    print("all sums are right", flush=True)
    torch.distributed.destroy_process_group()


def start_rank(tool: Path, rank: int, store: Path, log: Path) -> subprocess.Popen[bytes]:
    settings = {k: v for k, v in os.environ.items() if not k.startswith(("NCCL_", "WARPVERBS_"))}
    settings |= {
        "NCCL_HOSTID": f"host{rank}",  # Otherwise NCCL refuses two ranks on one GPU.
        "NCCL_SOCKET_IFNAME": "lo",
        "NCCL_NET_PLUGIN": "none",
        "NCCL_DEBUG": "INFO",
        "NCCL_DEBUG_SUBSYS": "INIT,NET,ENV",
        "WARPVERBS_LOG": "info",
    }
    command = [str(tool), "run", "--", sys.executable, __file__, "--rank", str(rank), str(store)]
    with log.open("w") as output:
        return subprocess.Popen(command, env=settings, stdout=output, stderr=output)


def faults_of(process: subprocess.Popen[bytes], log: Path) -> list[str]:
    text = log.read_text(errors="replace")
    faults = [f"{log} lacks '{words}'" for words in EXPECTED if words not in text]
    if process.returncode != 0:
        faults.append(f"{log} ends with status {process.returncode}")
    lines = text.splitlines()
    shown = [line for line in lines if "WARN" in line or any(words in line for words in EXPECTED)]
    print(*shown[:8], *(lines[-8:] if faults else []), sep="\n")
    return faults


def main(bin_dir: Path, log_dir: Path) -> None:
    log_dir.mkdir(parents=True, exist_ok=True)
    logs = [log_dir / f"nccl-rank{rank}.log" for rank in range(RANKS)]
    deadline = time.monotonic() + TIME_LIMIT
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder) / "store"
        ranks = [start_rank(bin_dir / "warpverbs", n, store, log) for n, log in enumerate(logs)]
        while time.monotonic() < deadline:
            statuses = [rank.poll() for rank in ranks]
            if any(statuses) or None not in statuses:
                break
            time.sleep(0.1)
        for rank in ranks:
            rank.kill()
            rank.wait()
    if faults := [fault for each in zip(ranks, logs, strict=True) for fault in faults_of(*each)]:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--rank", number, path]:
            run_rank(int(number), path)
        case [programs, output]:
            main(Path(programs), Path(output))
        case _:
            sys.exit(__doc__)
