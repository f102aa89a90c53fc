// Joining: the part of the bootstrap that runs on the constructor's thread. Both functions throw
// `Error` with the cause, and tell the ranks that are waiting with them.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "warpverbs/world.hpp"
#include "world/channel.hpp"
#include "world/message.hpp"

namespace wv::world {

/// How long rank 0 has to answer `Overdue`, before it is taken to be stuck itself.
inline constexpr std::chrono::seconds kOverdueGrace(15);

struct Joined {
  Start start;
  std::string nic_address{};     ///< Empty when every rank is on this host.
  Channel uplink{};              ///< To the hub. Rank 0 has one too, so that it is no special case.
  std::vector<Channel> ranks{};  ///< On rank 0 only: the hub's ends, indexed by rank.
};

/// Rank 0 listens until every other rank has said hello, and no longer.
Joined join_as_root(const WorldOptions& options, const std::string& machine);

/// Any other rank finds rank 0 and waits to be started.
Joined join_as_member(const WorldOptions& options, const std::string& machine);

}  // namespace wv::world
