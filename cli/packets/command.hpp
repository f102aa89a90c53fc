// `warpverbs packets`. docs/packets.md describes it.
#pragma once

#include "../command.hpp"

namespace wv::cli {

Command packets_command();

}  // namespace wv::cli
