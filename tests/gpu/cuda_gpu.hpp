// The real GPU. No CUDA header is needed here, so the tests also build, and skip, without CUDA.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "support/gpu.hpp"

namespace wv::test {

/// Calls of an application that keep other threads' CUDA work from running beside a kernel.
enum class Stall : std::uint8_t { free, free_host, first_launch, blocked_streams };

class CudaGpu : public Gpu {
 public:
  virtual std::byte* allocate_async(std::size_t size) = 0;
  virtual std::byte* allocate_managed(std::size_t size) = 0;

  /// Two `cuMemMap` mappings of at least `size` bytes each, side by side, and then unmapped
  /// addresses. Returns both as one range.
  virtual std::span<std::byte> map_twice(std::size_t size) = 0;

  /// The offset of the first byte of GPU memory that is not the pattern's from offset `from`.
  virtual std::optional<std::size_t> first_difference(const std::byte* bytes, std::size_t size,
                                                      std::uint64_t seed, std::size_t from) = 0;

  /// Sets the call up, and returns it. Streams stay blocked until `unblock_streams`.
  virtual std::function<void()> prepare(Stall stall) = 0;
  virtual void unblock_streams() = 0;

  /// Starts a kernel that serves nothing, and returns once it fills every SM. `finish` waits for
  /// it.
  virtual void saturate(std::chrono::nanoseconds time) = 0;

  /// Captures a `fill` in the strictest mode, calls `meanwhile`, then ends and runs the graph.
  virtual void fill_by_graph(std::byte* to, std::size_t size, std::uint64_t seed,
                             const std::function<void()>& meanwhile) = 0;
};

/// Null if there is none, and then `why_not` says why.
std::unique_ptr<CudaGpu> open_cuda_gpu(std::string& why_not);

}  // namespace wv::test
