// Owners for the CUDA objects that the examples and benchmarks use.
#pragma once

#include <cuda_runtime.h>

#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>

inline void check(cudaError_t error) {
  if (error == cudaSuccess) return;
  throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(error));
}

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cudaError_t (*)(Handle)>;

/// Zeroed. Freeing it waits for every kernel, so keep it until no stream is waiting.
inline Owned<void*> gpu_memory(std::size_t bytes) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes));
  Owned<void*> owner(memory, cudaFree);
  check(cudaMemset(memory, 0, bytes));
  check(cudaStreamSynchronize(nullptr));
  return owner;
}

inline Owned<void*> pinned_memory(std::size_t bytes) {
  void* memory = nullptr;
  check(cudaMallocHost(&memory, bytes));
  return {memory, cudaFreeHost};
}

inline Owned<cudaStream_t> make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return {stream, cudaStreamDestroy};
}

/// What `enqueue` puts on the stream, as a graph that is ready to launch.
inline Owned<cudaGraphExec_t> capture(cudaStream_t stream, const std::function<void()>& enqueue) {
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  enqueue();
  cudaGraph_t graph = nullptr;
  check(cudaStreamEndCapture(stream, &graph));
  const Owned<cudaGraph_t> captured(graph, cudaGraphDestroy);
  cudaGraphExec_t ready = nullptr;
  check(cudaGraphInstantiate(&ready, graph, 0));
  Owned<cudaGraphExec_t> owner(ready, cudaGraphExecDestroy);
  check(cudaGraphUpload(ready, stream));
  return owner;
}

/// Unlike `cudaStreamSynchronize`, it does not spin.
inline void sleep_until_end_of(cudaStream_t stream) {
  cudaEvent_t end = nullptr;
  check(cudaEventCreateWithFlags(&end, cudaEventBlockingSync | cudaEventDisableTiming));
  const Owned<cudaEvent_t> owner(end, cudaEventDestroy);
  check(cudaEventRecord(end, stream));
  check(cudaEventSynchronize(end));
}
