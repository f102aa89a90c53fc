// All that `perf` asks of CUDA. A build without CUDA links no_gpu.cpp in its place.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "perf/driver.hpp"
#include "warpverbs/nic.hpp"

namespace wv::cli {

/// Empty if this program's kernels can run here. It makes a context on the GPU that they will use.
std::string why_no_gpu();

/// Makes the first usable GPU the calling thread's, and returns its PCI bus ID.
std::string select_gpu();

using Allocation = std::unique_ptr<std::byte, void (*)(std::byte*)>;

/// Memory of the `gpu` or `pinned` kind.
Allocation allocate_with_cuda(MemoryKind kind, std::size_t size);

/// Copies between any two kinds of memory, and returns when the bytes are there.
void copy_with_cuda(void* to, const void* from, std::size_t size);

/// Kernels post for `From::kernel`. Otherwise CPU threads do, while a kernel lends its warps.
std::unique_ptr<Driver> make_gpu_driver(std::span<Queue> queues, std::span<const Job> jobs);

std::unique_ptr<Driver> make_stream_driver(Nic& nic, std::span<Queue> queues,
                                           std::span<const Job> jobs);

}  // namespace wv::cli
