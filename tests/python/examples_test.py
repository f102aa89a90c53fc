"""The examples, on a GPU if PyTorch has one."""

import contextlib
import os
import subprocess
import sys

import pytest

from support import ROOT, free_port, torchrun

EXAMPLES = ROOT / "examples/python"


def place(torch):
    return "cuda" if torch.cuda.is_available() else "cpu"


def test_the_cache_is_pushed_and_pulled(torch):
    output = torchrun(EXAMPLES / "kv_cache.py")
    print(output)
    assert output.count("by push are right") == output.count("by pull are right") == 2
    assert output.count(f"steps on {place(torch)}") == 4


@pytest.mark.parametrize("victim", ["prefill", "decode"])
def test_the_cache_goes_on_after_a_restart(torch, victim):
    flags = f"--meet=127.0.0.1:{free_port()}", "--pages=256", "--requests=100000"
    with contextlib.ExitStack() as stack:

        def start(role):
            command = [sys.executable, EXAMPLES / "kv_cache.py", f"--role={role}", *flags]
            process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        def says(role, words):
            return any(words in line for line in processes[role].stdout)

        processes = {role: start(role) for role in ("decode", "prefill")}
        assert says("decode", "by pull are right")
        processes[victim].kill()
        processes[victim] = start(victim)
        assert says("decode" if victim == "prefill" else "prefill", "the peer is lost")
        assert says("decode", "by push are right")
        assert says("decode", "by pull are right")


def test_the_checkpoint_is_loaded(torch):
    pytest.importorskip("safetensors")
    output = torchrun(EXAMPLES / "checkpoint.py")
    print(output)
    assert output.count(f"on {place(torch)}") == output.count("are right") == 2


def test_ddp_trains_under_the_drop_in(torch):
    output = torchrun(
        *["--no-python", "sh", "-c", 'NCCL_HOSTID=host$RANK exec "$@"', "sh"],
        *[sys.executable, EXAMPLES / "ddp.py"],
        under=[sys.executable, "-m", "warpverbs", "run", "--"],
        env={name: value for name, value in os.environ.items() if name != "WARPVERBS_PATH"}
        | {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,NET", "NCCL_NET_PLUGIN": "none"},
    )
    print(*(line for line in output.splitlines() if "right" in line or "wv0" in line), sep="\n")
    assert output.count("the weights are right") == 2
    if place(torch) == "cuda":
        assert "NET/IB : Using [0]wv0" in output
        assert "via NET/IB/0" in output
