#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "link/shared_ring.hpp"

namespace wv::nic {

/// A ring to a lane of a NIC on this host. The queues that lead there own it together.
struct Outlet {
  base::SocketAddress peer;
  std::uint32_t peer_lane = 0;
  base::FileDescriptor socket;  ///< Carries nothing: each end learns from it that the other left.
  link::RingWriter ring;
};

/// One lane's share of the local path. It needs the lane's lock.
struct LocalRings {
  static constexpr std::size_t kMaxInlets = 256;

  void arm() const {
    for (const auto& inlet : inlets) inlet->arm();
    for (const auto& outlet : outlets) {
      if (const auto open = outlet.lock()) open->ring.arm();
    }
  }

  std::vector<std::unique_ptr<link::RingReader>> inlets;
  std::vector<std::weak_ptr<Outlet>> outlets;
  std::size_t queues = 0;   ///< That send through an outlet.
  bool found_full = false;  ///< Set by a queue that an outlet had no room for.
  std::array<link::Arrival, 32> arrivals{};
};

}  // namespace wv::nic
