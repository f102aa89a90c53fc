// The connection manager's messages (InfiniBand volume 1, chapter 12). Each is one management
// datagram, sent from queue pair 1 to queue pair 1.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <variant>

#include "base/ip_address.hpp"

namespace wv::cm {

inline constexpr std::uint32_t kManagementQueueKey = 0x80010000;

template <std::size_t Size>
using Bytes = std::array<std::byte, Size>;
using Datagram = Bytes<256>;

enum class Transport : std::uint8_t { reliable, unreliable };

/// What a REQ and a REP both say of their sender.
struct Offer {
  std::uint64_t guid = 0;
  std::uint32_t queue_pair = 0;
  std::uint32_t first_psn = 0;  ///< The first that the sender expects to receive.
  std::uint8_t responder_resources = 0;
  std::uint8_t initiator_depth = 0;
  std::uint8_t rnr_retries = 0;  ///< For the other end to use.
  bool flow_control = false;
  bool shared_receives = false;
  std::uint32_t vendor = 0;  ///< Enhanced connection establishment: whose `options` these are.
  std::uint32_t options = 0;
  bool operator==(const Offer&) const = default;
};

/// As the sender of the REQ sees it. An alternate path is neither offered nor read.
struct Path {
  base::IpAddress local{};
  base::IpAddress remote{};
  std::uint8_t mtu = 0;  ///< From 1, for 256 bytes, to 5, for 4096.
  std::uint32_t flow_label = 0;
  std::uint8_t rate = 0;
  std::uint8_t traffic_class = 0;
  std::uint8_t hop_limit = 0;
  std::uint8_t ack_timeout = 0;  ///< Like every timeout here, n is 4.096 us times 2^n.
  bool operator==(const Path&) const = default;
};

/// REQ.
struct Request {
  std::uint64_t service = 0;
  Transport transport = Transport::reliable;
  Offer offer{};
  Path path{};
  std::uint8_t retries = 0;           ///< Of the queue pairs.
  std::uint8_t receiver_timeout = 0;  ///< In which the receiver must answer a message.
  std::uint8_t sender_timeout = 0;    ///< In which the sender will.
  std::uint8_t message_retries = 0;
  Bytes<92> data{};
  bool operator==(const Request&) const = default;
};

enum class Subject : std::uint8_t { request, reply, other };

/// MRA: the message arrived, and its answer will take longer.
struct Receipt {
  Subject subject = Subject::request;
  std::uint8_t service_timeout = 0;
  bool operator==(const Receipt&) const = default;
};

/// The reasons that are given here. A peer may give any other.
enum class Reason : std::uint16_t {
  no_resources = 3,
  timeout = 4,
  invalid_connection = 6,
  invalid_service = 8,
  invalid_transport = 9,
  stale_connection = 10,
  invalid_mtu = 26,
  consumer = 28,
  vendor_option = 35,
};

/// REJ.
struct Reject {
  Subject subject = Subject::request;
  Reason reason = Reason::consumer;
  std::uint8_t detail_size = 0;
  Bytes<72> detail{};
  Bytes<148> data{};
  bool operator==(const Reject&) const = default;
};

/// REP.
struct Reply {
  Offer offer{};
  std::uint8_t ack_delay = 0;
  Bytes<196> data{};
  bool operator==(const Reply&) const = default;
};

/// RTU.
struct Ready {
  bool operator==(const Ready&) const = default;
};

/// DREQ.
struct Disconnect {
  std::uint32_t queue_pair = 0;  ///< The receiver's.
  Bytes<220> data{};
  bool operator==(const Disconnect&) const = default;
};

/// DREP.
struct Disconnected {
  Bytes<224> data{};
  bool operator==(const Disconnected&) const = default;
};

/// SIDR_REQ: which datagram queue pair gives this service?
struct Lookup {
  std::uint64_t service = 0;
  Bytes<216> data{};
  bool operator==(const Lookup&) const = default;
};

enum class LookupStatus : std::uint8_t { found, unsupported, rejected };

/// SIDR_REP.
struct LookupReply {
  LookupStatus status = LookupStatus::found;
  std::uint64_t service = 0;
  std::uint32_t queue_pair = 0;
  std::uint32_t queue_key = 0;
  Bytes<136> data{};
  bool operator==(const LookupReply&) const = default;
};

using Body = std::variant<Request, Receipt, Reject, Reply, Ready, Disconnect, Disconnected, Lookup,
                          LookupReply>;

struct Message {
  std::uint64_t transaction = 0;
  std::uint32_t sender = 0;    ///< Its communication ID. A `LookupReply` has none.
  std::uint32_t receiver = 0;  ///< A `Request` and a `Lookup` have none.
  Body body;
  bool operator==(const Message&) const = default;
};

Datagram encode(const Message& message);

/// Nothing unless the bytes are one whole datagram, of version 2 of the connection manager's
/// class, with one of the messages above.
std::optional<Message> parse(std::span<const std::byte> bytes);

// Services named by IP address and port (annex A11).

constexpr std::uint64_t ip_service(std::uint16_t port_space, std::uint16_t port) {
  return std::uint64_t{port_space} << 16 | port;
}

/// The start of the private data in a `Request` or a `Lookup` for such a service.
struct IpHeader {
  static constexpr std::size_t kSize = 36;

  base::SocketAddress source;
  base::IpAddress destination;  ///< Of the source's family.
  bool operator==(const IpHeader&) const = default;
};

void encode_ip_header(const IpHeader& header, std::span<std::byte> data);
std::optional<IpHeader> parse_ip_header(std::span<const std::byte> data);

}  // namespace wv::cm
