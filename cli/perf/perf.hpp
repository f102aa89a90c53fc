#pragma once

#include "perf/flags.hpp"

namespace wv::cli {

/// `warpverbs perf`: results go to standard output, notes and progress to standard error.
void run_perf(const PerfFlags& flags);

}  // namespace wv::cli
