"""Loads a safetensors checkpoint straight into GPU tensors, or without a GPU into host ones.

    torchrun --nproc-per-node 2 checkpoint.py [FILE]

Each rank loads every so-many-th tensor, and compares it with what the safetensors library reads.
Without a file, it makes one.
"""

import argparse
import json
import math
import os
import tempfile
import time
from pathlib import Path

import safetensors.torch
import torch

import warpverbs as wv

LONGEST_HEADER = 100 << 20
TYPES = {
    "BOOL": torch.bool,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E5M2": torch.float8_e5m2,
    "BF16": torch.bfloat16,
    **{f"F{bits}": getattr(torch, f"float{bits}") for bits in (16, 32, 64)},
    **{f"I{bits}": getattr(torch, f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"U{bits}": getattr(torch, f"uint{bits}") for bits in (8, 16, 32, 64)},
}


def load(storage: wv.Storage, path: Path, device: str, share: slice) -> dict[str, torch.Tensor]:
    """The file is the header's length in 8 bytes, the header in JSON, and the tensors' bytes."""
    with storage.open(path) as file:
        file.read(prefix := bytearray(8))
        length = int.from_bytes(prefix, "little")
        if length > min(LONGEST_HEADER, file.nbytes):
            raise ValueError("it is no safetensors file")
        file.read(text := bytearray(length), 8)
        header = json.loads(text)
        header.pop("__metadata__", None)

        tensors, reads = {}, []
        for name in sorted(header)[share]:
            entry = header[name]
            dtype, (begin, end) = TYPES.get(entry["dtype"]), entry["data_offsets"]
            if dtype is None or end - begin != math.prod(entry["shape"]) * dtype.itemsize:
                raise ValueError(f"{name} has an unknown type, or a size that is not its shape's")
            if 8 + length + end > file.nbytes:
                raise ValueError(f"it is cut short before the end of {name}")
            tensors[name] = torch.empty(entry["shape"], dtype=dtype, device=device)
            reads.append((file, tensors[name], 8 + length + begin))
        storage.submit(reads).wait()
    return tensors


def make_sample(path: Path) -> None:
    tensors = {f"layer{n}.weight": torch.randn(2048, 2048).bfloat16() for n in range(16)}
    tensors |= {"step": torch.tensor(7), "mask": torch.rand(1001) < 0.5, "none": torch.zeros(0)}
    safetensors.torch.save_file(tensors, path, {"made by": "checkpoint.py"})


def bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.cpu().flatten().view(torch.uint8) if tensor.numel() else torch.empty(0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path)
    path = parser.parse_args().file
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cuda":
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", "0")) % torch.cuda.device_count())
    rank, size = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))

    with wv.Storage() as storage, tempfile.TemporaryDirectory() as folder:
        if path is None:
            make_sample(path := Path(folder, "sample.safetensors"))
        start = time.perf_counter()
        try:
            tensors = load(storage, path, device, slice(rank, None, size))
        except (ValueError, wv.Error) as error:
            raise SystemExit(f"cannot load {path}: {error}") from None
        seconds = time.perf_counter() - start
        with safetensors.safe_open(path, "pt") as reference:
            for name, tensor in tensors.items():
                wanted = reference.get_tensor(name)
                alike = (tensor.dtype, tensor.shape) == (wanted.dtype, wanted.shape)
                if not alike or not torch.equal(bytes_of(tensor), bytes_of(wanted)):
                    raise SystemExit(f"{name} is wrong")
    mib = sum(tensor.nbytes for tensor in tensors.values()) / 2**20
    print(f"{len(tensors)} tensors on {device}, {mib:.0f} MiB in {seconds:.2f} s, are right")


if __name__ == "__main__":
    main()
