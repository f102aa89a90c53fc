#pragma once

#include <cstdint>
#include <span>

#include "memory/job_queue.hpp"
#include "memory/region_table.hpp"
#include "transport/attributes.hpp"
#include "warpverbs/counters.hpp"
#include "wire/packet.hpp"

namespace wv::transport {

/// What the roles of one queue pair have in common. Only the counters change once it is set up.
struct Context {
  const memory::RegionTable& regions;
  memory::JobQueue& jobs;
  Protection protection{};
  ReceiveAttributes receive{};
  SendAttributes send{};
  QueueCounters counters{};

  std::uint32_t mtu() const { return receive.mtu; }

  /// Even an empty message takes one.
  std::uint32_t packets_for(std::uint64_t size) const {
    return size <= mtu() ? 1 : static_cast<std::uint32_t>((size + mtu() - 1) / mtu());
  }

  /// Rule: a request of no bytes skips the key check.
  memory::Reach check_remote(std::uint32_t key, std::uint64_t address, std::uint64_t size,
                             Access wanted) const {
    if (!allows(protection.access, wanted)) return memory::Reach::denied;
    if (size == 0) return memory::Reach::host;
    return regions.check(key, protection.domain, address, size, wanted);
  }
};

/// One role's turn at the sink. It ends after a few batches, so that other queues get theirs.
class Turn {
 public:
  Turn(Context& context, wire::PacketSink& sink) : context_(context), sink_(sink) {}

  bool over() const { return over_; }
  std::uint32_t packets() const { return packets_; }

  void send(wire::Headers& headers, std::span<const std::byte> payload = {},
            wire::PacketSink::Payload kind = wire::PacketSink::Payload::stable) {
    headers.destination_queue = context_.receive.peer_queue;
    const bool filled_batch = sink_.send(headers, payload, kind);
    ++context_.counters.packets_sent;
    context_.counters.bytes_sent += payload.size();
    over_ = ++packets_ >= (filled_batch ? kUsual : kMost);
  }

 private:
  static constexpr std::uint32_t kUsual = 48;
  static constexpr std::uint32_t kMost = 128;

  Context& context_;
  wire::PacketSink& sink_;
  std::uint32_t packets_ = 0;
  bool over_ = false;
};

}  // namespace wv::transport
