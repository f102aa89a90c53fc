// From flags to the list of measurements, with every default filled in.
#pragma once

#include <string>
#include <vector>

#include "perf/case.hpp"
#include "perf/flags.hpp"

namespace wv::cli {

struct Plan {
  std::vector<Case> cases;
  std::string note;  ///< Says so, and why, when the defaults fell back on the CPU.
};

/// Throws `Error` for a bad flag, and for one that needs a GPU when none is usable.
Plan make_plan(const PerfFlags& typed);

/// Throws `Error` unless `--path` is absent or names a path that this release has.
void check_path(const PerfFlags& flags);

/// Whether any flag is given that shapes the measurements.
bool has_test_flags(const PerfFlags& flags);

}  // namespace wv::cli
