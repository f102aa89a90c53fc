#pragma once

#include <cstdint>
#include <vector>

#include "memory/job_queue.hpp"
#include "nic/path.hpp"
#include "nic/work_source.hpp"

namespace wv::nic {

/// What kernels have posted to one queue. Their descriptors reach the lane in any order, and are
/// put back in the order of their tickets here. It belongs to the lane.
class KernelSource {
 public:
  KernelSource(const QueueOptions& options, const KernelPort& port);

  WorkSource& work() { return work_; }
  const WorkSource& work() const { return work_; }

  /// Files the descriptor. Its entry, or null for a ticket that no kernel can hold.
  Posted* accept(const detail::Descriptor& descriptor);

  /// Whether the NIC has no more use for this operation's staged payload.
  bool finished(std::uint32_t ticket) const;
  void close() { closed_ = true; }

  /// Moves a staged payload out of the lane's ring, which a stalled queue must not hold up.
  void evict(std::uint32_t ticket);

  /// Begins the jobs that bring the results of completed receives into GPU memory.
  void deliver_results(memory::JobQueue& jobs);
  bool has_results_to_deliver() const { return delivered_ != work_.receives.completed; }
  void cancel_results(memory::JobQueue& jobs) const;

  /// Whether a kernel has been waiting since the last call.
  bool was_waiting();
  /// Why a kernel has failed the queue, or `ok`.
  Status abandoned() const { return static_cast<Status>(detail::peek(&work_.status.abandoned)); }

 private:
  struct Payload {
    std::byte bytes[detail::kBufferPayload];  // NOLINT(*-avoid-c-arrays)
  };

  WorkSource work_;
  detail::QueueState* state_;
  std::vector<std::uint8_t> arrived_sends_;
  std::vector<std::uint8_t> arrived_receives_;
  base::Slots<Payload> evicted_;
  std::uint64_t delivered_ = 0;
  detail::Word last_waiting_ = 0;
  bool closed_ = false;
};

}  // namespace wv::nic
