// Reading a job's shape from the variables that its launcher sets.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "warpverbs/world.hpp"

namespace wv::world {

/// What a process can learn about how it was started.
struct Environment {
  std::map<std::string, std::string, std::less<>> variables;
  /// The command line of the process at the other end of `PMI_FD`. Hydra's proxy has mpiexec's
  /// host and port there, and no variable does.
  std::vector<std::string> pmi_server_arguments{};

  static Environment of_this_process();
};

/// `WorldOptions::from_environment`, but for the settings. It does no I/O.
WorldOptions options_from(const Environment& environment);

}  // namespace wv::world
