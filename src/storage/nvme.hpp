// The layouts of NVMe 1.3 and NVMe over Fabrics 1.1 that both ends use. All are little-endian.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace wv::storage::nvme {

inline constexpr std::uint16_t kPort = 4420;
inline constexpr std::size_t kLongestNqn = 223;
inline constexpr std::string_view kDiscoveryNqn = "nqn.2014-08.org.nvmexpress.discovery";
inline constexpr std::uint32_t kAllNamespaces = 0xffff'ffff;
inline constexpr std::uint16_t kAnyController = 0xffff;
inline constexpr std::uint32_t kAdminDepth = 32;
inline constexpr std::size_t kIdentifySize = 4096;

/// An integer at a fixed place in a structure.
template <class Word>
struct Field {
  std::size_t at;

  Word operator()(std::span<const std::byte> bytes) const {
    std::uint64_t value = 0;
    for (std::size_t i = sizeof(Word); i-- > 0;) {
      value = value << 8 | std::to_integer<std::uint64_t>(bytes[at + i]);
    }
    return static_cast<Word>(value);
  }
  void set(std::span<std::byte> bytes, std::uint64_t value) const {
    for (std::size_t i = 0; i < sizeof(Word); ++i)
      bytes[at + i] = static_cast<std::byte>(value >> 8 * i);
  }
};
using U8 = Field<std::uint8_t>;
using U16 = Field<std::uint16_t>;
using U32 = Field<std::uint32_t>;
using U64 = Field<std::uint64_t>;

struct Text {
  std::size_t at;
  std::size_t size;
  char padding = '\0';

  std::string operator()(std::span<const std::byte> bytes) const {
    const std::string_view all(reinterpret_cast<const char*>(&bytes[at]), size);
    return std::string(all.substr(0, all.find('\0')));
  }
  void set(std::span<std::byte> bytes, std::string_view text) const {
    std::ranges::fill(bytes.subspan(at, size), static_cast<std::byte>(padding));
    std::ranges::copy(std::as_bytes(std::span(text.substr(0, size))), &bytes[at]);
  }
};

using Command = std::array<std::byte, 64>;
using Response = std::array<std::byte, 16>;

enum Opcode : std::uint8_t {
  kFlush = 0x00,
  kWrite = 0x01,
  kRead = 0x02,
  // On the admin queue.
  kGetLogPage = 0x02,
  kIdentify = 0x06,
  kAbort = 0x08,
  kSetFeatures = 0x09,
  kGetFeatures = 0x0a,
  kAsyncEvent = 0x0c,
  kKeepAlive = 0x18,
  kFabrics = 0x7f,
};
enum FabricsType : std::uint8_t { kSetProperty = 0, kConnect = 1, kGetProperty = 4 };
enum Property : std::uint32_t {
  kCapabilities = 0,
  kVersion = 8,
  kConfiguration = 0x14,
  kState = 0x1c
};
enum Feature : std::uint8_t {
  kWriteCache = 6,
  kQueueCount = 7,
  kEventMask = 0xb,
  kKeepAliveTime = 0xf
};
enum Subject : std::uint8_t {
  kNamespace = 0,
  kController = 1,
  kNamespaceList = 2,
  kNamespaceIds = 3
};

/// The status code with its type above it.
enum Status : std::uint16_t {
  kSuccess = 0,
  kInvalidOpcode = 0x01,
  kInvalidField = 0x02,
  kInternalError = 0x06,
  kInvalidNamespace = 0x0b,
  kSequenceError = 0x0c,
  kInvalidDataLength = 0x0f,
  kInvalidDescriptor = 0x11,
  kWriteProtected = 0x20,
  kOutOfRange = 0x80,
  kCapacityExceeded = 0x81,
  kTooManyEvents = 0x105,
  kInvalidLogPage = 0x109,
  kIncompatibleFormat = 0x180,
  kControllerBusy = 0x181,
  kInvalidParameter = 0x182,
  kInvalidHost = 0x184,
  kWriteFault = 0x280,
  kReadError = 0x281,
};

namespace command {
inline constexpr U8 kOpcode{0}, kFlags{1}, kFabricsType{4}, kDescriptorType{39};
inline constexpr U16 kId{2};
inline constexpr U32 kNamespace{4}, kKey{35}, kWord10{40}, kWord11{44}, kWord12{48};
inline constexpr U32 kLength{32};  ///< Its top byte is the key's, so set it first.
inline constexpr U64 kAddress{24}, kFirstBlock{40}, kPropertyValue{48}, kLogOffset{48};
inline constexpr U16 kFormat{40}, kQueue{42}, kLastEntry{44};  // Of a connect.
inline constexpr U16 kLastBlock{48};
inline constexpr std::uint8_t kUsesDescriptors = 0x40;
inline constexpr std::uint8_t kKeyed = 0x40, kKeyedToInvalidate = 0x4f;
inline constexpr std::uint32_t kLengthMask = 0xff'ffff, kForceUnitAccess = 1U << 30;
}  // namespace command

namespace response {
inline constexpr U64 kResult{0};
inline constexpr U16 kHead{8}, kQueue{10}, kId{12};
inline constexpr U16 kStatus{14};  ///< A `Status`, shifted left by one.
inline constexpr std::uint16_t kStatusMask = 0x7ff, kDoNotRetry = 0x4000;
}  // namespace response

namespace connect {
inline constexpr std::size_t kSize = 1024;
inline constexpr U16 kController{16};
inline constexpr Text kSubsystem{256, 256}, kHost{512, 256};
}  // namespace connect

namespace controller {
inline constexpr Text kSerial{4, 20, ' '}, kModel{24, 40, ' '}, kFirmware{64, 8, ' '};
inline constexpr Text kSubsystem{768, 256};
inline constexpr U8 kSharing{76}, kLargestTransfer{77}, kFirmwareSlots{260}, kLogAttributes{261};
inline constexpr U8 kCommandSizes{512}, kResponseSizes{513}, kWriteCache{525}, kDescriptors{1803};
inline constexpr U16 kId{78}, kKeepAliveUnit{320}, kMostCommands{514};
inline constexpr U32 kVersion{80}, kNamespaces{516}, kDescriptorSupport{536};
inline constexpr U32 kCommandCapsule{1792}, kResponseCapsule{1796};
}  // namespace controller

namespace space {
inline constexpr U64 kBlocks{0}, kCapacity{8}, kUsed{16};
inline constexpr U8 kFormat{26}, kSharing{30}, kAttributes{99};
inline constexpr std::size_t kFormats =
    128;  ///< Four bytes each: metadata size, and a power of two.
/// In the vendor's area, our target gives a file's exact size, behind a mark.
inline constexpr U64 kMark{384}, kExactSize{392};
inline constexpr std::uint64_t kOurMark = 0x657a'6973'656c'6966;
}  // namespace space

/// The private data of the connection manager's request, reply and rejection.
namespace admission {
inline constexpr std::size_t kSize = 32;
inline constexpr U16 kFormat{0}, kQueue{2}, kHostReceives{4}, kHostLastEntry{6}, kController{8};
inline constexpr U16 kTargetReceives{2}, kRefusal{2};
enum Refusal : std::uint8_t { kBadFormat = 2, kBadQueue = 3, kBadDepth = 4, kNoResources = 6 };
}  // namespace admission

}  // namespace wv::storage::nvme
