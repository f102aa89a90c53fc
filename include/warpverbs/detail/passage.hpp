// The checks that let a kernel into a peer's mapped memory, and its leaving again.
#pragma once

#include <cstdint>
#include <type_traits>

#include "warpverbs/detail/direct_table.hpp"
#include "warpverbs/detail/wait.hpp"

namespace wv::detail {

/// How long an operation of this size waits for the NIC to finish those before it, in nanoseconds.
/// That is longer than the NIC would take over it, so a flow of long ones finds its way back.
WV_HOST_DEVICE constexpr Word patience_for(std::uint32_t size) {
  return size > kBufferPayload ? 50'000 + size / 2 : 0;
}

/// Whether the first `posted` operations have completed, or do so within `patience`.
template <class = void>
WV_HOST_DEVICE WV_OUT_OF_LINE bool catch_up(QueueState* state, const QueueHost* host, Word posted,
                                            Word patience) {
  for (const Word start = nanoseconds_now();; pause_for(200)) {
    refresh(state->completed, &host->completed);
    const Word completed = acquire(&state->completed.value);
    if (failure_in(completed) != Status::ok) return false;
    if (completed >= completion_word(posted)) return true;
    if (nanoseconds_now() - start >= patience) return false;
  }
}

/// What needs the peer's NIC never goes directly.
WV_HOST_DEVICE constexpr bool may_go_directly(const Descriptor& operation) {
  return operation.kind == DescriptorKind::operation &&
         operation.operation != OperationKind::send && !operation.has_immediate &&
         (operation.size != 0 || operation.signal_action != SignalAction::none);
}

WV_HOST_DEVICE WV_INLINE void fence_towards(bool far) {
  if (far) {
    release_to_host();
  } else {
    release_to_gpu();
  }
}

/// A stay in one of the regions that an operation names.
class Stay {
 public:
  enum Role : std::uint8_t { kRemote, kSignal, kOwn, kRoles };

  /// Asks for all that `judge` needs, and waits for none of it.
  WV_HOST_DEVICE WV_INLINE void begin(DirectTable& table, const Descriptor& operation,
                                      std::uint32_t role) {
    const bool writes = operation.operation == OperationKind::write;
    const bool reads = operation.operation == OperationKind::read;
    std::uint32_t key = operation.remote_key;
    Word right = writes ? kPermitWrite : reads ? kPermitRead : kPermitAtomic;
    address_ = operation.remote_address;
    size_ = operation.size;
    if (role == kSignal) {
      key = operation.signal_key;
      right = operation.signal_action == SignalAction::add ? kPermitAtomic : kPermitWrite;
      address_ = operation.signal_address;
      size_ = operation.signal_action == SignalAction::none ? 0 : 8;
    } else if (role == kOwn) {
      key = operation.local_key;
      right = writes ? 0 : kPermitLocalWrite;
      address_ = operation.local_address;
      if (operation.is_inline || operation.discards_result) size_ = 0;
    }
    wanted_ = kPermitOpen | right | key;
    region_ = &table.regions[key % kTablePlaces + (role == kOwn ? kTablePlaces : 0)];
    door_ = add_to(&region_->door, size_ != 0 ? kOneVisit : 0);
    range_ = peek_pair(&region_->address);
    mapped_ = peek(&region_->mapped);
  }

  /// Checks the key, the rights and the range.
  WV_HOST_DEVICE WV_INLINE bool judge() {
    const Word offset = address_ - range_.low;
    mapped_ += offset;
    return size_ == 0 ||
           (permits(door_, wanted_) && offset <= range_.high && size_ <= range_.high - offset);
  }

  WV_HOST_DEVICE bool is_far() const { return size_ != 0 && (door_ & kPermitFar) != 0; }
  /// After `judge`: where this process has the bytes.
  WV_HOST_DEVICE Word mapped() const { return mapped_; }

  WV_HOST_DEVICE WV_INLINE void end() const {
    if (size_ != 0 && (door_ & kPermitOpen) != 0) add_to(&region_->left, kOneVisit);
  }

 private:
  MappedRegion* region_ = nullptr;
  Word wanted_ = 0;
  Word address_ = 0;
  Word door_ = 0;
  WordPair range_{};
  Word mapped_ = 0;
  std::uint32_t size_ = 0;  ///< Zero if the operation has no such part.
};

/// An operation's stays. A team, which needs a thread for each, makes them side by side.
template <class Team>
class Passage {
 public:
  WV_HOST_DEVICE explicit Passage(const Team& team) : team_(team) {}

  /// Makes the checks of both NICs in one trip to memory. `leave` must follow, whatever it returns.
  WV_HOST_DEVICE WV_INLINE bool enter(const QueueHandle& queue, const Descriptor& operation,
                                      Word patience) {
    bool good = true;
    bool far = false;
    Word posted = 0;
    Word completed = 0;
    if (team_.rank() < Stay::kRoles) {
      WV_UNROLL
      for (std::uint32_t i = 0; i < kStays; ++i) {
        stays_[i].begin(*queue.direct, operation, i + team_.rank());
      }
      posted = peek(&queue.state->posted);
      completed = peek_credit(&queue.state->completed.value);
      // Without this branch the compiler would wait for one load before it issues the next.
      good = failure_in(completed) == Status::ok;
      if (good) {
        WV_UNROLL
        for (Stay& stay : stays_) {
          good = stay.judge() && good;
          far = far || stay.is_far();
        }
      }
    }
    far_ = team_.ballot(far) != 0;
    if (WV_RARELY(team_.ballot(!good || completed != completion_word(posted)) != 0)) {
      if (team_.ballot(!good) != 0) return false;
      return team_.ballot(team_.rank() == 0 &&
                          catch_up(queue.state, queue.host, posted, patience)) != 0;
    }
    return true;
  }

  /// In the team's first thread: where the operation's remote bytes are mapped.
  WV_HOST_DEVICE Word remote() const { return stays_[0].mapped(); }

  WV_HOST_DEVICE WV_INLINE void fence() const { fence_towards(far_); }

  WV_HOST_DEVICE WV_INLINE void signal(SignalAction action, Word value) const {
    if (kStays == 1 && team_.rank() != Stay::kSignal) return;
    Word* word = at_address<Word>(stays_[Stay::kSignal % kStays].mapped());
    if (action == SignalAction::add) {
      add_to_shared(word, value);
    } else {
      publish(word, value);
    }
  }

  /// After a fence, if anything was done.
  WV_HOST_DEVICE WV_INLINE void leave() const {
    if (team_.rank() >= Stay::kOwn) return;
    stays_[0].end();
    if constexpr (kStays > 1) stays_[Stay::kSignal].end();
  }

 private:
  static constexpr std::uint32_t kStays =
      std::is_same_v<Team, Solo> ? std::uint32_t{Stay::kRoles} : 1;

  Team team_;
  Stay stays_[kStays];  // NOLINT(*-avoid-c-arrays): kernels cannot call the members of std::array.
  bool far_ = false;
};

}  // namespace wv::detail
