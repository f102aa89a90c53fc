#pragma once

#include <cstdint>

#include "memory/job_queue.hpp"
#include "memory/region_table.hpp"
#include "transport/attributes.hpp"
#include "transport/events.hpp"
#include "transport/rails.hpp"
#include "transport/work.hpp"
#include "warpverbs/counters.hpp"
#include "wire/packet.hpp"

namespace wv::transport {

/// What the roles of one queue pair have in common. They change only the counters, the events and
/// the rails.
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
  Rails rails{};

  bool reliable() const { return profile.service == Service::reliable; }
  bool selective() const { return receive.network.pool != nullptr; }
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
  [[gnu::always_inline]] memory::Location locate_remote(std::uint32_t key, std::uint64_t address,
                                                        std::uint64_t size, Access wanted) const {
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

}  // namespace wv::transport
