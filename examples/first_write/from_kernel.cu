// A kernel of rank 0 writes into the GPU memory of rank 1, where another kernel waits for it.
#include <cooperative_groups.h>

#include <memory>
#include <stdexcept>

#include "first_write.hpp"
#include "warpverbs/device.hpp"

namespace {

constexpr int kThreads = 256;

// The whole block makes each call. A failure, such as a dead peer, comes back as a status.
__global__ void __launch_bounds__(kThreads)
    write_then_signal(wv::DeviceQueue queue, wv::RemoteSpan to, wv::Span from,
                      wv::RemoteSignal arrived, wv::Status* status) {
  const auto block = cooperative_groups::this_thread_block();
  const wv::Ticket ticket = queue.write(block, to, from, wv::then_add(arrived, 1));
  const wv::Status result = queue.wait(block, ticket);
  if (block.thread_rank() == 0) *status = result;
}

__global__ void __launch_bounds__(kThreads)
    wait_for_signal(wv::DeviceQueue queue, wv::Signal arrived, wv::Status* status) {
  const auto block = cooperative_groups::this_thread_block();
  const wv::Status result = queue.wait(block, arrived, 1);
  // If the result is `ok`, every thread of the block can read the data from here on.
  if (block.thread_rank() == 0) *status = result;
}

void check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

template <class T>
auto gpu_zeros(std::size_t count) {
  T* memory = nullptr;
  check(cudaMalloc(&memory, count * sizeof(T)));
  std::unique_ptr<T, cudaError_t (*)(void*)> owner(memory, cudaFree);
  check(cudaMemset(memory, 0, count * sizeof(T)));
  return owner;
}

}  // namespace

Words write_from_kernel(wv::World& world, std::span<const std::uint64_t> words) {
  const auto buffer = gpu_zeros<std::uint64_t>(words.size());
  const auto counter = gpu_zeros<std::uint64_t>(1);
  const auto status = gpu_zeros<wv::Status>(1);
  check(cudaMemcpy(buffer.get(), words.data(), words.size_bytes(), cudaMemcpyHostToDevice));
  check(cudaDeviceSynchronize());  // Memory must be ready before the peer learns of it.

  const wv::Window data = world.expose(buffer.get(), words.size_bytes());
  const wv::Window arrived = world.expose(counter.get(), sizeof(std::uint64_t));
  wv::Queue queue = world.connect(1 - world.rank());

  if (world.rank() == 0) {
    write_then_signal<<<1, kThreads>>>(queue.device(), data.remote(1), data.span(),
                                       arrived.remote_signal(1, 0), status.get());
  } else {
    wait_for_signal<<<1, kThreads>>>(queue.device(), arrived.signal(0), status.get());
  }
  check(cudaGetLastError());

  wv::Status result{};
  check(cudaMemcpy(&result, status.get(), sizeof result, cudaMemcpyDeviceToHost));
  if (result != wv::Status::ok) throw std::runtime_error(wv::describe(result));
  world.barrier();  // Keep the queue open until the writer has its acknowledgement.

  Words held(words.size());
  check(cudaMemcpy(held.data(), buffer.get(), words.size_bytes(), cudaMemcpyDeviceToHost));
  return held;
}

std::string why_no_gpu() {
  if (const wv::GpuSurvey survey = wv::survey_gpus(); !survey.why_none.empty()) {
    return survey.why_none;
  }
  cudaFuncAttributes attributes{};
  const cudaError_t error = cudaFuncGetAttributes(&attributes, wait_for_signal);
  return error == cudaSuccess ? "" : cudaGetErrorString(error);
}
