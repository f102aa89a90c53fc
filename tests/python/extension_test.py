"""A PyTorch extension uses the device API."""

import warpverbs as wv

KERNEL = """
#include <cstring>
#include <string>
#include <warpverbs/device.hpp>

__global__ void __launch_bounds__(32) kernel(wv::DeviceQueue queue, wv::RemoteSpan word) {
  auto block = cooperative_groups::this_thread_block();
  queue.wait(block, queue.fetch_add(block, wv::Span(), word, 42));
}

template <class T>
T from_bytes(const std::string& bytes) {
  T value;
  std::memcpy(static_cast<void*>(&value), bytes.data(), sizeof value);
  return value;
}

void add(const std::string& queue, const std::string& word) {
  kernel<<<1, 32>>>(from_bytes<wv::DeviceQueue>(queue), from_bytes<wv::RemoteSpan>(word));
}
"""
MODULE = """
#include <pybind11/pybind11.h>
void add(const std::string& queue, const std::string& word);
PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("add", &add); }
"""


def test_its_kernel_posts_through_handles(pair, cuda_torch, tmp_path):
    from torch.utils.cpp_extension import load_inline

    extension = load_inline(
        "uses_warpverbs",
        MODULE,
        KERNEL,
        extra_include_paths=[wv.get_include()],
        build_directory=str(tmp_path),
        no_implicit_headers=True,
    )
    word = pair.b.register(cuda_torch.zeros(1, dtype=cuda_torch.int64, device="cuda"))
    handles = pair.out.device_handle(), word.remote().device_handle()
    extension.add(*(handle.tobytes() for handle in handles))
    pair.out.on().synchronize()
    assert word.array.item() == 42
