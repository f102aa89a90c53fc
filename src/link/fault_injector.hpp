#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "link/fault_dice.hpp"
#include "link/route.hpp"
#include "link/sender.hpp"
#include "wire/packet.hpp"

namespace wv::link {

/// Stands in front of a `Sender`, and does to each packet what the dice say.
class FaultInjector {
 public:
  FaultInjector(const Faults& faults, std::uint64_t stream, Sender& sender)
      : dice_(faults, stream), sender_(sender) {}

  /// A reordered packet is held until the next one has gone, or until `release`.
  bool send(const Route& route, const wire::Headers& headers, std::span<const std::byte> payload);

  /// Passes on the held packet, if there is one. Returns as `send`.
  bool release();

 private:
  struct Victim {
    Route route;
    wire::Headers headers;
    std::span<const std::byte> payload;
    Fate fate;
  };

  bool pass_on(const Victim& victim);

  FaultDice dice_;
  Sender& sender_;
  std::optional<Victim> held_;
  std::array<std::byte, wire::kMaxMtu> held_payload_{};
};

}  // namespace wv::link
