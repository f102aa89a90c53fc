// `warpverbs stat`: what the queues of a running process are doing.
#pragma once

#include <optional>
#include <string>

namespace wv::cli {

/// As they were typed.
struct StatFlags {
  std::optional<std::string> pid, interval, count, timeout;
  bool json = false;
  bool prometheus = false;
};

/// Prints to standard output. Throws `Error`.
void run_stat(const StatFlags& flags);

}  // namespace wv::cli
