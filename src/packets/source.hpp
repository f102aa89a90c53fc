// Where a port's packets come from, and where its frames go.
#pragma once

#include <sys/socket.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "packets/rules.hpp"
#include "warpverbs/packet_port.hpp"

namespace wv::packets {

/// The most packets that a source gives, or is given, at once.
inline constexpr std::size_t kBurst = 64;
inline constexpr std::uint32_t kDefaultSendSize = 9216;

inline std::uint64_t nanoseconds_of(std::int64_t seconds, std::int64_t nanoseconds) {
  return static_cast<std::uint64_t>(seconds) * 1'000'000'000 +
         static_cast<std::uint64_t>(nanoseconds);
}

/// The clock of packets' timestamps.
inline std::uint64_t wall_clock() {
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  return static_cast<std::uint64_t>(now.count());
}

/// What became of the first frames of a burst: so many were taken, and then so many refused.
struct Sent {
  std::size_t taken = 0;
  std::size_t refused = 0;
};

/// Only the port's thread calls it, but for `count`.
class Source {
 public:
  virtual ~Source() = default;

  /// The packets that have come, which stay valid until the next call.
  virtual std::span<const Packet> next() = 0;
  /// A frame's `timestamp` is the time that it was to be sent at, or zero.
  virtual Sent send(std::span<const Packet> frames) = 0;

  /// Lets no more packets in. `next` still gives those that have come.
  virtual void stop() = 0;
  /// Follows `stop`, once `next` has no more.
  virtual void finish() {}
  /// Called now and then, to find out whether the source has failed.
  virtual void check() {}
  /// Fills in `dropped_by_source`, and the rules' counters if the source runs the rules. Any
  /// thread may call it, but not during another call to it, `stop` or `finish`.
  virtual void count(PacketCounters& /*counters*/) {}

  PacketPortInfo info;           ///< `state` leaves `open` when it has no more to give.
  std::vector<int> descriptors;  ///< One becomes readable when packets come.
};

/// A file calls it before each wait for more bytes, and gives up if it returns false.
using KeepWaiting = std::function<bool()>;

// These compile the rules for their kind of packet, and throw `Error`.
std::unique_ptr<Source> open_interface(const PacketPortOptions& options, Rules& rules,
                                       LogLevel log);
std::unique_ptr<Source> open_udp(const PacketPortOptions& options, Rules& rules);
std::unique_ptr<Source> open_file(const PacketPortOptions& options, Rules& rules,
                                  std::chrono::nanoseconds timeout, KeepWaiting keep_waiting);

}  // namespace wv::packets
