#include "wire/packet.hpp"

#include <array>

#include "wire/byte_order.hpp"

namespace wv::wire {
namespace {

constexpr std::uint32_t kLow24 = 0xffffff;

// The first word of the base header: opcode, solicited, migrated, padding, version, partition.
constexpr std::uint32_t kSolicited = 1U << 23;
constexpr int kPaddingShift = 20;
constexpr std::uint32_t kVersionMask = 0xf0000;
constexpr std::uint32_t kDefaultPartition = 0xffff;
constexpr std::uint32_t kPartitionMask = 0x7fff;  // The top bit tells full members from limited.
// The second word: this bit, backward congestion, and then the destination queue.
constexpr std::uint32_t kBackwardCongestion = 1U << 30;
// The third word: this bit, then the sequence number.
constexpr std::uint32_t kAckRequest = 1U << 31;

constexpr std::array<std::uint8_t, 256> kHeadersSizes = [] {
  std::array<std::uint8_t, 256> sizes{};
  for (std::size_t code = 0; code < sizes.size(); ++code) {
    const OpcodeTraits& has = kOpcodeTraits[code];
    std::size_t size = kBaseHeaderSize;
    if (has.reth || has.family == Family::notification) size += 16;
    if (has.aeth) size += 4;
    if (has.immediate || has.invalidate) size += 4;
    if (has.family == Family::atomic) size += 28;
    if (has.family == Family::atomic_acknowledge || has.family == Family::datagram) size += 8;
    sizes[code] = static_cast<std::uint8_t>(size);
  }
  return sizes;
}();

class Writer {
 public:
  explicit Writer(std::byte* at) : at_(at) {}
  void u32(std::uint32_t word) { put(word); }
  void u64(std::uint64_t word) { put(word); }

 private:
  template <class Word>
  void put(Word word) {
    store(at_, word);
    at_ += sizeof word;
  }
  std::byte* at_;
};

class Reader {
 public:
  explicit Reader(const std::byte* at) : at_(at) {}
  std::uint32_t u32() { return take<std::uint32_t>(); }
  std::uint64_t u64() { return take<std::uint64_t>(); }

 private:
  template <class Word>
  Word take() {
    at_ += sizeof(Word);
    return load<Word>(at_ - sizeof(Word));
  }
  const std::byte* at_;
};

void read_extended_headers(Reader in, const OpcodeTraits& has, Headers& headers) {
  if (has.reth) {
    headers.address = in.u64();
    headers.key = in.u32();
    headers.length = in.u32();
  }
  if (has.aeth) {
    const std::uint32_t word = in.u32();
    headers.syndrome.bits = static_cast<std::uint8_t>(word >> 24);
    headers.message_number = word & kLow24;
  }
  if (has.family == Family::atomic) {
    headers.address = in.u64();
    headers.key = in.u32();
    headers.operand = in.u64();
    headers.compare = in.u64();
  } else if (has.family == Family::atomic_acknowledge) {
    headers.operand = in.u64();
  } else if (has.family == Family::datagram) {
    headers.key = in.u32();
    headers.source_queue = in.u32() & kLow24;
  }
  if (has.immediate || has.invalidate) headers.immediate = in.u32();
}

}  // namespace

std::size_t headers_size(Opcode opcode) { return kHeadersSizes[static_cast<std::uint8_t>(opcode)]; }

std::size_t encode_headers(const Headers& headers, std::size_t payload_size,
                           std::span<std::byte> out) {
  const OpcodeTraits& has = traits(headers.opcode);
  const auto padding = static_cast<std::uint32_t>(padding_for(payload_size));
  Writer to(out.data());
  to.u32(static_cast<std::uint32_t>(headers.opcode) << 24 | (headers.solicited ? kSolicited : 0) |
         padding << kPaddingShift | kDefaultPartition);
  const bool notifies = has.family == Family::notification;
  to.u32((notifies ? kBackwardCongestion : 0) | (headers.destination_queue & kLow24));
  to.u32((headers.ack_request ? kAckRequest : 0) | headers.psn.value());
  if (has.reth) {
    to.u64(headers.address);
    to.u32(headers.key);
    to.u32(headers.length);
  }
  if (has.aeth) {
    to.u32(std::uint32_t{headers.syndrome.bits} << 24 | (headers.message_number & kLow24));
  }
  if (has.family == Family::atomic) {
    to.u64(headers.address);
    to.u32(headers.key);
    to.u64(headers.operand);
    to.u64(headers.compare);
  } else if (has.family == Family::atomic_acknowledge) {
    to.u64(headers.operand);
  } else if (has.family == Family::datagram) {
    to.u32(headers.key);
    to.u32(headers.source_queue & kLow24);
  } else if (notifies) {  // Reserved.
    to.u64(0);
    to.u64(0);
  }
  if (has.immediate || has.invalidate) to.u32(headers.immediate);
  return headers_size(headers.opcode);
}

bool parse_into(std::span<const std::byte> bytes, Packet& packet) {
  if (!is_packet_size(bytes.size())) return false;
  Reader in(bytes.data());
  const std::uint32_t first = in.u32();
  if ((first & (kVersionMask | kPartitionMask)) != kPartitionMask) return false;

  const auto opcode = static_cast<Opcode>(first >> 24);
  const OpcodeTraits& has = traits(opcode);
  const std::size_t start = headers_size(opcode);
  const auto padding = static_cast<std::uint8_t>((first >> kPaddingShift) & 3);
  if (bytes.size() < start + padding + kIcrcSize) return false;
  const std::size_t padded_size = bytes.size() - start - kIcrcSize;
  const bool known = has.family != Family::other_service && has.family != Family::unsupported;
  if (known && !has.payload && padded_size != 0) return false;

  Headers& headers = packet.headers;
  headers = {.opcode = opcode, .solicited = (first & kSolicited) != 0};
  headers.destination_queue = in.u32() & kLow24;
  const std::uint32_t third = in.u32();
  headers.ack_request = (third & kAckRequest) != 0;
  headers.psn = Psn(third);
  read_extended_headers(in, has, headers);
  packet.payload = bytes.subspan(start, padded_size - padding);
  packet.padding = padding;
  return true;
}

std::optional<Packet> parse(std::span<const std::byte> bytes) {
  Packet packet;
  if (!parse_into(bytes, packet)) return std::nullopt;
  return packet;
}

}  // namespace wv::wire
