#include "perf/gpu.hpp"

#include <cuda_runtime_api.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <memory>
#include <utility>

#include "base/text.hpp"
#include "perf/cuda_handles.hpp"
#include "perf/kernels.hpp"
#include "warpverbs/error.hpp"
#include "warpverbs/gpus.hpp"

namespace wv::cli {
namespace {

template <class T>
std::span<T> view(const Allocation& memory, std::size_t count) {
  return {reinterpret_cast<T*>(memory.get()), count};
}

/// Blocks wait for each other, so all must be resident at once: those of this end, and as many
/// again if the peer shares the GPU. A block may need a whole multiprocessor's registers.
void check_room(const Case& spec) {
  int device = 0;
  int multiprocessors = 0;
  check(cudaGetDevice(&device), "name its GPU");
  check(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device),
        "describe its GPU");
  const int most = multiprocessors / (spec.test == Test::send_bw ? 3 : 2);
  if (std::cmp_greater(spec.queues, most)) {
    throw Error(fmt::format("--queues: this GPU can keep the blocks of only {} resident", most));
  }
}

class GpuDriver final : public Driver {
 public:
  GpuDriver(std::span<Queue> queues, std::span<const Job> jobs)
      : launch_(launch_for(jobs.front())),
        count_(jobs.size()),
        samples_each_(sample_count(jobs.front())),
        jobs_(allocate_with_cuda(MemoryKind::gpu, count_ * sizeof(KernelJob))),
        samples_(allocate_with_cuda(MemoryKind::gpu, (count_ * samples_each_ + 1) * sizeof(float))),
        outcomes_(allocate_with_cuda(MemoryKind::pinned, count_ * sizeof(Outcome))) {
    check_room(jobs.front().spec);
    if (jobs.front().spec.from == From::cpu) posters_ = make_cpu_driver(queues, jobs);
    std::uninitialized_fill_n(outcomes().data(), count_, Outcome());
    std::vector<KernelJob> given;
    given.reserve(count_);
    for (std::size_t index = 0; index < count_; ++index) {
      given.push_back({jobs[index], queues[index].device(),
                       samples().data() + index * samples_each_, &outcomes()[index]});
    }
    copy_with_cuda(jobs_.get(), given.data(), count_ * sizeof(KernelJob));

    // A first launch loads the code and may grow the stacks; both wait for running kernels.
    start(nullptr);
    finish();
  }

  Status run() override {
    start(jobs_.get());
    if (posters_) {
      if (const Status status = posters_->run(); status != Status::ok) return status;
    }
    finish();
    return first_failure(outcomes());
  }

  Timings timings() override {
    if (posters_) return posters_->timings();
    Timings timings{{outcomes().begin(), outcomes().end()}, std::vector<float>(samples().size())};
    copy_with_cuda(timings.samples.data(), samples().data(), samples().size_bytes());
    return timings;
  }

 private:
  std::span<Outcome> outcomes() const { return view<Outcome>(outcomes_, count_); }
  std::span<float> samples() const { return view<float>(samples_, count_ * samples_each_); }

  void start(void* jobs) {
    const auto turn = turn_to_launch();
    std::array<void*, 1> arguments{static_cast<void*>(&jobs)};
    check(cudaLaunchKernel(launch_.kernel, launch_.grid, launch_.block, arguments.data(), 0,
                           stream_.get()),
          "launch a kernel");
  }

  void finish() {
    check(cudaEventRecord(finished_.get(), stream_.get()), "record an event");
    check(cudaEventSynchronize(finished_.get()), "finish a kernel");
  }

  Launch launch_;
  std::size_t count_;
  std::size_t samples_each_;
  Allocation jobs_;
  Allocation samples_;
  Allocation outcomes_;
  Stream stream_ = make_stream();
  Event finished_ = make_event();
  std::unique_ptr<Driver> posters_;
};

}  // namespace

std::string why_no_gpu() {
  try {
    select_gpu();
    cudaFuncAttributes attributes{};
    check(cudaFuncGetAttributes(&attributes, launch_for(Job()).kernel), "load the kernels");
    return {};
  } catch (const Error& error) {
    return error.what();
  }
}

std::string select_gpu() {
  const GpuSurvey survey = survey_gpus();
  const auto gpu = std::ranges::find_if(survey.gpus, &GpuInfo::usable);
  if (gpu == survey.gpus.end()) throw Error(survey.why_none);
  check(cudaSetDevice(gpu->ordinal), "use " + gpu->name);
  return gpu->pci_bus_id;
}

Allocation allocate_with_cuda(MemoryKind kind, std::size_t size) {
  void* memory = nullptr;
  const std::string action = "allocate " + base::format_size(size);
  if (kind == MemoryKind::gpu) {
    check(cudaMalloc(&memory, size), action);
    return {static_cast<std::byte*>(memory), [](std::byte* bytes) { cudaFree(bytes); }};
  }
  check(cudaHostAlloc(&memory, size, cudaHostAllocMapped | cudaHostAllocPortable), action);
  return {static_cast<std::byte*>(memory), [](std::byte* bytes) { cudaFreeHost(bytes); }};
}

void copy_with_cuda(void* to, const void* from, std::size_t size) {
  if (size == 0) return;
  check(cudaMemcpy(to, from, size, cudaMemcpyDefault), "copy");
  // A copy from pageable memory may return before its last bytes have reached the GPU.
  check(cudaStreamSynchronize(nullptr), "finish a copy");
}

std::unique_ptr<Driver> make_gpu_driver(std::span<Queue> queues, std::span<const Job> jobs) {
  return std::make_unique<GpuDriver>(queues, jobs);
}

}  // namespace wv::cli
