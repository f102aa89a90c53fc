// Like the mover, these are built into a fat binary and loaded through the driver.
#include "gpu/message_runner.hpp"
#include "gpu/step_runner.hpp"
#include "gpu/stream_kernels.hpp"
#include "warpverbs/detail/collective.hpp"

using wv::gpu::NarrowSteps;
using wv::gpu::StepRunner;
using wv::gpu::WideSteps;

extern "C" __global__ void __launch_bounds__(32)
    warpverbs_narrow_steps(const __grid_constant__ NarrowSteps steps) {
  StepRunner(wv::detail::Lanes<true>(threadIdx.x, 32), steps).run();
}

/// Fewer registers would spill, and every acquire drops the spilled ones from the cache.
extern "C" __global__ void __launch_bounds__(32 * WideSteps::kWarps, 1)
    warpverbs_wide_steps(const __grid_constant__ WideSteps steps) {
  StepRunner(wv::detail::Block(), steps).run();
}

extern "C" __global__ void __launch_bounds__(32)
    warpverbs_collective(const wv::gpu::CollectiveLaunch launch) {
  namespace cg = cooperative_groups;
  wv::detail::run_collective_on_gpu(cg::tiled_partition<32>(cg::this_thread_block()), launch.state,
                                    launch.call, launch.timeout);
}

extern "C" __global__ void __launch_bounds__(wv::gpu::Packing::kThreads)
    warpverbs_pack(const __grid_constant__ wv::gpu::Packing packing) {
  wv::gpu::pack(wv::detail::Block(), packing, blockIdx.x, gridDim.x);
}

extern "C" __global__ void __launch_bounds__(wv::gpu::Unpacking::kThreads, 1)
    warpverbs_unpack(const __grid_constant__ wv::gpu::Unpacking wait) {
  wv::gpu::unpack(wv::detail::Block(), wait);
}
