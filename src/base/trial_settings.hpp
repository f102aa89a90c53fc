#pragma once

#include "warpverbs/settings.hpp"

namespace wv::base {

/// Adds `WARPVERBS_FAULTS` and `WARPVERBS_CAPTURE` where the settings have none of their own, so
/// that they act on a program that does not read the environment. Throws `Error` for a bad value.
Settings with_faults_and_capture(Settings settings);

}  // namespace wv::base
