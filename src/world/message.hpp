// What ranks say to rank 0 and hear from it. A frame is a 32-bit length, one byte that is the
// message's index in `Message`, and its fields in order. Numbers are little-endian; text and lists
// start with a 32-bit count. There is no I/O here.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <variant>
#include <vector>

#include "warpverbs/world.hpp"

namespace wv::world {

inline constexpr std::uint32_t kMagic = 0x42565721;
inline constexpr std::uint32_t kProtocolVersion = 1;

/// The longest frame from a connection that has not said who it is, and from one that has.
inline constexpr std::size_t kMaxStrangerFrame = 1024;
inline constexpr std::size_t kMaxFrame = kMaxGatherSize + (std::size_t{1} << 20);

/// Rank 0 speaks first, so that a rank can try several addresses and ports at once, say hello on
/// just one, and send nothing to other services. Its layout is the same in every version.
struct Greeting {
  std::uint32_t magic = kMagic;
  std::uint32_t version = kProtocolVersion;
  std::string job{};
  static auto fields(auto& self) { return std::tie(self.magic, self.version, self.job); }
};

struct Hello {
  std::string job;
  std::uint32_t rank = 0;
  std::uint32_t size = 0;
  std::string machine;  ///< The same for processes that share cores, even across containers.
  static auto fields(auto& self) { return std::tie(self.job, self.rank, self.size, self.machine); }
};

/// The hello was accepted. Until then a closed connection is worth another try.
struct Welcome {
  static auto fields(auto& /*self*/) { return std::tie(); }
};

/// Every rank has joined.
struct Start {
  std::uint64_t world_id = 0;
  std::uint32_t local_ranks = 1;
  std::string root_ip;  ///< Where other hosts reached rank 0; empty if there are none.
  static auto fields(auto& self) { return std::tie(self.world_id, self.local_ranks, self.root_ip); }
};

/// Answers a hello or a contribution.
struct Failure {
  std::string text;
  static auto fields(auto& self) { return std::tie(self.text); }
};

/// A rank's time is up. Only rank 0 knows who is missing, so it is asked to fail the wait.
struct Overdue {
  std::uint64_t waited_ns = 0;
  static auto fields(auto& self) { return std::tie(self.waited_ns); }
};

enum class Collective : std::uint8_t { start, barrier, all_gather, all_gather_equal, expose };

/// One rank's part in a collective. Each draws exactly one `Gathered` or `Failure`.
struct Contribution {
  Collective collective = Collective::barrier;
  std::string bytes{};
  std::string error{};  ///< If not empty, the collective fails on every rank.
  static auto fields(auto& self) { return std::tie(self.collective, self.bytes, self.error); }
};

struct Gathered {
  std::vector<std::string> parts;
  static auto fields(auto& self) { return std::tie(self.parts); }
};

/// The `QueueOptions` that both ends of a connection must share.
struct Terms {
  static constexpr std::uint64_t kDefaultTimeout = ~std::uint64_t{0};

  std::uint32_t depth = 0;
  std::uint32_t receive_depth = 0;
  std::uint64_t timeout_ns = kDefaultTimeout;
  std::uint64_t peer_timeout_ns = kDefaultTimeout;
  bool own_domain = false;
  bool operator==(const Terms&) const = default;
  static auto fields(auto& self) {
    return std::tie(self.depth, self.receive_depth, self.timeout_ns, self.peer_timeout_ns,
                    self.own_domain);
  }
};

/// One end of connection `index` between two ranks exists. In this and in `Outcome`, `peer` is the
/// receiver on the way to rank 0 and the sender on the way from it.
struct Offer {
  std::uint32_t peer = 0;
  std::uint64_t index = 0;
  Terms terms;
  std::string name;
  std::string address;
  static auto fields(auto& self) {
    return std::tie(self.peer, self.index, self.terms, self.name, self.address);
  }
};

/// One end is connected, or `error` says why it never will be.
struct Outcome {
  std::uint32_t peer = 0;
  std::uint64_t index = 0;
  std::string error;
  static auto fields(auto& self) { return std::tie(self.peer, self.index, self.error); }
};

/// The sender will make no more calls. It still accepts connections.
struct Leave {
  static auto fields(auto& /*self*/) { return std::tie(); }
};

/// A rank will never answer again.
struct Gone {
  std::uint32_t rank = 0;
  std::string reason;
  static auto fields(auto& self) { return std::tie(self.rank, self.reason); }
};

using Message = std::variant<Greeting, Hello, Welcome, Start, Failure, Overdue, Contribution,
                             Gathered, Offer, Outcome, Leave, Gone>;

std::string encode(const Message& message);

/// With neither a message nor `malformed`, the frame is not complete yet.
struct Decoded {
  std::optional<Message> message{};
  std::size_t size = 0;  ///< Of the message's frame.
  bool malformed = false;
};

/// Reads the frame at the start of `bytes`. One longer than `max_frame` is malformed as soon as
/// its length has arrived.
Decoded decode(std::string_view bytes, std::size_t max_frame);

}  // namespace wv::world
