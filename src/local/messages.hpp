// What the owner of GPU memory and a queue that maps it say to each other, on a Unix socket.
//
// The queue greets. The owner sends notices, and the queue answers each once its kernels' table
// agrees. The queue hangs up only when its kernels have left all the owner's memory.
#pragma once

#include <sys/socket.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "base/clock.hpp"
#include "base/ip_address.hpp"
#include "cuda/peer_memory.hpp"
#include "warpverbs/detail/direct_table.hpp"
#include "warpverbs/region.hpp"

namespace wv::local {

/// Of the NIC at that address. The number is that of these messages, so other versions never meet.
inline std::string socket_name(std::string_view ip, std::uint16_t port) {
  const base::SocketAddress nic{base::IpAddress::parse(ip).value_or(base::IpAddress()), port};
  return "warpverbs/gpu/1/" + nic.to_string();
}

/// How long a set-up call waits for a table to change. The change still happens if it is late.
inline constexpr Duration kSetUpPatience = std::chrono::seconds(2);
/// How often a queue's status is looked at, so that its mappings end when it fails.
inline constexpr Duration kStatusPeriod = std::chrono::milliseconds(10);

/// Names the owner's queue, and proves that it knows that queue's address.
struct Greeting {
  std::uint32_t queue = 0;
  std::uint32_t token = 0;
};

struct Offer {
  std::uint32_t key = 0;
  Access access = Access::none;
  std::uint64_t address = 0;
  std::uint64_t size = 0;
  cuda::Allocation allocation{};
};

struct Notice {
  enum class Kind : std::uint32_t {
    offer,
    withdrawal,
    welcome,  ///< Follows the offers that answer a greeting.
  };
  Kind kind = Kind::offer;
  std::uint64_t serial = 0;
  Offer offer{};
};

struct Answer {
  std::uint64_t serial = 0;
};

/// A Unix socket takes so few bytes whole or not at all.
template <class Message>
bool tell(int socket, const Message& message) {
  return ::send(socket, &message, sizeof message, MSG_NOSIGNAL) == ssize_t{sizeof message};
}

/// For a socket that is readable. False means that the other end has hung up, or talks nonsense.
template <class Message>
bool hear(int socket, Message& message) {
  return ::recv(socket, &message, sizeof message, 0) == ssize_t{sizeof message};
}

}  // namespace wv::local
