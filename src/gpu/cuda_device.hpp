#pragma once

#include <memory>

#include "gpu/platform.hpp"

namespace wv::gpu {

/// Only in a build with CUDA. It loads the mover, so that no later launch has to.
std::unique_ptr<Device> open_cuda_device(int ordinal);

}  // namespace wv::gpu
