#pragma once

#include <array>
#include <atomic>
#include <mutex>

#include "base/clock.hpp"
#include "base/ring.hpp"
#include "ibverbs/domain.hpp"

namespace wv::ibverbs {

struct Channel final : Object, ibv_comp_channel {
  explicit Channel(Context& owner);
  EventQueue events;
};

/// Lanes fill it, and any thread may poll. An `ibv_cq` is the start of an `ibv_cq_ex`.
class CompletionQueue final : public Object, public ibv_cq_ex {
 public:
  struct Entry {
    ibv_wc completion;
    Time time;
  };

  CompletionQueue(Context& owner, const ibv_cq_init_attr_ex& attributes, Domain* parent);
  void retire() override;

  static ibv_cq_ex* extended(ibv_cq* queue) { return reinterpret_cast<ibv_cq_ex*>(queue); }

  /// A bit for each lane on which it has had a queue pair.
  std::uint32_t lanes() const { return lanes_.load(std::memory_order_relaxed); }
  /// Before that lane's first `push`. Needs the set-up lock.
  void add_lane(std::uint32_t index);

  // These need the lock of a lane that it has.
  /// Returns false once the queue has overflowed, which fails the queue pairs that use it.
  bool push(const ibv_wc& completion, Time time, bool solicited);
  void forget_queue_pair(std::uint32_t number);

  /// Needs the locks of all lanes.
  void resize(std::uint32_t capacity);

  int poll(int most, ibv_wc* completions);
  void arm(bool solicited_only);

 private:
  enum class Arming : std::uint8_t { none, solicited, any };

  bool empty() const {
    return head_.load(std::memory_order_relaxed) == tail_.load(std::memory_order_acquire);
  }
  /// Drives the NIC if there is nothing yet. Returns zero, `ENOENT` or why nothing ever will come.
  int look();
  int take_next();
  template <class Visit>
  void for_each_lane(Visit visit) const;
  void add_extended_verbs();

  const Use<Channel> channel_;
  const Use<Domain> parent_;
  const bool ignores_overrun_;
  Event completion_event_;
  Event error_event_;
  base::Slots<Entry> entries_;
  std::uint32_t capacity_;
  std::atomic<Arming> arming_{Arming::none};
  std::atomic<bool> overflowed_{false};
  std::atomic<std::uint32_t> lanes_{0};

  alignas(64) std::atomic<std::uint64_t> tail_{0};
  std::uint64_t known_head_ = 0;
  std::mutex filling_;  ///< Taken only if it has several lanes.

  alignas(64) std::atomic<std::uint64_t> head_{0};
  std::mutex taking_;
  std::mutex batch_;  ///< Held from `ibv_start_poll` to `ibv_end_poll`, and guards `current_`.
  Entry current_{};
};

}  // namespace wv::ibverbs
