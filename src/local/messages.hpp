// What the owner of GPU memory and a queue that maps it say to each other, on a Unix socket.
//
// The queue greets. The owner sends notices, and the queue answers each once its kernels' table
// agrees. The queue hangs up only when its kernels have left all the owner's memory.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "base/clock.hpp"
#include "cuda/peer_memory.hpp"
#include "link/local_socket.hpp"
#include "warpverbs/region.hpp"

namespace wv::local {

/// The number is that of these messages, so other versions never meet.
inline constexpr std::string_view kSocketName = "gpu/1";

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

template <class Message>
bool tell(const base::FileDescriptor& socket, const Message& message) {
  return link::send_message(socket.get(), std::as_bytes(std::span(&message, 1)), {});
}

/// For a socket that is readable. False means that the other end has hung up, or talks nonsense.
template <class Message>
bool hear(const base::FileDescriptor& socket, Message& message) {
  link::PassedDescriptors none;
  return link::receive_message(socket.get(), std::as_writable_bytes(std::span(&message, 1)), none);
}

}  // namespace wv::local
