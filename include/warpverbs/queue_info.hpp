// What a queue is asked to be, and what it says about itself.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "warpverbs/region.hpp"
#include "warpverbs/settings.hpp"
#include "warpverbs/status.hpp"
#include "warpverbs/timeout.hpp"
#include "warpverbs/wait_kind.hpp"

namespace wv {

struct QueueOptions {
  /// Operations that may be unfinished, from CPU threads and from kernels each. A post to a full
  /// queue waits for room. From 1 to `kMaxQueueDepth`.
  std::uint32_t depth = 1024;
  /// The same for receives.
  std::uint32_t receive_depth = 1024;
  ProtectionDomain domain{};
  Timeout timeout{};       ///< Overrides `Settings::timeout`.
  Timeout peer_timeout{};  ///< Overrides `Settings::peer_timeout`.
  std::string name{};      ///< Appears in wait reports and in the log.
};

struct QueueInfo {
  std::string name;
  std::uint32_t number = 0;
  Path path = Path::roce;
  std::string path_reason;  ///< Why this path was taken.
  std::string peer;         ///< Its address and port; empty before `connect`.
  std::uint32_t mtu = 0;    ///< Zero before `connect`.
  std::uint32_t lane = 0;
  std::uint32_t window = 0;  ///< The most packets that may be on their way by a rail.
  std::uint32_t rails = 1;   ///< Those that both ends have.
  Recovery recovery = Recovery::go_back_n;  ///< What the ends have agreed on.
};

/// A wait that has lasted over a millisecond and is still going on, or the last one that failed.
struct WaitReport {
  std::string queue_name;
  std::uint32_t queue_number = 0;
  bool in_kernel = false;
  WaitKind kind = WaitKind::completion;
  std::uint64_t wanted = 0;          ///< The ticket number or the signal value.
  std::uint64_t seen = 0;            ///< How far the tickets or the signal had come.
  std::uint64_t signal_address = 0;  ///< For `WaitKind::signal`.
  std::chrono::nanoseconds waited{0};
  Status status = Status::pending;  ///< `pending` while it goes on.

  /// The same as one sentence.
  std::string to_string() const;
};

}  // namespace wv
