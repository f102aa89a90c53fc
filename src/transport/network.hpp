// What a queue pair knows of the network between it and its peer.
#pragma once

#include <chrono>
#include <cstdint>

#include "base/clock.hpp"
#include "transport/rate_control.hpp"

namespace wv::transport {

class PacketPool;

struct Network {
  /// Ways to the peer, each of which keeps its own packets in order. Several need a `pool`.
  std::uint32_t rails = 1;
  std::uint32_t first_rail = 0;  ///< Preferred while it is no busier than the others.
  /// Holds packets that come early, which makes recovery selective. The peer must have one too.
  /// It must outlive the queue pair. Without one, recovery is go-back-N.
  PacketPool* pool = nullptr;
  MakeRateControl rate_control{};  ///< Without it nothing is paced.
  /// How far a paced sender that was called late may catch up.
  Duration burst = std::chrono::microseconds(100);
  /// The least time between two congestion notifications on a rail.
  Duration notification_interval = std::chrono::microseconds(50);
};

/// How a packet came.
struct Origin {
  std::uint32_t rail = 0;
  bool marked = false;  ///< With ECN's "congestion experienced".
};

}  // namespace wv::transport
