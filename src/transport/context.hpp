#pragma once

#include <cstdint>
#include <span>

#include "memory/job_queue.hpp"
#include "memory/region_table.hpp"
#include "transport/attributes.hpp"
#include "transport/events.hpp"
#include "transport/work.hpp"
#include "warpverbs/counters.hpp"
#include "wire/packet.hpp"

namespace wv::transport {

/// What the roles of one queue pair have in common. They change only the counters and events.
struct Context {
  const memory::RegionTable& regions;
  memory::JobQueue& jobs;
  Profile profile{};
  Protection protection{};
  ProtectionDomain receive_domain{};  ///< The shared receive queue's, if there is one.
  ReceiveAttributes receive{};
  SendAttributes send{};
  QueueCounters counters{};
  Events events{};

  bool reliable() const { return profile.service == Service::reliable; }
  std::uint32_t queue_key() const {
    return profile.number == wire::kManagementQueue ? wire::kManagementQueueKey
                                                    : protection.queue_key;
  }
  std::uint32_t mtu() const { return receive.mtu; }

  /// Even an empty message takes one.
  std::uint32_t packets_for(std::uint64_t size) const {
    return size <= mtu() ? 1 : static_cast<std::uint32_t>((size + mtu() - 1) / mtu());
  }

  /// Rule: a request of no bytes skips the key check.
  memory::Location locate_remote(std::uint32_t key, std::uint64_t address, std::uint64_t size,
                                 Access wanted) const {
    if (!allows(protection.access, wanted)) return {};
    if (size == 0) return {memory::Reach::host};
    const memory::Location found = regions.locate(key, protection.domain, address, size, wanted);
    if (found.reach != memory::Reach::denied) [[likely]] {
      return found;
    }
    return locate_in_window(key, address, size, wanted);
  }
  memory::Location locate_in_window(std::uint32_t key, std::uint64_t address, std::uint64_t size,
                                    Access wanted) const;

  // Each returns false if the windows' rules forbid it.
  bool bind(const memory::Binding& binding) const;
  bool invalidate(std::uint32_t key) const;
  bool invalidate_for_peer(std::uint32_t key) const;
};

/// One role's turn at the sink. It ends after a few batches, so that other queues get theirs.
class Turn {
 public:
  Turn(Context& context, wire::PacketSink& sink)
      : context_(context), sink_(sink), peer_queue_(context.receive.peer_queue) {}

  bool over() const { return over_; }
  std::uint32_t packets() const { return packets_; }

  /// Where the next datagram goes.
  void aim(std::uint64_t destination, std::uint32_t queue) {
    sink_.aim(destination);
    peer_queue_ = queue;
  }

  void send(wire::Headers& headers, std::span<const std::byte> payload = {},
            wire::PacketSink::Payload kind = wire::PacketSink::Payload::stable) {
    headers.destination_queue = peer_queue_;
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
  std::uint32_t peer_queue_;
  std::uint32_t packets_ = 0;
  bool over_ = false;
};

}  // namespace wv::transport
