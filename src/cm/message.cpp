#include "cm/message.hpp"

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "wire/byte_order.hpp"

namespace wv::cm {
namespace {

constexpr std::size_t kHeaderSize = 24;
constexpr std::uint32_t kSendVersion2 = 0x01070203;  // Base version, class, its version, method.
constexpr std::size_t kTransactionAt = 8;
constexpr std::size_t kAttributeAt = 16;
constexpr int kModifierAt = -4;  // The header's last word, counted from the body like the others.
constexpr std::uint16_t kDefaultPartition = 0xffff;
constexpr std::uint16_t kPermissiveLid = 0xffff;
// In the order of `Body`.
constexpr std::array<std::uint16_t, std::variant_size_v<Body>> kAttributes = {
    0x10, 0x11, 0x12, 0x13, 0x14, 0x15, 0x16, 0x17, 0x18};

// Copies fields to or from a datagram, so that each layout is written down once.
class Fields {
 public:
  Fields(Datagram& datagram, bool writing) : body_(&datagram[kHeaderSize]), writing_(writing) {}

  // `bit` counts from the top of the byte.
  template <class Value>
  void bits(Value& value, int byte, int bit, int width) {
    value = static_cast<Value>(exchange(static_cast<std::uint64_t>(value), byte, bit, width));
  }
  template <class Value>
  void whole(Value& value, int byte) {
    bits(value, byte, 0, 8 * sizeof value);
  }
  template <class Array>
  void bytes(Array& array, int byte) {
    if (writing_) {
      std::memcpy(body_ + byte, array.data(), array.size());
    } else {
      std::memcpy(array.data(), body_ + byte, array.size());
    }
  }
  // Written, and ignored when read.
  void constant(std::uint16_t value, int byte) { whole(value, byte); }

 private:
  std::uint64_t exchange(std::uint64_t value, int byte, int bit, int width) {
    std::uint64_t result = 0;
    for (int i = 0; i < width; ++i) {
      std::byte& place = body_[byte + (bit + i) / 8];
      const std::byte mask = std::byte{0x80} >> (bit + i) % 8;
      if (writing_ && (value >> (width - 1 - i) & 1) != 0) place |= mask;
      result = result << 1 | ((place & mask) != std::byte{0} ? 1U : 0U);
    }
    return result;
  }

