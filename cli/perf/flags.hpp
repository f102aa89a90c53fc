#pragma once

#include <optional>
#include <string>

namespace wv::cli {

/// The command line of `warpverbs perf`, as it was typed.
struct PerfFlags {
  using Text = std::optional<std::string>;

  Text test, preset;
  Text from, memory, path;
  Text size, queues, iterations, batch, depth;
  Text scope, signal, post, warps, run;
  Text listen, connect;
  Text file, file_size, route, target, nqn, namespace_id;  ///< For storage tests, as is `direct`.
  bool direct = false;
  bool verify = false;
  bool json = false;
};

}  // namespace wv::cli
