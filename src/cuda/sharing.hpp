// Offering GPU memory to another device on the bus: GPUDirect RDMA.
#pragma once

#include <cstdint>
#include <string>

#include "base/file_descriptor.hpp"

namespace wv::cuda {

struct Sharing {
  std::string refusal{};           ///< Why no device may be given it; otherwise empty.
  base::FileDescriptor dma_buf{};  ///< If the driver exports one. It covers whole pages.
  std::uint64_t offset = 0;        ///< Of the range within it.
  bool shows_writes_in_order =
      false;  ///< A running kernel sees the device's writes as they were made.
};

/// Only in a build with CUDA. Throws `Error` if the GPU has failed.
Sharing share(int ordinal, std::uint64_t address, std::uint64_t size);

}  // namespace wv::cuda
