// What a congestion control algorithm must offer. The transport does the pacing.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>

#include "base/clock.hpp"

namespace wv::transport {

inline constexpr double kUnpaced = std::numeric_limits<double>::infinity();

/// What the transport has measured on a rail. Each is zero until it is known.
struct Observed {
  double sending_rate = 0;  ///< Bytes a second on the wire, lately.
  Duration round_trip{};    ///< Smoothed.
  std::uint32_t packet_size = 0;
};

/// Chooses the rate of one rail of one queue pair. It has no timers: every call brings the time,
/// which never falls. No call may allocate or throw.
class RateControl {
 public:
  virtual ~RateControl() = default;

  /// Bytes a second on the wire, above zero, or `kUnpaced`.
  virtual double rate(Time now) = 0;

  /// Once for each burst of packets.
  virtual void on_sent(std::uint64_t bytes, Time now) = 0;
  /// A congestion notification packet has come.
  virtual void on_notification(const Observed& observed, Time now) = 0;
  virtual void on_round_trip(Duration /*sample*/, Time /*now*/) {}
};

using MakeRateControl = std::function<std::unique_ptr<RateControl>()>;

}  // namespace wv::transport
