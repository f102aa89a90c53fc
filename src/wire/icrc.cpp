// The ICRC is Ethernet's CRC-32 over eight bytes of ones, the IP and UDP headers and the packet,
// with the fields that may change on the way set to ones.
//
// A CRC is linear, so each field that differs between the packets of a flow adds its own term to
// the register. Tables hold those terms as they stand at the first byte of the packet, which can
// then be summed where it lies, in one call, with no pseudo-header built and no byte masked.
#include "wire/icrc.hpp"

#include <isa-l/crc.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "wire/packet.hpp"

namespace wv::wire {
namespace {

// Polynomials are bit-reflected: the top bit is the coefficient of x^0.
constexpr std::uint32_t kPolynomial = 0xedb88320;
constexpr std::uint32_t kOne = 0x80000000;

constexpr std::size_t kLinkHeaderSize = 8;
constexpr std::size_t kMaskedByte = 4;  // Of the base header: the congestion marks.

// How many bytes before the packet each field starts.
constexpr std::size_t kUdpLengthDistance = 4;
constexpr std::size_t kIpv4LengthDistance = kUdpHeaderSize + kIpv4HeaderSize - 2;
constexpr std::size_t kIpv4IdDistance = kUdpHeaderSize + kIpv4HeaderSize - 4;
constexpr std::size_t kIpv6LengthDistance = kUdpHeaderSize + kIpv6HeaderSize - 4;

std::uint32_t times_x(std::uint32_t value) {
  return (value >> 1) ^ ((0 - (value & 1)) & kPolynomial);
}

// The register that `bytes` zero bytes would turn into `value`.
std::uint32_t rewound(std::uint32_t value, std::size_t bytes) {
  for (std::size_t bit = 0; bit < 8 * bytes; ++bit) {
    value = (value & kOne) != 0 ? (value ^ kPolynomial) << 1 | 1 : value << 1;
  }
  return value;
}

std::uint32_t multiply(std::uint32_t left, std::uint32_t right) {
  std::uint32_t product = 0;
  for (int bit = 31; bit >= 0; --bit, right = times_x(right)) {
    product ^= (0 - ((left >> bit) & 1)) & right;
  }
  return product;
}

// ISA-L's AVX routines return with the upper halves of the vector registers in use. Until they are
// cleared, recent Intel cores pay hundreds of cycles at each change between SSE and AVX code.
void leave_vector_code() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx")) {
    asm volatile("vzeroupper" ::
                     : "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8",
                       "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");
  }
#endif
}

// ISA-L takes and returns the register inverted, and does not write through its pointer.
std::uint32_t extend(std::uint32_t crc, std::span<const std::byte> bytes) {
  crc = crc32_gzip_refl(crc, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
  leave_vector_code();
  return crc;
}

// The term of a 16-bit field that starts `distance` bytes before the packet.
std::uint32_t term(std::size_t value, std::size_t distance) {
  std::array<std::byte, kIpv6LengthDistance> bytes{};
  store(bytes.data(), static_cast<std::uint16_t>(value));
  return ~extend(~0U, std::span(bytes).first(distance));
}

}  // namespace

struct Icrc::Tables {
  // Indexed by the words that the ICRC covers.
  using BySize = std::array<std::uint32_t, kMaxPacketSize / 4>;
  using ByByte = std::array<std::uint32_t, 256>;

  BySize ipv4_lengths{};
  BySize ipv6_lengths{};
  BySize back_to_id{};  // The power of x that takes the final register back to the ID field.
  ByByte id_high{};
  ByByte id_low{};
  ByByte mask{};  // Turns the masked byte into ones.

  Tables() {
    std::uint32_t power = rewound(kOne, kIpv4IdDistance);
    for (std::size_t words = 0; words < back_to_id.size(); ++words, power = rewound(power, 4)) {
      const std::size_t udp_length = kUdpHeaderSize + 4 * words + kIcrcSize;
      const std::uint32_t udp = term(udp_length, kUdpLengthDistance);
      ipv4_lengths[words] = udp ^ term(kIpv4HeaderSize + udp_length, kIpv4LengthDistance);
      ipv6_lengths[words] = udp ^ term(udp_length, kIpv6LengthDistance);
      back_to_id[words] = power;
    }
    for (std::uint32_t byte = 0; byte < mask.size(); ++byte) {
      id_high[byte] = term(byte << 8, kIpv4IdDistance);
      id_low[byte] = term(byte, kIpv4IdDistance);
      mask[byte] = rewound(byte ^ 0xff, kMaskedByte);
    }
  }

