// What the command found, and the two ways to print it.
#pragma once

#include <string>
#include <vector>

#include "packets/analysis.hpp"
#include "packets/request.hpp"

namespace wv::cli {

struct FlowRow {
  std::string protocol;  ///< A name, or IP's number for it.
  base::SocketAddress source;
  base::SocketAddress destination;
  bool is_v6 = false;
  Traffic traffic;

  /// An IPv6 address that maps an IPv4 one stays an IPv6 address.
  std::string name_of(const base::IpAddress& ip) const {
    return (is_v6 && ip.is_v4() ? "::ffff:" : "") + ip.to_string();
  }
};

struct PacketsReport {
  PacketPortInfo info;
  PacketCounters counters;
  Totals totals{};             ///< `flows` counts only those that were kept.
  std::vector<FlowRow> flows;  ///< Those to show, the largest first.

  double seconds() const {
    if (totals.all.packets == 0) return 0;
    return static_cast<double>(totals.last_time - ~totals.first_time_inverted) / 1e9;
  }
};

/// "queue 2", "queues 0-3" or "drop".
std::string action_of(const PacketRule& rule);

std::string packets_table(const PacketsRequest& request, const PacketsReport& report);
std::string packets_json(const PacketsRequest& request, const PacketsReport& report);

}  // namespace wv::cli
