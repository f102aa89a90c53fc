// Which device, port and GID the verbs path uses.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "base/ip_address.hpp"
#include "verbs/library.hpp"
#include "warpverbs/settings.hpp"

namespace wv::verbs {

/// The software NIC, as `warpverbs run` offers it.
inline constexpr std::string_view kDropIn = "wv0";

struct Port {
  std::string device;
  std::uint8_t number = 0;
  std::uint8_t gid_index = 0;
  base::IpAddress gid;
  std::uint16_t lid = 0;   ///< Zero on Ethernet.
  bool needs_gid = false;  ///< Packets carry GIDs: on Ethernet, and on some InfiniBand ports.
  std::uint32_t mtu = 0;
  std::uint32_t max_message = 0;
  std::uint8_t traffic_class = 0;  ///< The device adds the ECN bits.
  std::uint8_t service_level = 0;
  std::string interface;  ///< Empty on InfiniBand.
  std::string why;        ///< Why this one of several; empty if there was no choice.
};

/// The best port that `settings` allow. `gpu` gives the PCI address of the GPU to be near, or
/// nothing; it is asked only if there is a choice. Throws an `Error` that says what is wrong with
/// each port.
Port choose_port(const Library& library, const Settings& settings,
                 const std::function<std::string()>& gpu);

/// Throws `Error`.
Owned<ibv_context> open_device(const Library& library, const std::string& name);

}  // namespace wv::verbs
