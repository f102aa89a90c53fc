// What a queue pair is told at each step of its set-up.
#pragma once

#include <cstdint>
#include <optional>

#include "base/clock.hpp"
#include "transport/network.hpp"
#include "warpverbs/region.hpp"
#include "wire/opcode.hpp"
#include "wire/psn.hpp"

namespace wv::memory {
class WindowTable;
}

namespace wv::transport {

class SharedReceiveQueue;
using wire::Service;

inline constexpr std::uint32_t kMaxReads = 256;    ///< Reads and atomics in flight.
inline constexpr std::uint32_t kMaxWindow = 4096;  ///< Packets.
inline constexpr std::uint8_t kRetryForEver = 7;   ///< For `rnr_retry` only.

struct Capacity {
  std::uint32_t sends = 256;
  std::uint32_t receives = 256;
};

/// What a queue pair is for its whole life. Whatever it points to must outlive the queue pair.
struct Profile {
  Service service = Service::reliable;
  std::uint32_t number = 0;  ///< Its own: the source of its datagrams, the owner of its windows.
  SharedReceiveQueue* shared_receives = nullptr;
  memory::WindowTable* windows = nullptr;
  /// Keeps hardware's order, on which some verbs programs rely: a send completes before the
  /// receive of its reply. Once receives are in use, an acknowledgement goes at once, and first.
  bool prompt = false;
};

struct Protection {
  ProtectionDomain domain{};
  Access access = Access::all;  ///< What the peer may ask for, whatever a region allows.
  std::uint32_t queue_key = 0;  ///< For datagrams. Queue pair 1 has its well-known one instead.
};

struct ReceiveAttributes {
  std::uint32_t peer_queue = 0;
  wire::Psn first_psn{};         ///< The peer's first.
  std::uint32_t mtu = 1024;      ///< For datagrams, the port's; they need nothing else from here.
  std::uint32_t max_reads = 16;  ///< `max_dest_rd_atomic`.
  std::uint8_t rnr_timer = 12;   ///< The code in an RNR NAK.
  /// If above `rnr_timer`, RNR NAKs in a row ask for ever longer waits, up to this code.
  std::uint8_t longest_rnr_timer = 0;
  Network network{};  ///< Only a reliable connection uses more than its defaults.
};

/// Deadlines that take the place of the two retry counts.
struct Patience {
  Duration silence{};  ///< Timeouts, which back off, may add up to this: then `peer_dead`.
  Duration stall{};    ///< A live peer, or the local GPU, may hold a request up for this long.
};

struct SendAttributes {
  wire::Psn first_psn{};
  std::uint8_t timeout = 14;  ///< 4.096 us times 2 to this power; zero for none.
  std::uint8_t retry_count = 7;
  std::uint8_t rnr_retry = kRetryForEver;
  std::uint32_t max_reads = 16;  ///< `max_rd_atomic`.
  std::uint32_t window =
      128;  ///< The most packets on their way by a rail, read responses included.
  std::optional<Patience> patience{};
};

/// The attributes that can change after set-up. The last four need a drained send queue.
struct Adjustment {
  std::optional<Access> access{};
  std::optional<std::uint32_t> queue_key{};
  std::optional<std::uint8_t> rnr_timer{};
  std::optional<std::uint32_t> max_peer_reads{};  ///< `max_dest_rd_atomic`.
  std::optional<std::uint8_t> timeout{};
  std::optional<std::uint8_t> retry_count{};
  std::optional<std::uint8_t> rnr_retry{};
  std::optional<std::uint32_t> max_reads{};
};

constexpr Duration timeout_duration(std::uint8_t code) {
  return Duration(std::int64_t{4096} << code);
}

}  // namespace wv::transport
