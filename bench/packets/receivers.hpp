// The ways of getting UDP payloads from the veth pair to a kernel.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "warpverbs/packet_port.hpp"

inline constexpr std::uint16_t kFirstPort = 5000;
inline constexpr std::byte kLastByte{0xa5};  ///< Of every payload.

struct Setup {
  /// `automatic` stands for the usual way: recvmmsg, cudaMemcpyAsync and a launch for each batch.
  wv::PacketSource source = wv::PacketSource::automatic;
  unsigned threads = 1;   ///< For the usual way, as is the next.
  bool is_pinned = true;  ///< CUDA copies a few pageable bytes by another route.
  unsigned senders = 1;
  std::uint32_t payload_size = 0;
  std::uint64_t buffer = 0;  ///< Bytes that Linux may hold, over all sockets.
  bool for_latency = false;
  bool parses = false;  ///< Whether the latency includes `parse_headers`.
};

class Receiver {
 public:
  virtual ~Receiver() = default;

  /// Payloads that a kernel has found whole in GPU memory.
  virtual std::uint64_t delivered() = 0;
  /// Only a port has them.
  virtual std::optional<wv::PacketCounters> counters() const { return {}; }
  /// For latency: pinned memory in which a kernel stores each payload's first word, once it has it.
  virtual const std::uint64_t* latest() const = 0;
};

std::unique_ptr<Receiver> make_receiver(const Setup& setup);
