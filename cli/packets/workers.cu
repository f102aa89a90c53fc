// Without nvcc this is compiled as C++.
#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <new>
#include <thread>
#include <vector>

#include "base/system.hpp"
#include "base/thread.hpp"
#include "packets/analysis.hpp"
#include "packets/workers.hpp"

#ifdef __CUDACC__
#include "common/cuda.hpp"
#endif

namespace wv::cli {
namespace {

class CpuWorkers final : public Workers {
 public:
  ~CpuWorkers() override {
    for (std::thread& thread : threads_) thread.join();
  }

  void* allocate(std::size_t size) override {
    void* memory = memory_.emplace_back(std::calloc(size, 1), std::free).get();
    if (memory == nullptr) throw std::bad_alloc();
    return memory;
  }

  void copy(void* to, const void* from, std::size_t size) override { std::memcpy(to, from, size); }

  void start(Analysis* analysis, std::uint32_t queues) override {
    // The port's thread needs a core too, and can feed no more than a few.
    const std::uint32_t count = std::max(queues, std::clamp(base::usable_cores() - 1, 1U, 4U));
    threads_.reserve(count);
    for (std::uint32_t worker = 0; worker < count; ++worker) {
      threads_.push_back(base::start_thread("wv-analysis", [this, analysis, worker] {
        analyse(Thread(), *analysis, worker);
        ++finished_;
      }));
    }
  }

  bool have_finished() override { return finished_ == threads_.size(); }

 private:
  std::vector<std::unique_ptr<void, void (*)(void*)>> memory_;
  std::vector<std::thread> threads_;
  std::atomic<std::size_t> finished_ = 0;
};

#ifdef __CUDACC__

/// The first 16 blocks have a warp for each queue that there can be, and fit on any GPU.
constexpr unsigned kAnalysisThreads = 128;
constexpr unsigned kAnalysisBlocks = 32;

__global__ void __launch_bounds__(kAnalysisThreads) analysis_kernel(Analysis* analysis) {
  const auto warp =
      cooperative_groups::tiled_partition<32>(cooperative_groups::this_thread_block());
  analyse(warp, *analysis, (blockIdx.x * blockDim.x + threadIdx.x) / 32);
}

class GpuWorkers final : public Workers {
 public:
  ~GpuWorkers() override { cudaStreamSynchronize(stream_.get()); }

  void* allocate(std::size_t size) override { return memory_.emplace_back(gpu_memory(size)).get(); }

  void copy(void* to, const void* from, std::size_t size) override {
    check(cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, stream_.get()));
    check(cudaStreamSynchronize(stream_.get()));
  }

  void start(Analysis* analysis, std::uint32_t /*queues*/) override {
    analysis_kernel<<<kAnalysisBlocks, kAnalysisThreads, 0, stream_.get()>>>(analysis);
    check(cudaGetLastError());
  }

  bool have_finished() override {
    const cudaError_t result = cudaStreamQuery(stream_.get());
    if (result != cudaErrorNotReady) check(result);
    return result == cudaSuccess;
  }

 private:
  std::vector<Owned<void*>> memory_;
  Owned<cudaStream_t> stream_ = make_stream();
};

#endif

}  // namespace

std::unique_ptr<Workers> make_workers([[maybe_unused]] RunsOn runs_on) {
#ifdef __CUDACC__
  if (runs_on == RunsOn::gpu) return std::make_unique<GpuWorkers>();
#endif
  return std::make_unique<CpuWorkers>();
}

}  // namespace wv::cli
