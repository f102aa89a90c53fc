// A received packet, and the limits of packet processing. docs/packets.md is the manual.
#pragma once

#include <cstddef>
#include <cstdint>

namespace wv {

inline constexpr std::uint32_t kMaxPacketSize = 256U << 10;  ///< Bytes; more is cut off.
inline constexpr std::uint32_t kMaxPacketQueues = 64;        ///< Of a port, in each direction.
inline constexpr std::uint32_t kMaxPacketDepth = 1U << 22;   ///< Of a queue or a `BatchRing`.
inline constexpr std::uint64_t kMaxPacketBuffer = 1U << 30;  ///< Bytes, of one queue or source.
inline constexpr std::uint64_t kMinPacketBuffer = 1U << 20;
inline constexpr std::uint32_t kMaxPacketRules = 64;
inline constexpr std::uint32_t kMaxFilterLength = 4096;            ///< Characters.
inline constexpr std::uint64_t kMaxSendDelay = 3'600'000'000'000;  ///< An hour, in nanoseconds.

/// Who makes the calls on one end of a packet queue.
enum class RunsOn : std::uint8_t { cpu, gpu };

/// What a packet begins with.
enum class LinkType : std::uint8_t {
  ethernet,
  raw_ip,
  linux_cooked,     ///< From `tcpdump -i any`.
  linux_cooked_v2,  ///< The same, since tcpdump 4.99.
  bsd_loopback,
};

/// A view of a packet's bytes. It owns nothing.
struct Packet {
  const std::byte* data = nullptr;
  std::uint32_t length = 0;       ///< Bytes at `data`.
  std::uint32_t wire_length = 0;  ///< More than `length` if the capture cut it short.
  std::uint64_t timestamp = 0;    ///< Nanoseconds since 1970, by the host's clock or the file's.
  std::uint32_t rule = 0;         ///< The index of the rule that steered it.
  LinkType link = LinkType::ethernet;
};

}  // namespace wv
