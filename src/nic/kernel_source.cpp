#include "nic/kernel_source.hpp"

#include <bit>
#include <cstring>
#include <utility>

#include "base/prefetch.hpp"

namespace wv::nic {

KernelSource::KernelSource(const QueueOptions& options, const KernelPort& port)
    : work_(options, *port.host),
      state_(port.state),
      arrived_sends_(std::bit_ceil(options.depth)),
      arrived_receives_(std::bit_ceil(options.receive_depth)),
      evicted_(options.depth) {}

Posted* KernelSource::accept(const detail::Descriptor& descriptor) {
  const bool is_receive = descriptor.kind == detail::DescriptorKind::receive;
  WorkList& list = is_receive ? work_.receives : work_.sends;
  std::vector<std::uint8_t>& arrived = is_receive ? arrived_receives_ : arrived_sends_;
  const std::size_t mask = arrived.size() - 1;
  std::uint64_t posted = list.posted.load(std::memory_order_relaxed);
  const std::uint64_t ticket = posted + (descriptor.ticket - detail::low_half(posted));
  if (closed_ || ticket >= list.completed + list.depth || arrived[ticket & mask] != 0)
    return nullptr;

  base::prefetch_to_write(list.entries[ticket + 6], offsetof(Posted, segments) + 128);
  Posted& entry = list.entries[ticket];
  entry.assign(descriptor);
  arrived[ticket & mask] = 1;
  while (arrived[posted & mask] != 0) arrived[posted++ & mask] = 0;
  list.posted.store(posted, std::memory_order_relaxed);
  return &entry;
}

bool KernelSource::finished(std::uint32_t ticket) const {
  return closed_ || static_cast<std::int32_t>(ticket - detail::low_half(work_.sends.completed)) < 0;
}

void KernelSource::evict(std::uint32_t ticket) {
  Posted& entry = work_.sends.entries[ticket];
  entry.point_at(std::memcpy(evicted_[ticket].bytes, detail::at_address(entry.segments[0].address),
                             entry.segments[0].size));
  work_.sends.cars[ticket].payload = detail::at_address(entry.segments[0].address);
}

void KernelSource::deliver_results(memory::JobQueue& jobs) {
  const WorkList& list = work_.receives;
  const std::uint64_t before = delivered_;
  while (has_results_to_deliver() && jobs.has_room(2, memory::Priority::response)) {
    const detail::ReceiveResult& result = list.entries[delivered_++].result;
    const auto* to = detail::results_of(state_) + detail::result_index(delivered_, list.depth);
    jobs.place(reinterpret_cast<std::uint64_t>(to), std::as_bytes(std::span(&result, 1)));
  }
  if (delivered_ == before) return;
  jobs.place(reinterpret_cast<std::uint64_t>(state_) + offsetof(detail::QueueState, received),
             std::as_bytes(std::span(&delivered_, 1)));
}

void KernelSource::cancel_results(memory::JobQueue& jobs) const {
  jobs.cancel(reinterpret_cast<std::uint64_t>(state_),
              detail::queue_state_size(work_.receives.depth));
}

bool KernelSource::was_waiting() {
  const detail::Word waiting = detail::peek(&work_.status.waiting);
  return std::exchange(last_waiting_, waiting) != waiting;
}

}  // namespace wv::nic
