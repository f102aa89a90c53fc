// The command's flags, and what they ask for.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/ip_address.hpp"
#include "packets/command.hpp"
#include "warpverbs/packet_port.hpp"

namespace wv::cli {

struct PacketsRequest {
  struct Search {
    std::string typed;
    std::string bytes;
    bool is_hex = false;
  };

  PacketPortOptions port;
  std::string why_no_gpu;  ///< If none was asked for, and none can be used.
  std::vector<Search> patterns;
  std::optional<base::IpAddress> ping_address;
  std::optional<std::chrono::nanoseconds> duration;
  std::uint64_t max_flows = 1U << 20;
  std::uint64_t flows_shown = 20;
  bool json = false;
};

std::vector<Flag> packets_flags();

/// Throws an `Error` that names the flag.
PacketsRequest packets_request(const GivenFlags& given);

}  // namespace wv::cli
