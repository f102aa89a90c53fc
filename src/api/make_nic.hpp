#pragma once

#include <memory>

#include "gpu/platform.hpp"
#include "warpverbs/nic.hpp"

namespace wv::api {

/// A NIC on the given GPUs in place of CUDA's. NICs on one platform serve each other's jobs.
Nic make_nic(const Settings& settings, std::shared_ptr<gpu::Platform> platform);

}  // namespace wv::api
