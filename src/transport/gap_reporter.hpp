#pragma once

#include <array>
#include <cstdint>

#include "transport/early_packets.hpp"
#include "transport/turn.hpp"
#include "warpverbs/limits.hpp"
#include "wire/gap_report.hpp"

namespace wv::transport {

/// Tells the peer which requests have come early. Each run is reported, on its own rail, before any
/// that came after it there. The peer thus knows that what it sent in between is lost.
class GapReporter {
 public:
  explicit GapReporter(Context& context) : context_(context) {}

  void on_early(const wire::Headers& request, std::uint32_t rail);
  /// Shows that the rail which brought this repeated request works.
  void echo(const wire::Packet& request, std::uint32_t rail);
  void ask_to_go_back() { goes_back_ = true; }

  bool has_due() const { return due_count_ != 0 || echoes_ != 0 || goes_back_; }
  void transmit(Turn& turn, const EarlyPackets& early, wire::Psn expected);

 private:
  /// The latest packets to have come early by a rail.
  struct Run {
    wire::Psn last;
    bool unreported = false;
    bool due = false;  ///< An earlier part of it is.
  };
  struct Due {
    wire::Psn last;
    std::uint32_t rail = 0;
  };

  void make_due(std::uint32_t rail);
  void send(Turn& turn, std::uint32_t rail, wire::Psn expected, wire::GapReport report);

  Context& context_;
  std::array<Run, kMaxRails> runs_{};
  std::array<Due, 64> due_{};
  std::uint32_t due_count_ = 0;
  RailSet echoes_ = 0;
  RailSet tested_ = 0;  ///< Those that brought a test, whose answer is a full packet.
  wire::Psn test_;
  bool goes_back_ = false;
};

}  // namespace wv::transport
