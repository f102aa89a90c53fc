#pragma once

#include <array>
#include <cstddef>
#include <memory>

#include "api/state.hpp"
#include "warpverbs/collectives.hpp"
#include "warpverbs/detail/collective.hpp"
#include "warpverbs/world.hpp"

namespace wv::world {

/// One rank's memory and queues for collectives: what stands behind `Collectives`.
///
/// It connects its queues itself, so that they take no turn among the caller's `World::connect`s.
class Circle {
 public:
  Circle(World& world, std::shared_ptr<api::NicState> nic, const CollectiveOptions& options);

  bool on_gpu() const { return runtime_ != nullptr; }
  const api::NicState& nic() const { return *nic_; }
  gpu::Device& device() const { return runtime_->device(); }
  detail::CollectiveState* state() const { return &memory_->state; }
  Status status() const { return static_cast<Status>(detail::acquire(report_.get())); }

  Status run_on_cpu(const detail::CollectiveCall& call, Timeout timeout);

 private:
  using Payload = std::array<std::byte, kMaxReduceSize>;
  struct Memory {
    detail::CollectiveState state;
    alignas(128) Payload partial;
    std::array<detail::Mailbox, detail::kCollectiveLinks> mailboxes;
    std::array<Payload, detail::kCollectiveLinks> outboxes;  ///< For a CPU thread.
  };
  struct Link {
    int peer = -1;
    Queue queue;
    Ticket outbox_free;
  };
  class CpuLinks;

  void allocate(Nic& nic, MemoryKind kind);
  void open_links(World& world, const CollectiveOptions& options, detail::CollectiveState& state);

  std::shared_ptr<api::NicState> nic_;
  gpu::Runtime* runtime_ = nullptr;
  std::shared_ptr<Memory> memory_;
  std::shared_ptr<detail::Word> report_;
  Region outboxes_;
  Region mailboxes_;
  std::array<Link, detail::kCollectiveLinks> links_;  // Last, so that they finish sending first.
};

}  // namespace wv::world
