#pragma once

#include <cstdint>
#include <vector>

#include "base/clock.hpp"
#include "nic/kernel_source.hpp"
#include "warpverbs/detail/descriptor.hpp"

namespace wv::nic {

/// The NIC's end of the ring that kernels post to. Descriptors are copied out at once. A staged
/// payload is sent from where it lies, and holds its slot until it is acknowledged or evicted.
class SlotRing {
 public:
  struct Slot {
    detail::DescriptorEntry entry{};
    detail::Descriptor descriptor;
    const void* payload = nullptr;  ///< Unless it is by reference. It may point into `entry`.
    std::uint32_t index = 0;
  };

  /// The ring must be as new: all zero.
  void attach(detail::LaneHost* host);
  bool attached() const { return host_ != nullptr; }

  /// Whether `take` may have something. Cheap enough to spin on.
  bool ready() const { return batch_.size != 0 || has_begun(); }

  /// The next slot, if it has all arrived. An unfilled slot of a batch comes as an empty write.
  bool take(Slot& slot);

  /// Before the next `release`: keeps the slot until `source` has finished with its payload.
  void hold(const Slot& slot, KernelSource& source, Time now);
  void forget(const KernelSource& source);

  /// Gives kernels back the slots that are free. Call it when no batch points into the ring.
  void release(Time now);
  bool holds_slots() const { return released_ != taken_; }

 private:
  struct Holder {
    KernelSource* source = nullptr;
    std::uint32_t ticket = 0;
    Time since{};
  };

  /// It looks at a word of each cache line, so that both are fetched together.
  bool has_begun() const {
    const detail::Word* words = host_->descriptors[taken_ % detail::kSlots].words;
    const detail::Word lap = detail::DescriptorEntry::lap(taken_, detail::kSlots);
    return (((detail::peek(words) ^ lap) | (detail::peek(words + 8) ^ lap)) &
            detail::DescriptorEntry::kTop) == 0;
  }

  detail::LaneHost* host_ = nullptr;
  std::uint64_t taken_ = 0;
  std::uint64_t released_ = 0;
  std::uint64_t announced_ = 0;
  detail::Descriptor batch_;  ///< The gate of the batch being read, counting down.
  std::vector<Holder> holders_;
};

}  // namespace wv::nic
