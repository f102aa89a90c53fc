#pragma once

#include <memory>
#include <string>

#include "gpu/platform.hpp"
#include "warpverbs/nic.hpp"

namespace wv::api {

/// A NIC on the given GPUs in place of CUDA's. NICs on one platform serve each other's jobs.
/// `why_not_verbs` is a reason, known only to the caller, against the verbs path.
Nic make_nic(const Settings& settings, std::shared_ptr<gpu::Platform> platform,
             std::string why_not_verbs = {});

}  // namespace wv::api
