#include "common/processor.hpp"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>

#include "warpverbs/gpus.hpp"

#if WARPVERBS_HAVE_CUDA
#include "common/cuda.hpp"
#endif

Processor::Processor(wv::World& world) {
  const wv::GpuSurvey survey = wv::survey_gpus();
  const std::vector<int> usable = world.all_gather(survey.why_none.empty() ? 1 : 0);
  const auto first_without = std::ranges::find(usable, 0);
  if (first_without - usable.begin() == world.rank()) {
    std::printf("No usable GPU, so CPU threads will do it: %s\n", survey.why_none.c_str());
  }
  if (first_without != usable.end()) return;
#if WARPVERBS_HAVE_CUDA
  std::vector<wv::GpuInfo> gpus = survey.gpus;
  std::erase_if(gpus, [](const wv::GpuInfo& gpu) { return !gpu.usable; });
  const int ordinal = gpus.at(world.rank() % gpus.size()).ordinal;
  const int sharers = static_cast<int>((world.nic().settings().local_ranks - 1) / gpus.size() + 1);
  check(cudaSetDevice(ordinal));
  check(cudaDeviceGetAttribute(&multiprocessors_, cudaDevAttrMultiProcessorCount, ordinal));
  multiprocessors_ = std::max(1, multiprocessors_ / sharers);
  stream_ = make_stream();
  if (world.rank() == 0 && sharers > 1) {
    std::printf("%d ranks share a GPU, which is very slow unless CUDA MPS is running.\n", sharers);
  }
#endif
}

void* Processor::allocate_bytes(std::size_t bytes, [[maybe_unused]] bool pinned) {
#if WARPVERBS_HAVE_CUDA
  if (on_gpu()) {
    if (!pinned) return memory_.emplace_back(gpu_memory(bytes)).get();
    return std::memset(memory_.emplace_back(pinned_memory(bytes)).get(), 0, bytes);
  }
#endif
  void* memory = memory_.emplace_back(std::calloc(bytes, 1), std::free).get();
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

void Processor::copy(void* to, const void* from, std::size_t bytes) const {
#if WARPVERBS_HAVE_CUDA
  if (on_gpu()) return check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream()));
#endif
  std::memcpy(to, from, bytes);
}

void Processor::clear(void* to, std::size_t bytes) const {
#if WARPVERBS_HAVE_CUDA
  if (on_gpu()) return check(cudaMemsetAsync(to, 0, bytes, stream()));
#endif
  std::memset(to, 0, bytes);
}

void Processor::synchronise() const {
#if WARPVERBS_HAVE_CUDA
  if (on_gpu()) check(cudaStreamSynchronize(stream()));
#endif
}

void Processor::sleep_until_done() const {
#if WARPVERBS_HAVE_CUDA
  if (on_gpu()) sleep_until_end_of(stream());
#endif
}
