#pragma once

#include "command.hpp"

namespace wv::cli {

/// `warpverbs serve`: an NVMe over Fabrics target, which runs until it is told to stop.
Command serve_command();

}  // namespace wv::cli
