// What the settings mean for a queue pair on real sockets.
#pragma once

#include <chrono>

#include "transport/dcqcn.hpp"
#include "transport/network.hpp"
#include "warpverbs/settings.hpp"

namespace wv::nic {

/// One rail and go-back-N, which any RoCE peer has.
inline transport::Network standard_network(const Settings& settings) {
  // The burst makes up for a thread that wakes late, and lets packets share a system call.
  transport::Network network{.burst = std::chrono::microseconds(500)};
  if (settings.congestion_control == CongestionControl::dcqcn)
    network.rate_control = transport::dcqcn({});
  return network;
}

}  // namespace wv::nic
