#pragma once

#include <cuda_runtime_api.h>

#include "warpverbs/storage.hpp"
#include "warpverbs/storage_device.hpp"

namespace wv::cli {

/// The scopes of one kernel take the requests in turn. The lists are in GPU or pinned memory, and
/// the requests' own `file` is not used.
struct RequestKernel {
  enum class Team : std::uint8_t { thread, tile_of_8, warp, block };

  DeviceFile file;
  const IoRequest* requests = nullptr;
  IoResult* results = nullptr;
  std::uint64_t count = 0;
  Timeout timeout{};

  /// At most 256 threads.
  cudaError_t launch(Team team, unsigned blocks, unsigned threads, cudaStream_t stream) const;
};

}  // namespace wv::cli
