#pragma once

#include <memory>
#include <string>

#include "storage/backing.hpp"

namespace wv::storage {

/// A namespace of an NVMe over Fabrics target. Throws an `Error` that names the target.
std::shared_ptr<Backing> open_remote(const std::string& address, const RemoteOptions& options,
                                     const Settings& settings);

}  // namespace wv::storage
