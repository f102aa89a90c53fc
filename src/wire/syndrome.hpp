// The syndrome byte of an acknowledgement.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>

namespace wv::wire {

enum class AckKind : std::uint8_t { ack = 0, rnr_nak = 1, reserved = 2, nak = 3 };

enum class NakCode : std::uint8_t {
  sequence_error = 0,
  invalid_request = 1,
  remote_access_error = 2,
  remote_operation_error = 3,
};

struct Syndrome {
  std::uint8_t bits = 0x1f;  ///< An ACK that gives no credit count.

  static constexpr Syndrome ack() { return {}; }
  static constexpr Syndrome rnr_nak(std::uint8_t timer) {
    return {static_cast<std::uint8_t>(0x20 | (timer & 0x1f))};
  }
  static constexpr Syndrome nak(NakCode code) {
    return {static_cast<std::uint8_t>(0x60 | static_cast<std::uint8_t>(code))};
  }

  constexpr AckKind kind() const { return static_cast<AckKind>((bits >> 5) & 3); }
  constexpr NakCode nak_code() const { return static_cast<NakCode>(bits & 0x1f); }

  /// How long an RNR NAK asks the requester to wait. Code 0 is the longest.
  constexpr std::chrono::microseconds rnr_delay() const {
    constexpr std::array<std::uint32_t, 32> kMicroseconds = {
        655360, 10,    20,    30,    40,    60,     80,     120,    160,    240,   320,
        480,    640,   960,   1280,  1920,  2560,   3840,   5120,   7680,   10240, 15360,
        20480,  30720, 40960, 61440, 81920, 122880, 163840, 245760, 327680, 491520};
    return std::chrono::microseconds(kMicroseconds[bits & 0x1f]);
  }

  constexpr bool operator==(const Syndrome&) const = default;
};

}  // namespace wv::wire
