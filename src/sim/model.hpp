// What a simulation is told. Rates are bytes a second on the wire.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

#include "base/clock.hpp"
#include "transport/attributes.hpp"
#include "transport/rate_control.hpp"

namespace wv::sim {

inline constexpr double kGigabit = 1e9 / 8;

/// Each host has one NIC on each rail. Rail i of a group of hosts shares a leaf switch, and every
/// leaf has one link to every spine.
struct Topology {
  std::uint32_t hosts = 2;
  std::uint32_t rails = 1;
  std::uint32_t hosts_per_leaf = 32;
  std::uint32_t spines = 32;

  /// NICs are numbered by host, then by rail.
  std::uint32_t nics() const { return hosts * rails; }
  std::uint32_t leaves() const { return (hosts + hosts_per_leaf - 1) / hosts_per_leaf * rails; }
  std::uint32_t leaf_of(std::uint32_t nic) const {
    return nic / rails / hosts_per_leaf * rails + nic % rails;
  }
};

/// RED on the depth of an egress queue. Equal thresholds make it a step.
struct Marking {
  std::uint64_t least = 5 << 10;   ///< Kmin.
  std::uint64_t most = 200 << 10;  ///< Kmax: above it every packet is marked.
  double probability = 0.01;       ///< Pmax.
  bool on_arrival = false;         ///< As Linux does. Switches mark as a packet leaves.
};

struct FlowControl {
  bool enabled = true;
  /// The bytes from one port at which a switch pauses it. It always does so once that port holds
  /// more than the shared buffer has free.
  std::optional<std::uint64_t> threshold{};
  /// For each port, beside the shared buffer. By default, all that can follow a pause.
  std::optional<std::uint64_t> headroom{};
};

struct FabricModel {
  Topology topology{};
  double link_rate = 40 * kGigabit;
  std::optional<double> bottleneck{};             ///< The rate of the links to host 0.
  Duration delay = std::chrono::microseconds(1);  ///< Of each link, one way.
  std::uint32_t mtu = 1024;
  std::uint64_t buffer = 6 << 20;  ///< That the ports of a switch share.
  Marking marking{};
  FlowControl flow_control{};
  double loss = 0;  ///< Of each packet, once on its way.
  std::uint64_t seed = 1;
};

struct TransportModel {
  transport::MakeRateControl rate_control{};
  bool selective_repeat = true;
  std::uint32_t window = transport::kMaxWindow;
  /// A host serves a deadline up to this late, and then catches up, as software does.
  Duration burst{};
};

struct Model {
  FabricModel fabric{};
  TransportModel transport{};
};

}  // namespace wv::sim
