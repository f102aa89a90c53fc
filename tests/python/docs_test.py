"""Every block of code in docs/python.md runs, and its kernel compiles without a GPU too."""

import re
import sys

import pytest

import gpus
import warpverbs as wv
from support import ROOT, run

PAGE = (ROOT / "docs/python.md").read_text()
BLOCKS = re.findall(r"^```(\w*)\n(.*?)^```$", PAGE, re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(("language", "code"), BLOCKS, ids=range(len(BLOCKS)))
def test_block(language, code, request, tmp_path):
    assert language == "python"
    assert "assert " in code
    for module, fixture in (("torch", "cuda_torch"), ("cupy", "cupy")):
        if f"import {module}" in code:
            request.getfixturevalue(fixture)
    run(sys.executable, "-c", code, cwd=tmp_path)


def test_the_kernel_compiles_and_handles_have_the_sizes_of_its_arguments(gpu, nic, tmp_path):
    region, counter = nic.register(bytearray(8)), nic.create_counter("pinned")
    with wv.World() as world:
        handles = {
            "DeviceQueue": nic.create_queue().device_handle(),
            "Span": region.device_handle(),
            "Signal": region.device_handle(),
            "RemoteSpan": region.remote().device_handle(),
            "RemoteSignal": region.remote().device_handle(),
            "DeviceCounter": counter.device_handle(),
            "DeviceCollectives": wv.Collectives(world).device_handle(),
        }
    assert {handle.size for handle in handles.values()} == {1}
    lines = [re.search(r'r"""(.*?)"""', PAGE, re.DOTALL)[1]]
    lines += [f"#include <warpverbs/device_{name}.hpp>" for name in ("counter", "collectives")]
    lines += [f"static_assert(sizeof(wv::{n}) == {each.nbytes});" for n, each in handles.items()]
    (tmp_path / "kernel.cu").write_text("\n".join(lines))
    run(gpus.nvcc(), *wv.nvcc_options(), "--ptx", "kernel.cu", cwd=tmp_path)
    assert ".entry push(" in (tmp_path / "kernel.ptx").read_text()
