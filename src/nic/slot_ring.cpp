#include "nic/slot_ring.hpp"

namespace wv::nic {
namespace {

using detail::DescriptorEntry;
using detail::kSlots;

/// With more held than this, the largest batch might not fit.
constexpr std::uint64_t kCrowded = kSlots - kMaxBatchSize - 2;
/// Longer than a round trip on a healthy queue, and short beside any timeout.
constexpr Duration kEvictAfter = std::chrono::milliseconds(2);
/// The GPU reads the count over the bus only when it runs short, so it need not be exact.
constexpr std::uint64_t kAnnounceEvery = 32;
constexpr std::uint64_t kPrefetchDistance = 24;

}  // namespace

void SlotRing::attach(detail::LaneHost* host) {
  holders_.resize(kSlots);
  host_ = host;
}

bool SlotRing::take(Slot& slot) {
  DescriptorEntry& shared = host_->descriptors[taken_ % kSlots];
  const detail::Word lap = DescriptorEntry::lap(taken_, kSlots);
  const bool in_batch = batch_.size != 0;
  if (has_begun() && slot.entry.load(shared, lap)) {
    detail::decode(slot.entry, slot.descriptor);
  } else if (in_batch) {
    // The gate came after all that was filled. Stamp the slot, so that it is stale next lap.
    slot.entry = {};
    slot.entry.seal(lap);
    slot.entry.store(shared);
    slot.descriptor = {.is_inline = true, .ticket = batch_.ticket, .queue = batch_.queue};
  } else {
    return false;
  }
  const auto* ahead = host_->descriptors[(taken_ + kPrefetchDistance) % kSlots].words;
  __builtin_prefetch(ahead);
  __builtin_prefetch(ahead + 8);

  const detail::Descriptor& descriptor = slot.descriptor;
  slot.payload = slot.entry.words + detail::kFirstEmbeddedWord;
  if (descriptor.carriage == detail::Carriage::staged) {
    slot.payload = host_->payloads[taken_ % kSlots].bytes + descriptor.local_address % 16;
  }
  if (in_batch) {
    --batch_.size;
    ++batch_.ticket;
  } else if (descriptor.kind == detail::DescriptorKind::gate) {
    batch_ = descriptor;
  }
  slot.index = taken_++ % kSlots;
  holders_[slot.index].source = nullptr;
  return true;
}

void SlotRing::hold(const Slot& slot, KernelSource& source, Time now) {
  holders_[slot.index] = {&source, slot.descriptor.ticket, now};
}

void SlotRing::forget(const KernelSource& source) {
  for (Holder& holder : holders_) {
    if (holder.source == &source) holder.source = nullptr;
  }
}

void SlotRing::release(Time now) {
  for (; holds_slots(); ++released_) {
    const Holder& holder = holders_[released_ % kSlots];
    if (holder.source == nullptr || holder.source->finished(holder.ticket)) continue;
    if (taken_ - released_ <= kCrowded - kAnnounceEvery || now - holder.since < kEvictAfter) break;
    holder.source->evict(holder.ticket);
  }
  if (released_ - announced_ < kAnnounceEvery) return;
  announced_ = released_;
  detail::publish(&host_->released, released_);
}

}  // namespace wv::nic
