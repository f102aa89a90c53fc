// Launches of the tests' kernels. Errors are left for `cudaGetLastError`.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <span>

#include "support/gpu.hpp"

namespace wv::test {

/// Loads all but `launch_unloaded`'s, since loading a kernel waits for those that are running.
void preload_kernels();

void launch_programs(cudaStream_t stream, const Shape& shape, std::span<Program> programs);
void launch_reduce_loop(cudaStream_t stream, const Shape& shape, const ReduceLoop& loop);
void launch_fill(cudaStream_t stream, std::byte* to, std::size_t size, std::uint64_t seed);

/// Lowers `*first`, in GPU memory, to the offset of each byte that differs from the pattern.
void launch_compare(cudaStream_t stream, const std::byte* bytes, std::size_t size,
                    std::uint64_t seed, std::size_t from, std::uint64_t* first);
void launch_add_one(cudaStream_t stream, std::uint64_t* to, const std::uint64_t* from,
                    std::size_t count);
void launch_unloaded(cudaStream_t stream, std::uint64_t* word);

/// As many blocks as the GPU can hold. They count themselves in `*arrived`, in GPU memory, and the
/// last sets `*full`, in pinned memory.
void launch_saturation(cudaStream_t stream, std::uint64_t nanoseconds, std::uint64_t* arrived,
                       std::uint64_t* full);

}  // namespace wv::test
