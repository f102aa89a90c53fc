// Like the other stream kernels, this is built into a fat binary and loaded through the driver.
#include "gpu/page_runner.hpp"

extern "C" __global__ void __launch_bounds__(wv::gpu::PageLaunch::kThreads, 1)
    warpverbs_pages(const __grid_constant__ wv::gpu::PageLaunch launch) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");  // It starts while the kernel before it ends.
#endif
  wv::gpu::post_pages(wv::detail::Block(), launch, blockIdx.x, gridDim.x);
}
