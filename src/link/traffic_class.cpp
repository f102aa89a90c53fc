#include "link/traffic_class.hpp"

#include <netinet/in.h>

#include <algorithm>
#include <cerrno>
#include <optional>

#include "base/fail.hpp"
#include "link/socket.hpp"

namespace wv::link {
namespace {

/// Higher ones need CAP_NET_ADMIN.
constexpr std::uint32_t kHighestOrdinaryPriority = 6;

/// Switches and NICs by default take a DSCP's top three bits as its priority.
TrafficClass class_of(std::uint32_t dscp, std::optional<std::uint32_t> priority, bool ecn) {
  return {
      static_cast<std::uint8_t>(dscp << 2 | (ecn ? TrafficClass::kEcnCapable : 0)),
      static_cast<std::uint8_t>(priority.value_or(std::min(dscp / 8, kHighestOrdinaryPriority)))};
}

}  // namespace

TrafficClass data_class(const Settings& settings) {
  return class_of(settings.dscp, settings.priority,
                  settings.congestion_control != CongestionControl::off);
}

TrafficClass notification_class(const Settings& settings) {
  return class_of(settings.notification_dscp, settings.notification_priority, false);
}

int set_traffic_class(int socket, bool ipv4, TrafficClass traffic_class) {
  // In this order, since IP_TOS also changes the priority.
  const bool done = (ipv4 ? set_option(socket, IPPROTO_IP, IP_TOS, traffic_class.byte)
                          : set_option(socket, IPPROTO_IPV6, IPV6_TCLASS, traffic_class.byte)) &&
                    set_option(socket, SOL_SOCKET, SO_PRIORITY, traffic_class.priority);
  return done ? 0 : errno;
}

void require_traffic_classes(const Settings& settings, bool ipv4) {
  const base::FileDescriptor socket = open_udp_socket(ipv4);
  const auto require = [&](TrafficClass wanted, const char* variable) {
    if (set_traffic_class(socket.get(), ipv4, wanted) != EPERM) return;
    base::fail("{}: socket priority {} needs CAP_NET_ADMIN. Use 0 to {}.", variable,
               wanted.priority, kHighestOrdinaryPriority);
  };
  require(data_class(settings), "WARPVERBS_PRIORITY");
  require(notification_class(settings), "WARPVERBS_NOTIFICATION_PRIORITY");
}

}  // namespace wv::link
