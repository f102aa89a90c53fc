"""The machine as trials see it: programs, their environment, cores, the GPU and MPS."""

import contextlib
import functools
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from model import FailedError, SkippedError
from options import Options
from parsers import document_of
from processes import Process

MPS = "nvidia-cuda-mps-control"
MPIRUN = (
    "--allow-run-as-root --oversubscribe --bind-to none --host localhost -n 2 "
    "--mca oob_tcp_if_include lo --mca pml ob1 --mca btl tcp,self --mca btl_tcp_if_include lo "
    # Open MPI wants a remote shell even for local ranks.
    "--mca plm_rsh_agent false --mca osc ^ucx"
)


def environment() -> dict[str, str]:
    """The caller's, less what would change a peer's defaults or take traffic off loopback."""
    dropped = ("NCCL_", "UCX_", "OMPI_MCA_", "WARPVERBS_ADDRESS")
    kept = {name: text for name, text in os.environ.items() if not name.startswith(dropped)}
    path = f"{kept.get('PATH', os.defpath)}:/usr/local/cuda/bin:/usr/sbin:/sbin"
    return kept | {"PATH": path, "WARPVERBS_PATH": "roce"}


class Lab:
    def __init__(self, options: Options, log: IO[str]) -> None:
        self.options = options
        self.variables = environment()
        self.cores = sorted(os.sched_getaffinity(0))[: options.cores]
        self._log = log
        self._mps: Path | None = None

    def program(self, name: str) -> str:
        path = self.options.bin_dir / name
        if not path.is_file():
            raise SkippedError(f"{name} is not in {path.parent}; see docs/building.md")
        return str(path)

    def tool(self, name: str, package: str) -> str:
        if path := shutil.which(name, path=self.variables["PATH"]):
            return os.path.abspath(path)
        raise SkippedError(f"{name} is missing; install {package}")

    def pinned(self) -> list[str]:
        """What to put before a command of the host groups."""
        return [self.tool("taskset", "util-linux"), "-c", ",".join(map(str, self.cores))]

    def start(self, command: Sequence[str], variables: Mapping[str, str] | None = None) -> Process:
        merged = {**self.variables, **(variables or {})}
        return Process(command, merged, self.options.timeout, self._log)

    def run(self, command: Sequence[str], variables: Mapping[str, str] | None = None) -> str:
        with self.start(command, variables) as process:
            return process.finish()

    @functools.cached_property
    def machine(self) -> dict[str, Any]:
        return dict(document_of(self.run([self.program("warpverbs"), "info", "--json"]))["machine"])

    def need_gpu(self) -> None:
        if why := self.machine["why_no_gpu"]:
            raise SkippedError(f"no usable GPU: {why}")

    def two_ranks(self, command: Sequence[str], variables: Mapping[str, str] | None = None) -> str:
        """Runs it under Open MPI and MPS, without which two processes take turns on a GPU."""
        launcher = [self.tool("mpirun", "openmpi-bin"), *MPIRUN.split()]
        try:
            return self.run([*launcher, *command], {**(variables or {}), **self._start_mps()})
        except FailedError:
            self.stop_mps()  # A client that dies can leave the server unusable.
            raise

    def _start_mps(self) -> dict[str, str]:
        """The daemon has a folder of its own, so that no other is touched."""
        if self._mps is None:
            control = self.tool(MPS, "NVIDIA's compute utilities")
            self._mps = Path(tempfile.mkdtemp(prefix="mps-"))
            self.run([control, "-d"], mps_variables(self._mps))
        return mps_variables(self._mps)

    def stop_mps(self) -> None:
        if self._mps is None:
            return
        folder, self._mps = self._mps, None
        command = ["/bin/sh", "-c", 'echo quit | "$0"', self.tool(MPS, "")]
        with contextlib.suppress(FailedError):  # It may never have started. The log has the reason.
            self.run(command, mps_variables(folder))
        shutil.rmtree(folder, ignore_errors=True)


def mps_variables(folder: Path) -> dict[str, str]:
    return {"CUDA_MPS_PIPE_DIRECTORY": str(folder), "CUDA_MPS_LOG_DIRECTORY": str(folder)}
