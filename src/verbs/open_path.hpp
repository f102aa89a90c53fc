#pragma once

#include <memory>
#include <string>

#include "gpu/platform.hpp"
#include "nic/path.hpp"

namespace wv::verbs {

/// Chooses a path as `settings` ask. Throws `Error` if it cannot be had. With `why_not_verbs`,
/// `auto` takes the roce path for that reason.
std::unique_ptr<nic::Path> open_path(const Settings& settings,
                                     const std::shared_ptr<gpu::Platform>& platform,
                                     std::string why_not_verbs = {});

}  // namespace wv::verbs