  static const Tables& get() {
    static const Tables tables;
    return tables;
  }
};

Icrc::Icrc(const base::SocketAddress& source, const base::SocketAddress& destination)
    : tables_(&Tables::get()), ipv4_(source.ip.is_v4()) {
  // Up to the addresses. IPv4: version, service, length, ID, don't-fragment, TTL, UDP, checksum.
  // IPv6: version, class and flow label, length, UDP, hop limit.
  constexpr auto kIpv4Start =
      std::to_array<std::uint8_t>({0x45, 0xff, 0, 0, 0, 0, 0x40, 0, 0xff, 17, 0xff, 0xff});
  constexpr auto kIpv6Start = std::to_array<std::uint8_t>({0x6f, 0xff, 0xff, 0xff, 0, 0, 17, 0xff});

  std::array<std::byte, kLinkHeaderSize + kIpv6HeaderSize + kUdpHeaderSize> prefix{};
  std::byte* at = std::fill_n(prefix.data(), kLinkHeaderSize, std::byte{0xff});
  const auto append = [&at](std::span<const std::uint8_t> bytes) {
    std::memcpy(at, bytes.data(), bytes.size());
    at += bytes.size();
  };
  if (ipv4_) {
    append(kIpv4Start);
    append(std::span(source.ip.bytes).last(4));
    append(std::span(destination.ip.bytes).last(4));
  } else {
    append(kIpv6Start);
    append(source.ip.bytes);
    append(destination.ip.bytes);
  }
  store(at, source.port);
  store(at + 2, destination.port);
  store<std::uint16_t>(at + 6, 0xffff);  // The UDP checksum.
  flow_ = extend(0, {prefix.data(), at + kUdpHeaderSize});
}

std::uint32_t Icrc::start(std::size_t covered, std::byte masked, std::uint16_t ip_id) const {
  const std::uint32_t crc = flow_ ^ tables_->mask[static_cast<std::uint8_t>(masked)];
  if (!ipv4_) return crc ^ tables_->ipv6_lengths[covered / 4];
  return crc ^ tables_->ipv4_lengths[covered / 4] ^ tables_->id_high[ip_id >> 8] ^
         tables_->id_low[ip_id & 0xff];
}

std::uint32_t Icrc::compute(std::span<const std::byte> headers, std::span<const std::byte> payload,
                            std::uint16_t ip_id) const {
  static constexpr std::array<std::byte, 3> kZeros{};
  const std::size_t padding = padding_for(payload.size());
  const std::size_t covered = headers.size() + payload.size() + padding;
  std::uint32_t crc = extend(start(covered, headers[kMaskedByte], ip_id), headers);
  if (!payload.empty()) crc = extend(crc, payload);
  if (padding != 0) crc = extend(crc, std::span(kZeros).first(padding));
  return crc;
}

std::uint32_t Icrc::mismatch(std::span<const std::byte> packet, std::uint16_t ip_id) const {
  const std::size_t covered = packet.size() - kIcrcSize;
  return extend(start(covered, packet[kMaskedByte], ip_id), packet.first(covered)) ^
         load<std::uint32_t, std::endian::little>(&packet[covered]);
}

std::optional<std::uint16_t> Icrc::verify(std::span<const std::byte> packet,
                                          std::uint16_t likely_id) const {
  if (!is_packet_size(packet.size())) return std::nullopt;
  const std::size_t covered = packet.size() - kIcrcSize;
  const std::uint32_t difference = mismatch(packet, likely_id);
  if (difference == 0) return ipv4_ ? likely_id : std::uint16_t{0};
  if (!ipv4_) return std::nullopt;

  // Exactly one change to the ID and the flags after it explains the difference. The flags are
  // known to be don't-fragment, so a change to them means damage elsewhere.
  const std::uint32_t change = multiply(difference, tables_->back_to_id[covered / 4]);
  if (change > 0xffff) return std::nullopt;
  return static_cast<std::uint16_t>(likely_id ^ (change >> 8) ^ (change << 8));
}

}  // namespace wv::wire
