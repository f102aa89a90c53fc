// Without nvcc this is compiled as C++.
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

#include "packets/places.hpp"

#ifdef __CUDACC__
#include "common/cuda.hpp"
#endif

namespace wv::test {

#ifdef __CUDACC__
namespace {

namespace cg = cooperative_groups;

/// One kernel for all scopes, so that a second launch loads nothing while the first waits for it.
__global__ void __launch_bounds__(128) job_kernel(Place place, Job job) {
  const cg::thread_block block = cg::this_thread_block();
  const std::uint32_t thread = blockIdx.x * blockDim.x + threadIdx.x;
  if (place == Place::thread) {
    run_job(Thread(), job, thread);
  } else if (place == Place::warp) {
    run_job(cg::tiled_partition<32>(block), job, thread / 32);
  } else {
    run_job(block, job, blockIdx.x);
  }
}

}  // namespace
#endif

std::shared_ptr<void> allocate_for([[maybe_unused]] Place place, std::size_t size,
                                   [[maybe_unused]] bool is_read_here) {
#ifdef __CUDACC__
  if (place != Place::cpu) {
    std::shared_ptr<void> memory = is_read_here ? pinned_memory(size) : gpu_memory(size);
    if (is_read_here) std::memset(memory.get(), 0, size);
    return memory;
  }
#endif
  return {std::calloc(size, 1), std::free};
}

std::function<void()> start_job([[maybe_unused]] Place place, const Job& job) {
#ifdef __CUDACC__
  if (place != Place::cpu) {
    const std::shared_ptr<CUstream_st> stream = make_stream();
    const unsigned threads = place == Place::thread  ? 2
                             : place == Place::warp  ? 64
                             : place == Place::block ? 128
                                                     : 48;
    const unsigned blocks =
        place == Place::thread || place == Place::warp ? kWorkers / 2 : kWorkers;
    job_kernel<<<blocks, threads, 0, stream.get()>>>(place, job);
    check(cudaGetLastError());
    return [stream] { check(cudaStreamSynchronize(stream.get())); };
  }
#endif
  const auto threads = std::make_shared<std::vector<std::jthread>>();
  for (std::uint32_t worker = 0; worker < kWorkers; ++worker) {
    threads->emplace_back([job, worker] { run_job(Thread(), job, worker); });
  }
  return [threads] { threads->clear(); };
}

}  // namespace wv::test
