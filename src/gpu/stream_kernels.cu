// Like the mover, these are built into a fat binary and loaded through the driver.
#include "gpu/message_runner.hpp"
#include "gpu/step_runner.hpp"
#include "gpu/stream_kernels.hpp"
#include "warpverbs/detail/collective.hpp"

using wv::gpu::NarrowSteps;
using wv::gpu::StepRunner;
using wv::gpu::WideSteps;

namespace {

/// A copy takes a trip over the bus however short it is, so a message's packets go together.
struct WideTeam : wv::detail::Lanes<true> {
  static constexpr std::uint32_t kCopiesAtOnce = 4;
  __device__ WideTeam team() const { return *this; }
};

#if __CUDA_ARCH__ >= 900

/// A cluster of one-warp blocks. Each has a multiprocessor's share of the bus to itself, which is
/// all that a block of any size gets.
struct WideGroup {
  static constexpr unsigned kWarpsInBlock = 1;
  static constexpr bool kIsBlock = true;
  __device__ std::uint32_t rank() const { return blockIdx.x * 32 + threadIdx.x; }
  __device__ std::uint32_t size() const { return WideSteps::kWarps * 32; }
  __device__ void sync() const { cooperative_groups::cluster_group::sync(); }
  __device__ WideTeam team() const { return {{threadIdx.x, 32}}; }
  __device__ bool leads() const { return blockIdx.x == 0; }

  template <class T>
  __device__ T* common(T* variable) const {
    return cooperative_groups::cluster_group::map_shared_rank(variable, 0);
  }

  template <class T>
  __device__ T share(const T& value) const {
    __shared__ wv::detail::WordPair room[(sizeof(T) + 15) / 16];
    if (rank() == 0) *reinterpret_cast<T*>(room) = value;
    sync();
    const T shared = *common(reinterpret_cast<const T*>(room));
    sync();
    return shared;
  }
};

#else

struct WideGroup : wv::detail::Block {
  static constexpr unsigned kWarpsInBlock = WideSteps::kWarps;
  __device__ WideTeam team() const { return {Block::team()}; }
};

#endif

/// Where this is compiled in, kernels are launched while the one before them is still ending. Each
/// must call it before it touches memory.
__device__ void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  static_assert(wv::gpu::kHopper == 90);
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Arguments come through a cache that is cold at each launch. Asked for together and while the
/// kernel before ends, they cost one miss in place of one for each step.
template <unsigned kWarps, class Steps>
__device__ void warm(const Steps& steps) {
  constexpr unsigned kLine = 64;
  constexpr unsigned kLines = sizeof steps / kLine;
  constexpr unsigned kLinesPerWarp = (kLines + kWarps - 1) / kWarps;
  const auto* words = reinterpret_cast<const unsigned*>(&steps);
  unsigned any = 0;
#pragma unroll
  for (unsigned i = 0; i < kLinesPerWarp; ++i) {
    any |= words[min(i * kWarps + threadIdx.x / 32, kLines - 1) * kLine / sizeof *words];
  }
  if (any == 1) __nanosleep(0);  // Harmless, and it keeps the compiler from dropping the loads.
}

}  // namespace

extern "C" __global__ void __launch_bounds__(32)
    warpverbs_narrow_steps(const __grid_constant__ NarrowSteps steps) {
  warm<1>(steps);
  await_earlier_kernels();
  StepRunner(wv::detail::Lanes<true>(threadIdx.x, 32), steps).run();
}

/// Fewer registers would spill, and every acquire drops the spilled ones from the cache.
extern "C" __global__ void __launch_bounds__(32 * WideSteps::kWarps, 1)
    warpverbs_wide_steps(const __grid_constant__ WideSteps steps) {
  warm<WideGroup::kWarpsInBlock>(steps);
  await_earlier_kernels();
  StepRunner(WideGroup(), steps).run();
}

extern "C" __global__ void __launch_bounds__(wv::gpu::LongStep::kThreads, 3)
    warpverbs_long_step(const __grid_constant__ wv::gpu::LongStep step) {
  await_earlier_kernels();
  wv::gpu::run_slice(wv::detail::Block(), step, blockIdx.x);
}

extern "C" __global__ void __launch_bounds__(32)
    warpverbs_collective(const wv::gpu::CollectiveLaunch launch) {
  namespace cg = cooperative_groups;
  await_earlier_kernels();
  wv::detail::run_collective_on_gpu(cg::tiled_partition<32>(cg::this_thread_block()), launch.state,
                                    launch.call, launch.timeout);
}

extern "C" __global__ void __launch_bounds__(wv::gpu::Packing::kThreads)
    warpverbs_pack(const __grid_constant__ wv::gpu::Packing packing) {
  await_earlier_kernels();
  wv::gpu::pack(wv::detail::Block(), packing, blockIdx.x, gridDim.x);
}

extern "C" __global__ void __launch_bounds__(wv::gpu::Unpacking::kThreads, 1)
    warpverbs_unpack(const __grid_constant__ wv::gpu::Unpacking wait) {
  await_earlier_kernels();
  wv::gpu::unpack(wv::detail::Block(), wait);
}