  std::byte* body_;
  bool writing_;
};

void lay_out(Fields& at, Request& request) {
  Offer& offer = request.offer;
  Path& path = request.path;
  at.whole(offer.options, kModifierAt);
  at.bits(offer.vendor, 5, 0, 24);
  at.whole(request.service, 8);
  at.whole(offer.guid, 16);
  at.bits(offer.queue_pair, 32, 0, 24);
  at.whole(offer.responder_resources, 35);
  at.whole(offer.initiator_depth, 39);
  at.bits(request.receiver_timeout, 43, 0, 5);
  at.bits(request.transport, 43, 5, 2);
  at.bits(offer.flow_control, 43, 7, 1);
  at.bits(offer.first_psn, 44, 0, 24);
  at.bits(request.sender_timeout, 47, 0, 5);
  at.bits(request.retries, 47, 5, 3);
  at.constant(kDefaultPartition, 48);
  at.bits(path.mtu, 50, 0, 4);
  at.bits(offer.rnr_retries, 50, 5, 3);
  at.bits(request.message_retries, 51, 0, 4);
  at.bits(offer.shared_receives, 51, 4, 1);
  at.constant(kPermissiveLid, 52);
  at.constant(kPermissiveLid, 54);
  at.bytes(path.local.bytes, 56);
  at.bytes(path.remote.bytes, 72);
  at.bits(path.flow_label, 88, 0, 20);
  at.bits(path.rate, 91, 2, 6);
  at.whole(path.traffic_class, 92);
  at.whole(path.hop_limit, 93);
  at.bits(path.ack_timeout, 95, 0, 5);
  at.bytes(request.data, 140);
}

void lay_out(Fields& at, Receipt& receipt) {
  at.bits(receipt.subject, 8, 0, 2);
  at.bits(receipt.service_timeout, 9, 0, 5);
}

void lay_out(Fields& at, Reject& reject) {
  at.bits(reject.subject, 8, 0, 2);
  at.bits(reject.detail_size, 9, 0, 7);
  at.whole(reject.reason, 10);
  at.bytes(reject.detail, 12);
  at.bytes(reject.data, 84);
}

void lay_out(Fields& at, Reply& reply) {
  Offer& offer = reply.offer;
  at.whole(offer.options, kModifierAt);
  std::uint32_t vendor = 0;  // Its three bytes are scattered.
  for (int i = 0; i < 3; ++i) {
    auto part = static_cast<std::uint8_t>(offer.vendor >> (16 - 8 * i));
    at.whole(part, 15 + 4 * i);
    vendor = vendor << 8 | part;
  }
  offer.vendor = vendor;
  at.bits(offer.queue_pair, 12, 0, 24);
  at.bits(offer.first_psn, 20, 0, 24);
  at.whole(offer.responder_resources, 24);
  at.whole(offer.initiator_depth, 25);
  at.bits(reply.ack_delay, 26, 0, 5);
  at.bits(offer.flow_control, 26, 7, 1);
  at.bits(offer.rnr_retries, 27, 0, 3);
  at.bits(offer.shared_receives, 27, 3, 1);
  at.whole(offer.guid, 28);
  at.bytes(reply.data, 36);
}

void lay_out(Fields& /*at*/, Ready& /*ready*/) {}

void lay_out(Fields& at, Disconnect& disconnect) {
  at.bits(disconnect.queue_pair, 8, 0, 24);
  at.bytes(disconnect.data, 12);
}

void lay_out(Fields& at, Disconnected& disconnected) { at.bytes(disconnected.data, 8); }

void lay_out(Fields& at, Lookup& lookup) {
  at.constant(kDefaultPartition, 4);
  at.whole(lookup.service, 8);
  at.bytes(lookup.data, 16);
}

void lay_out(Fields& at, LookupReply& reply) {
  at.whole(reply.status, 4);
  at.bits(reply.queue_pair, 8, 0, 24);
  at.whole(reply.service, 12);
  at.whole(reply.queue_key, 20);
  at.bytes(reply.data, 96);
}

void lay_out(Fields at, Message& message) {
  std::visit(
      [&]<class Kind>(Kind& body) {
        constexpr bool kAnswersLookup = std::is_same_v<Kind, LookupReply>;
        constexpr bool kOpens = std::is_same_v<Kind, Request> || std::is_same_v<Kind, Lookup>;
        at.whole(kAnswersLookup ? message.receiver : message.sender, 0);
        if (!kAnswersLookup && !kOpens) at.whole(message.receiver, 4);
        lay_out(at, body);
      },
      message.body);
}

template <std::size_t Index = 0>
std::optional<Body> empty_body(std::uint16_t attribute) {
  if constexpr (Index == kAttributes.size()) {
    return std::nullopt;
  } else {
    if (attribute == kAttributes[Index]) return Body(std::in_place_index<Index>);
    return empty_body<Index + 1>(attribute);
  }
}

// An IPv4 address is the last four of sixteen bytes, with zeroes before it.
constexpr std::size_t kSourceAt = 4;
constexpr std::size_t kDestinationAt = 20;
constexpr std::size_t kV4At = 12;

base::IpAddress load_ip(const std::byte* from, bool v4) {
  base::IpAddress ip;
  const std::size_t skip = v4 ? kV4At : 0;
  std::memcpy(&ip.bytes[skip], from + skip, ip.bytes.size() - skip);
  if (v4) ip.bytes[kV4At - 1] = ip.bytes[kV4At - 2] = 0xff;
  return ip;
}

}  // namespace

Datagram encode(const Message& message) {
  Datagram datagram{};
  wire::store(datagram.data(), kSendVersion2);
  wire::store(&datagram[kTransactionAt], message.transaction);
  wire::store(&datagram[kAttributeAt], kAttributes[message.body.index()]);
  Message copy = message;
  lay_out(Fields(datagram, true), copy);
  return datagram;
}

std::optional<Message> parse(std::span<const std::byte> bytes) {
  Datagram datagram{};
  if (bytes.size() != datagram.size()) return std::nullopt;
  std::ranges::copy(bytes, datagram.begin());
  const auto body = empty_body(wire::load<std::uint16_t>(&datagram[kAttributeAt]));
  if (!body || wire::load<std::uint32_t>(datagram.data()) != kSendVersion2) return std::nullopt;

  Message message{wire::load<std::uint64_t>(&datagram[kTransactionAt]), 0, 0, *body};
  lay_out(Fields(datagram, false), message);
  const auto* reject = std::get_if<Reject>(&message.body);
  if (reject != nullptr && reject->detail_size > reject->detail.size()) return std::nullopt;
  return message;
}

void encode_ip_header(const IpHeader& header, std::span<std::byte> data) {
  const bool v4 = header.destination.is_v4();
  const std::size_t skip = v4 ? kV4At : 0;
  std::ranges::fill(data.first(IpHeader::kSize), std::byte{0});
  data[1] = v4 ? std::byte{0x40} : std::byte{0x60};
  wire::store(&data[2], header.source.port);
  std::memcpy(&data[kSourceAt + skip], &header.source.ip.bytes[skip], 16 - skip);
  std::memcpy(&data[kDestinationAt + skip], &header.destination.bytes[skip], 16 - skip);
}

std::optional<IpHeader> parse_ip_header(std::span<const std::byte> data) {
  if (data.size() < IpHeader::kSize || (data[0] >> 4) != std::byte{0}) return std::nullopt;
  const int version = std::to_integer<int>(data[1] >> 4);
  if (version != 4 && version != 6) return std::nullopt;
  const IpHeader header{
      {load_ip(&data[kSourceAt], version == 4), wire::load<std::uint16_t>(&data[2])},
      load_ip(&data[kDestinationAt], version == 4)};
  if (header.source.ip.is_v4() != header.destination.is_v4()) return std::nullopt;
  return header;
}

}  // namespace wv::cm
