// The ways to the peer: how much each may carry, how fast, and whether it works.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "transport/network.hpp"
#include "transport/pacer.hpp"
#include "transport/round_trip.hpp"
#include "transport/window.hpp"
#include "transport/work.hpp"
#include "wire/packet.hpp"

namespace wv::transport {

/// A bit for each rail.
using RailSet = std::uint32_t;

/// The payload of a rail's test, and of the answer.
inline constexpr std::array<std::byte, wire::kMaxMtu> kTestPayload{};

struct Rail {
  static constexpr Position kUntimed = ~Position{0};

  Pacer pacer;
  Window window{};
  RoundTrip round_trip{};
  Position timed = kUntimed;  ///< One packet at a time measures the round trip.
  Time timed_at{};
  bool probed = false;  ///< Since then, so the answer may be the probe's.

  bool suspended = false;
  std::uint32_t unanswered_tests = 0;
  Time next_test{};

  Time marked_at = kNever;  ///< Of a mark that the peer has not been told of.
  Time next_notification{};

  void time(Position position, Time now) {
    if (timed != kUntimed) return;
    timed = position;
    timed_at = now;
    probed = false;
  }
  void end_timing(Time now);
};

class Rails {
 public:
  /// Allocates, so it belongs to set-up.
  void start(const Network& network);
  void open_windows(std::uint32_t limit);

  std::uint32_t count() const { return count_; }
  bool several() const { return count_ > 1; }
  Rail& operator[](std::uint32_t rail) { return rails_[rail]; }
  const Rail& operator[](std::uint32_t rail) const { return rails_[rail]; }
  auto begin() { return rails_.begin(); }
  auto end() { return rails_.end(); }

  /// A response takes the rail of its request, which was working a moment ago.
  std::uint32_t for_responses() const { return for_responses_; }
  void respond_on(std::uint32_t rail) { for_responses_ = rail; }
  /// A repeated request suggests that some rail loses responses, so each that brings one gets the
  /// next acknowledgement.
  void on_repeat() { repeated_on_ |= 1U << for_responses_; }
  RailSet take_for_acknowledgement() {
    return std::exchange(repeated_on_, 0) | 1U << for_responses_;
  }

  /// The slowest working rail's `RoundTrip::bound`.
  Duration longest_round_trip() const;

  void on_mark(std::uint32_t rail, Time now);
  bool has_marks() const { return has_marks_; }
  /// The rails on which a congestion notification must go now.
  RailSet take_notifications(Time now);

  /// A response has come by this rail, so it works both ways.
  void on_heard(std::uint32_t rail);
  RailSet suspended() const { return suspended_; }
  /// At a timeout, after which every rail is tested. Suspends those that did not answer the last
  /// test while another did, and returns them. A pause of all rails thus suspends none.
  RailSet on_timeout(Time now);
  /// The suspended rails that are due for a test. `failures` counts those that now seem lost.
  RailSet take_tests(Time now, std::uint64_t& failures);

 private:
  std::vector<Rail> rails_;
  std::uint32_t count_ = 0;
  std::uint32_t for_responses_ = 0;
  std::uint32_t window_limit_ = 1;
  RailSet suspended_ = 0;
  RailSet repeated_on_ = 0;
  Duration notification_interval_{};
  bool has_marks_ = false;
};

}  // namespace wv::transport
