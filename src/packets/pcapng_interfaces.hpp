// libpcap refuses a pcapng file whose interfaces differ in snap length, or that has two for raw IP.
// mergecap and dumpcap write such files, so their interfaces are made alike on the way to libpcap.
#pragma once

#include <pcap/pcap.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

namespace wv::packets {

class PcapngInterfaces {
 public:
  /// Takes a file's bytes in order, in pieces of any size. It leaves other formats as they are.
  void make_alike(std::span<char> bytes) {
    for (std::size_t i = 0; i < bytes.size() && is_pcapng_;) {
      std::size_t step = 1;
      if (at_ < kEditedSize) {
        visit(bytes[i]);
      } else {
        step = std::min<std::size_t>(length_ - at_, bytes.size() - i);
      }
      i += step;
      at_ += static_cast<std::uint32_t>(step);
      if (at_ == length_) at_ = 0;
    }
  }

  /// Whether the bytes so far are a whole pcapng file with no interface, and so with no packet.
  bool are_none() const { return is_pcapng_ && in_section_ && at_ == 0 && !has_interface_; }

 private:
  // A block begins with its type and length. A section's goes on with a mark of the byte order, and
  // an interface's with the link type, two spare bytes and the snap length.
  static constexpr std::uint32_t kSection = 0x0a0d0d0a, kInterface = 1;
  static constexpr std::uint32_t kLeastSize = 12, kEditedSize = 16;
  static constexpr char kRawIpInFiles = 101;

  std::uint32_t word(std::size_t offset) const {
    std::uint32_t value = 0;
    for (std::size_t i = 0; i < 4; ++i) value = value << 8 | head_[offset + (is_big_ ? i : 3 - i)];
    return value;
  }

  void visit(char& byte) {
    head_[at_] = static_cast<std::uint8_t>(byte);
    if (at_ >= 8 && word(0) == kInterface) {
      has_interface_ = true;
      // libpcap compares the file's number for a link type with its own.
      if (at_ == (is_big_ ? 9U : 8U) && byte == kRawIpInFiles) byte = DLT_RAW;
      if (at_ >= 12) byte = 0;  // No limit.
    }
    if (at_ != kLeastSize - 1) return;
    if (word(0) == kSection) {
      in_section_ = true;
      is_big_ = head_[8] == 0x1a;
    }
    length_ = word(4);
    is_pcapng_ = in_section_ && length_ >= kLeastSize;
  }

  std::array<std::uint8_t, kEditedSize> head_{};
  std::uint32_t at_ = 0;  ///< In the block.
  std::uint32_t length_ = kLeastSize;
  bool is_pcapng_ = true;  ///< Until the bytes show otherwise.
  bool in_section_ = false;
  bool is_big_ = false;
  bool has_interface_ = false;
};

}  // namespace wv::packets
