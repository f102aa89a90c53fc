// Frames from the far end of the test's link to its near end.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "warpverbs/packet_checksums.hpp"

namespace wv::test {

using Frame = std::vector<std::byte>;

inline constexpr std::uint32_t kUdpHeaders = 42;

/// UDP from 10.9.0.1 to 10.9.0.2, of `size` bytes in all. Its payload begins with `number`, if
/// there is room, and the rest follows from that.
inline Frame udp_frame(std::uint32_t number, std::uint32_t size = 64, std::uint16_t to_port = 5000,
                       std::uint16_t from_port = 4000) {
  Frame frame(size);
  std::byte* at = frame.data();
  for (const std::uint32_t word :
       {0x02000000U, 0x00020200U, 0x00000001U, 0x08004500U, (size - 14) << 16, 0x00004011U,
        0x00000a09U, 0x00010a09U, 0x00020000U | from_port,
        std::uint32_t{to_port} << 16 | (size - 34)}) {
    store_be32(at, word);
    at += 4;
  }
  for (std::uint32_t i = kUdpHeaders; i < size; ++i)
    frame[i] = static_cast<std::byte>(number + i * 7);
  if (size >= kUdpHeaders + 4) store_be32(&frame[kUdpHeaders], number);
  fill_checksums(frame.data(), size);
  return frame;
}

inline Packet packet_of(const Frame& frame) {
  const auto size = static_cast<std::uint32_t>(frame.size());
  return {frame.data(), size, size};
}

}  // namespace wv::test
