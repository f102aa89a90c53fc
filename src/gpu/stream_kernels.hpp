// The kernels that the library launches on an application's streams.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "gpu/message_kernels.hpp"
#include "gpu/page_launch.hpp"
#include "gpu/steps.hpp"
#include "warpverbs/reduction.hpp"
#include "warpverbs/timeout.hpp"

namespace wv::detail {
struct CollectiveState;
}

namespace wv::gpu {

struct CollectiveLaunch {
  detail::CollectiveState* state = nullptr;
  detail::CollectiveCall call;
  Timeout timeout;
};

/// Kernels that are compiled for this architecture or a later one wait for those before them by
/// themselves, and the wide one runs as a cluster with a block for each warp.
inline constexpr int kHopper = 90;

/// Each takes one argument, by value.
enum class Kernel : std::uint8_t {
  narrow_steps,
  wide_steps,
  collective,
  pack,
  unpack,
  long_step,
  pages
};

struct KernelInfo {
  const char* name;  ///< In stream_kernels.cu, or for the last in page_kernel.cu.
  unsigned threads;
  std::size_t argument_size;
};

/// In the order of `Kernel`.
inline constexpr std::array kKernels{
    KernelInfo{"warpverbs_narrow_steps", 32 * NarrowSteps::kWarps, sizeof(NarrowSteps)},
    KernelInfo{"warpverbs_wide_steps", 32 * WideSteps::kWarps, sizeof(WideSteps)},
    KernelInfo{"warpverbs_collective", 32, sizeof(CollectiveLaunch)},
    KernelInfo{"warpverbs_pack", Packing::kThreads, sizeof(Packing)},
    KernelInfo{"warpverbs_unpack", Unpacking::kThreads, sizeof(Unpacking)},
    KernelInfo{"warpverbs_long_step", LongStep::kThreads, sizeof(LongStep)},
    KernelInfo{"warpverbs_pages", PageLaunch::kThreads, sizeof(PageLaunch)},
};

}  // namespace wv::gpu
