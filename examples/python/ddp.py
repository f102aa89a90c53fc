"""An ordinary DistributedDataParallel script, which knows nothing of warpverbs.

    warpverbs run -- torchrun --nproc-per-node 2 ddp.py

NCCL then finds the RDMA device wv0, and uses it between hosts. Without a GPU the script takes Gloo.
It ends by comparing its weights with those of one process that trained on all the data.
"""

import copy
import os

import torch
from torch import distributed, nn

STEPS = 20
BATCH = 64
WIDTH = 512


def train(model: nn.Module, inputs: torch.Tensor, targets: torch.Tensor) -> float:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(inputs), targets)
        loss.backward()
        optimizer.step()
    return float(loss.detach())


def main() -> None:
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        torch.cuda.set_device(device)
    else:
        device = torch.device("cpu")
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    rank, size = distributed.get_rank(), distributed.get_world_size()

    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Linear(WIDTH, WIDTH)).to(device)
    alone = copy.deepcopy(model)
    inputs, targets = torch.randn(2, size, BATCH, WIDTH).to(device)
    loss = train(nn.parallel.DistributedDataParallel(model), inputs[rank], targets[rank])
    train(alone, inputs, targets)
    torch.testing.assert_close(model.state_dict(), alone.state_dict())
    backend = distributed.get_backend()
    print(f"rank {rank} of {size} on {backend}: loss {loss:.4f}, the weights are right", flush=True)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
