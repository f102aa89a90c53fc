// Runs one piece of code as a cooperative kernel or, without a GPU, on CPU threads. A program that
// is only for GPUs needs none of this, and calls cudaLaunchCooperativeKernel itself.
#pragma once

#include <barrier>
#include <chrono>
#include <thread>
#include <vector>

#include "common/processor.hpp"
#include "warpverbs/device.hpp"

#ifdef __CUDACC__
#include <cooperative_groups.h>

#include "common/cuda.hpp"
#endif

/// Goes before a template that is given CPU types on the CPU and GPU types on the GPU.
#ifdef __NVCC__
#define FOR_GPU_OR_CPU _Pragma("nv_exec_check_disable")
#else
#define FOR_GPU_OR_CPU
#endif

/// Stands for a `thread_block` of one thread.
struct CpuBlock {
  static unsigned thread_rank() { return 0; }
  static unsigned num_threads() { return 1; }
  static void sync() {}
};

/// Stands for a `grid_group` of such blocks.
struct CpuGrid {
  static constexpr unsigned kBlocks = 2;
  unsigned thread_rank() const { return rank; }
  unsigned block_rank() const { return rank; }
  static unsigned num_threads() { return kBlocks; }
  static unsigned num_blocks() { return kBlocks; }
  void sync() const { barrier->arrive_and_wait(); }

  unsigned rank;
  std::barrier<>* barrier;
};

/// Stands for a `wv::DeviceQueue`.
struct CpuQueue {
  wv::Ticket write(CpuBlock /*scope*/, wv::RemoteSpan to, wv::Span from,
                   const wv::Extras& extras) const {
    return queue->write(to, from, extras);
  }
  template <class... Goal>
  wv::Status wait(CpuBlock /*scope*/, Goal... goal) const {
    return queue->wait(goal...);
  }
  wv::Status wait_all(CpuBlock /*scope*/) const { return queue->wait_all(); }

  wv::Queue* queue;
};

template <class Kernel>
void run_on_cpu(std::vector<wv::Queue>& queues, const Kernel& kernel) {
  std::vector<CpuQueue> handles;
  for (wv::Queue& queue : queues) handles.push_back({&queue});
  std::barrier<> barrier(CpuGrid::kBlocks);
  std::vector<std::jthread> threads;
  for (unsigned rank = 0; rank < CpuGrid::kBlocks; ++rank) {
    threads.emplace_back([&, rank] {
      kernel(CpuGrid{rank, &barrier}, CpuBlock(), handles.data());
    });
  }
}

/// Every rank's part of a window, where a kernel can look it up.
inline const wv::RemoteSpan* upload_peers(const wv::World& world, Processor& processor,
                                          const wv::Window& window) {
  std::vector<wv::RemoteSpan> peers;
  for (int rank = 0; rank < world.size(); ++rank) peers.push_back(window.remote(rank));
  return processor.upload(peers);
}

/// Collective. The time that `work` takes, from when all the ranks are ready.
template <class Work>
double seconds_for(wv::World& world, const Work& work) {
  world.barrier();
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

#ifdef __CUDACC__
inline constexpr int kBlockThreads = 256;

/// A block takes at most half a multiprocessor's registers, so other kernels can start beside it.
template <class Kernel>
__global__ void __launch_bounds__(kBlockThreads, 2)
    cooperative_kernel(const __grid_constant__ Kernel kernel, const wv::DeviceQueue* queues) {
  kernel(cooperative_groups::this_grid(), cooperative_groups::this_thread_block(), queues);
}
#endif

/// Collective. Calls `kernel(grid, block, queues)` on every thread, and returns the seconds until
/// all have ended. The blocks all run at once, beside those of other ranks on the same GPU.
template <class Kernel>
double run_cooperatively(wv::World& world, [[maybe_unused]] Processor& processor,
                         std::vector<wv::Queue>& queues, Kernel kernel) {
#ifdef __CUDACC__
  if (processor.on_gpu()) {
    std::vector<wv::DeviceQueue> handles;
    for (wv::Queue& queue : queues) handles.push_back(queue.device());
    const wv::DeviceQueue* on_gpu = processor.upload(handles);
    const void* function = reinterpret_cast<const void*>(cooperative_kernel<Kernel>);
    cudaFuncAttributes attributes{};
    check(cudaFuncGetAttributes(&attributes, function));  // This loads it.
    void* arguments[] = {&kernel, &on_gpu};
    return seconds_for(world, [&] {
      check(cudaLaunchCooperativeKernel(function, processor.multiprocessors(), kBlockThreads,
                                        arguments, 0, processor.stream()));
      processor.synchronise();
    });
  }
#endif
  return seconds_for(world, [&] { run_on_cpu(queues, kernel); });
}
