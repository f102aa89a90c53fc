// The kernel that runs jobs when no kernel of the application is waiting. It is built into a
// fat binary and loaded through the driver, so that the library needs no CUDA runtime.
#include "warpverbs/detail/serve.hpp"

extern "C" __global__ void warpverbs_mover(wv::detail::GpuState* gpu, std::uint64_t life,
                                           std::uint64_t linger) {
  const wv::detail::Block block;
  const std::uint32_t warps = block.size() / 32;
  wv::detail::move(block.team(), gpu, blockIdx.x * warps + block.rank() / 32, life, linger);
}
