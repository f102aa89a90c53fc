// How the network is asked to treat a packet.
#pragma once

#include <cstdint>

#include "warpverbs/settings.hpp"

namespace wv::link {

struct TrafficClass {
  static constexpr std::uint8_t kEcnMask = 3;
  static constexpr std::uint8_t kEcnCapable = 2;  ///< ECT(0).
  static constexpr std::uint8_t kCongested = 3;

  std::uint8_t byte = 0;      ///< Of the IP header: the DSCP, and below it ECN.
  std::uint8_t priority = 0;  ///< Of the socket, which picks the device's queue and the VLAN's.

  bool operator==(const TrafficClass&) const = default;
};

TrafficClass data_class(const Settings& settings);
TrafficClass notification_class(const Settings& settings);

/// For all that the socket sends from now on. Returns the `errno`, or zero.
int set_traffic_class(int socket, bool ipv4, TrafficClass traffic_class);

/// Throws `Error` if this process may not use both classes of the settings.
void require_traffic_classes(const Settings& settings, bool ipv4);

}  // namespace wv::link
