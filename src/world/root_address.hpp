#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace wv::world {

inline constexpr std::size_t kMaxRootHosts = 16;

/// How many of `kRootPorts` a job may use. Rank 0 holds one only until its ranks have joined.
inline constexpr std::uint32_t kDerivedPorts = 8;

/// Where rank 0 may be found: `WorldOptions::root`, taken apart.
struct RootAddress {
  std::vector<std::string> hosts;
  /// In the order that rank 0 tries them. Several only when the job's name can tell jobs apart.
  std::vector<std::uint16_t> ports;

  /// Throws `Error` for anything but "host[,host...][:port]". It looks up no name.
  static RootAddress parse(std::string_view root, std::string_view job);

  /// "gpu01 (TCP port 4791)", for messages.
  std::string to_string() const;
};

/// The same on every host and in every build, unlike `std::hash`.
std::uint32_t stable_hash(std::string_view text);

}  // namespace wv::world
