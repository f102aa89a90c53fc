#pragma once

#include <cuda_runtime_api.h>
#include <fmt/format.h>

#include <memory>
#include <mutex>
#include <string_view>

#include "warpverbs/error.hpp"

namespace wv::cli {

inline void check(cudaError_t error, std::string_view action) {
  if (error != cudaSuccess) {
    throw Error(fmt::format("CUDA could not {}: {}", action, cudaGetErrorString(error)));
  }
}

using Stream = std::unique_ptr<CUstream_st, cudaError_t (*)(cudaStream_t)>;
using Event = std::unique_ptr<CUevent_st, cudaError_t (*)(cudaEvent_t)>;

inline Stream make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "make a stream");
  return {stream, cudaStreamDestroy};
}

/// Hold it over a first launch. When two threads make theirs at the same instant, CUDA can put one
/// stream's work behind the other's, and kernels that wait for each other then stall.
inline std::unique_lock<std::mutex> turn_to_launch() {
  static std::mutex mutex;
  return std::unique_lock(mutex);
}

/// A thread that waits for it sleeps, and leaves its core to the NIC.
inline Event make_event(unsigned flags = cudaEventDisableTiming) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventBlockingSync | flags), "make an event");
  return {event, cudaEventDestroy};
}

}  // namespace wv::cli
