// A RoCEv2 packet, which is the payload of a UDP datagram: headers, payload, padding, ICRC.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "wire/opcode.hpp"
#include "wire/psn.hpp"
#include "wire/syndrome.hpp"

namespace wv::wire {

inline constexpr std::uint16_t kRocePort = 4791;
inline constexpr std::uint32_t kMinMtu = 256;
inline constexpr std::uint32_t kMaxMtu = 4096;
inline constexpr std::size_t kIpv4HeaderSize = 20;
inline constexpr std::size_t kIpv6HeaderSize = 40;
constexpr std::size_t ip_header_size(bool ipv4) { return ipv4 ? kIpv4HeaderSize : kIpv6HeaderSize; }

inline constexpr std::size_t kUdpHeaderSize = 8;
inline constexpr std::size_t kBaseHeaderSize = 12;
inline constexpr std::size_t kMaxHeadersSize = 40;  ///< An atomic request.
inline constexpr std::size_t kIcrcSize = 4;
/// The most that a packet adds to a full payload: a write with an immediate.
inline constexpr std::size_t kDataOverhead = 36;
inline constexpr std::size_t kMaxPacketSize = kMaxMtu + kDataOverhead;

inline constexpr std::uint32_t kManagementQueue = 1;  ///< Where connection managers talk.
inline constexpr std::uint32_t kManagementQueueKey = 0x80010000;
inline constexpr std::uint32_t kMulticastQueue = 0xffffff;

/// All the transport headers. The opcode decides which fields are on the wire.
struct Headers {
  Opcode opcode = Opcode::acknowledge;
  bool ack_request = false;
  bool solicited = false;
  Syndrome syndrome{};  ///< AETH.
  std::uint32_t destination_queue = 0;
  Psn psn{};
  std::uint32_t message_number = 0;  ///< AETH: the MSN, 24 bits.
  std::uint64_t address = 0;         ///< RETH, AtomicETH.
  std::uint32_t key = 0;             ///< RETH, AtomicETH; the queue key of a DETH.
  std::uint32_t length = 0;          ///< RETH.
  std::uint32_t immediate = 0;       ///< Or the key of an IETH. In host order.
  std::uint32_t source_queue = 0;    ///< DETH.
  std::uint64_t operand = 0;         ///< AtomicETH: swap or add. AtomicAckETH: the old value.
  std::uint64_t compare = 0;         ///< AtomicETH.

  bool operator==(const Headers&) const = default;
};

struct Packet {
  Headers headers;
  std::span<const std::byte> payload;  ///< Without padding; points into the parsed bytes.
  std::uint8_t padding = 0;
};

std::size_t headers_size(Opcode opcode);

constexpr std::size_t padding_for(std::size_t payload_size) { return (0 - payload_size) % 4; }

/// Whether any packet has this many bytes.
constexpr bool is_packet_size(std::size_t size) {
  return size >= kBaseHeaderSize + kIcrcSize && size <= kMaxPacketSize && size % 4 == 0;
}

inline std::size_t packet_size(Opcode opcode, std::size_t payload_size) {
  return headers_size(opcode) + payload_size + padding_for(payload_size) + kIcrcSize;
}

/// Writes `headers_size(headers.opcode)` bytes to `out`, which must hold them, and returns that.
std::size_t encode_headers(const Headers& headers, std::size_t payload_size,
                           std::span<std::byte> out);

/// Nothing if the bytes are malformed: cut short, over `kMaxPacketSize`, not a multiple of 4, of
/// another header version or partition, with more padding than payload, or with a payload that
/// the opcode does not have. Of an opcode that it does not know, only the base header is read.
/// The ICRC is not checked here.
std::optional<Packet> parse(std::span<const std::byte> bytes);

/// The same without a copy of the result. `packet` is left alone if the bytes are malformed.
bool parse_into(std::span<const std::byte> bytes, Packet& packet);

/// What sets one packet of an outgoing train apart; see train.hpp.
struct Car {
  const std::byte* payload;
  std::uint64_t address;
};

/// Whoever carries the packets of one connection away.
class PacketSink {
 public:
  /// What the sink may assume of a payload.
  enum class Payload : std::uint8_t {
    stable,    ///< Valid and unchanged until the sink's owner next flushes it.
    fleeting,  ///< May change or vanish: copy it first, then compute the ICRC over the copy.
  };

  /// Returns true when this packet filled a batch, which makes it a good place to pause.
  virtual bool send(const Headers& headers, std::span<const std::byte> payload, Payload kind) = 0;

  struct Taken {
    std::uint32_t packets = 0;  ///< At least one.
    bool filled_batch = false;
  };
  /// Sends the first few packets of a train. `first` has the first one's sequence number, and as
  /// its `length` the size of every payload. Those are `stable`.
  virtual Taken send_train(const Headers& first, std::span<const Car> cars) {
    Headers headers = first;
    headers.address = cars.front().address;
    return {1, send(headers, {cars.front().payload, first.length}, Payload::stable)};
  }

  /// Comes before each datagram, with the `remote_address` of its request.
  virtual void aim(std::uint64_t /*destination*/) {}

  /// On a connection with several rails, says which one the next packets take.
  virtual void use_rail(std::uint32_t /*rail*/) {}

  /// How many packets of data it takes now. Its owner transmits again when room appears.
  /// Acknowledgements and notifications come whatever it says.
  virtual std::uint32_t room(std::uint32_t /*rail*/) { return ~0U; }

  /// Whether packets that it took are still waiting to leave, as they do during a pause. It is
  /// asked only when a timeout is due.
  virtual bool holds_packets() { return false; }

 protected:
  ~PacketSink() = default;
};

}  // namespace wv::wire
