#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "perf/job.hpp"
#include "warpverbs/device.hpp"

namespace wv::cli {

/// What the blocks of one queue are given.
struct KernelJob {
  Job job;
  DeviceQueue queue;
  float* samples = nullptr;
  Outcome* outcome = nullptr;
};

/// A kernel of one argument, `const KernelJob*`: an array in device memory, indexed by
/// `blockIdx.x`. Given a null pointer it returns at once.
struct Launch {
  const void* kernel = nullptr;
  dim3 grid;
  dim3 block;
};

/// The kernel for an end of which this is one job.
Launch launch_for(const Job& job);

}  // namespace wv::cli
