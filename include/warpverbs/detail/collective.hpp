// The all-reduce, written once for streams, kernels and CPU threads.
//
// The largest power of two of the ranks swap partial results with the rank that differs in each
// bit. Every other rank is a *guest*: it hands its input to one of those, and gets the result back.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "warpverbs/device.hpp"
#include "warpverbs/reduction.hpp"

// NOLINTBEGIN(*-avoid-c-arrays): kernels cannot call the members of std::array.
namespace wv::detail {

/// Link 0 joins a guest and its host. Link k is for bit k - 1 of the rank.
inline constexpr std::uint32_t kCollectiveLinks = 13;

/// What one peer writes. Rounds take the halves in turn: a peer can be one round ahead, and no more
/// since it needs this rank's message to finish that one.
struct Mailbox {
  /// The round above the form of its call, or all ones once the peer has failed.
  alignas(128) Word signals[2];
  alignas(128) std::byte payloads[2][kMaxReduceSize];
};

struct CollectiveLink {
  DeviceQueue queue;
  RemoteSpan mailbox;  ///< The peer's, for this rank. Empty if there is no such peer.
};

/// In GPU or host memory.
struct CollectiveState {
  Word round = 0;
  Word failure = 0;
  Word* report = nullptr;  ///< A copy of `failure` that the CPU can read.
  std::uint32_t rank = 0;
  std::uint32_t doublings = 0;
  bool is_guest = false;
  std::byte* partial = nullptr;  ///< The result so far.
  Span mailboxes;                ///< One for each link.
  CollectiveLink links[kCollectiveLinks];
};

WV_HOST_DEVICE constexpr Status check_call(const CollectiveCall& call) {
  if (call.count > kMaxReduceSize / call.element_size()) return Status::too_large;
  const bool lacks_memory = call.count != 0 && (call.to == nullptr || call.from == nullptr);
  return lacks_memory || call.reduction > Reduction::max ? Status::invalid_argument : Status::ok;
}

/// The lower ranks' value goes first on both sides, and NaNs lose their payload, so that both get
/// the same bits.
template <class T>
WV_HOST_DEVICE WV_INLINE T reduce(Reduction reduction, T lower, T upper) {
  if constexpr (std::is_floating_point_v<T>) {
    const T sum = lower + upper;
    // NOLINTNEXTLINE(misc-redundant-expression): this is how NaNs are found on both processors.
    if (reduction == Reduction::sum ? sum != sum : lower != lower || upper != upper) {
      return static_cast<T>(WV_ON_GPU_ELSE(__int_as_float(0x7fc00000), __builtin_nanf("")));
    }
    if (reduction == Reduction::sum) return sum;
  } else if (reduction == Reduction::sum) {
    using Unsigned = std::make_unsigned_t<T>;
    return static_cast<T>(static_cast<Unsigned>(lower) + static_cast<Unsigned>(upper));
  }
  return (reduction == Reduction::min ? upper < lower : lower < upper) ? upper : lower;
}

/// One call on one rank. `Links` posts and waits. Writes are inline, since their source changes
/// next.
template <class Group, class Links>
class CollectiveRound {
 public:
  WV_HOST_DEVICE CollectiveRound(const Group& group, Links& links, CollectiveState& state,
                                 const CollectiveCall& call)
      : group_(group), links_(links), state_(state), call_(call) {}

  WV_HOST_DEVICE WV_INLINE Status run() {
    group_.sync();
    if (const Word failure = peek(&state_.failure); failure != 0) {
      return static_cast<Status>(failure);
    }
    round_ = peek(&state_.round) + 1;
    Status status = check_call(call_);
    if (status == Status::ok) status = exchange();
    if (WV_RARELY(status != Status::ok)) tell_peers();
    group_.sync();
    if (group_.rank() == 0) {
      publish(&state_.round, round_);
      if (WV_RARELY(status != Status::ok)) {
        publish(&state_.failure, static_cast<Word>(status));
        publish(state_.report, static_cast<Word>(status));
      }
    }
    group_.sync();
    return status;
  }

 private:
  static constexpr unsigned kFormBits = 16;
  static constexpr Word kFailed = ~Word{0};
  static_assert(kMaxReduceSize / 4 < 1U << (kFormBits - 5));

  WV_HOST_DEVICE Word signal_value() const {
    const Word kind = static_cast<Word>(call_.element) << 2 | static_cast<Word>(call_.reduction);
    return round_ << kFormBits | (call_.count == 0 ? 0 : call_.count << 5 | kind);
  }
  WV_HOST_DEVICE std::uint64_t size() const { return call_.count * call_.element_size(); }
  WV_HOST_DEVICE bool has(std::uint32_t link) const {
    return state_.links[link].mailbox.size() != 0;
  }
  WV_HOST_DEVICE RemoteSignal signal_at(std::uint32_t link, Word round) const {
    return RemoteSignal(state_.links[link].mailbox.subspan(round % 2 * sizeof(Word)));
  }

  /// A host hears its guest in the first turn and answers it in the last.
  WV_HOST_DEVICE WV_INLINE Status exchange() {
    copy_elements(state_.partial, call_.from);
    const std::uint32_t last = state_.is_guest ? 0 : state_.doublings + 1;
    WV_NO_UNROLL
    for (std::uint32_t turn = 0; turn <= last; ++turn) {
      const std::uint32_t link = turn == last ? 0 : turn;
      if (!has(link)) continue;
      if (turn != 0 || state_.is_guest) send(link);
      if (turn != 0 && turn == last) break;
      if (const Status status = hear(link); WV_RARELY(status != Status::ok)) return status;
    }
    copy_elements(call_.to, state_.partial);
    return Status::ok;
  }

  /// If this fails, so does the next wait on the link.
  WV_HOST_DEVICE WV_INLINE void send(std::uint32_t link) {
    const std::size_t offset = offsetof(Mailbox, payloads) + round_ % 2 * kMaxReduceSize;
    links_.post(link, op::write_inline(state_.links[link].mailbox.subspan(offset), state_.partial,
                                       size(), then_set(signal_at(link, round_), signal_value())));
    sent_ |= 1U << link;
  }

  WV_HOST_DEVICE WV_INLINE Status hear(std::uint32_t link) {
    const Span span = state_.mailboxes.subspan(link * sizeof(Mailbox));
    const Signal signal(span.subspan(round_ % 2 * sizeof(Word)));
    const Status status = links_.wait(link, signal, round_ << kFormBits);
    if (WV_RARELY(status != Status::ok)) {
      return status == Status::timeout ? Status::collective_timeout : status;
    }
    const Word value = group_.share(group_.team().broadcast(peek(signal.word.data<Word>())));
    if (WV_RARELY(value != signal_value())) {
      return value == kFailed ? Status::collective_aborted : Status::collective_mismatch;
    }
    const std::byte* theirs = span.data<Mailbox>()->payloads[round_ % 2];
    std::byte* own = state_.partial;
    const bool is_upper = link != 0 && (state_.rank >> (link - 1) & 1) != 0;
    if (state_.is_guest) {
      copy_elements(own, theirs);
    } else {
      combine(own, is_upper ? theirs : own, is_upper ? own : theirs);
    }
    return Status::ok;
  }

  /// In place of the next message that each expects, so that none waits for its deadline.
  WV_HOST_DEVICE WV_INLINE void tell_peers() {
    WV_NO_UNROLL
    for (std::uint32_t link = 0; link <= state_.doublings; ++link) {
      if (!has(link)) continue;
      const RemoteSignal signal = signal_at(link, round_ + (sent_ >> link & 1));
      links_.post(link, op::signal(then_set(signal, kFailed)));
    }
  }

  WV_HOST_DEVICE WV_INLINE void copy_elements(void* to, const void* from) const {
    combine(to, from, nullptr);
  }

  WV_HOST_DEVICE WV_INLINE void combine(void* to, const void* lower, const void* upper) const {
    switch (call_.element) {
      case Element::int32:
        return combine_as<std::int32_t>(to, lower, upper);
      case Element::uint32:
        return combine_as<std::uint32_t>(to, lower, upper);
      case Element::float32:
        return combine_as<float>(to, lower, upper);
      case Element::int64:
        return combine_as<std::int64_t>(to, lower, upper);
      case Element::uint64:
        return combine_as<std::uint64_t>(to, lower, upper);
      case Element::float64:
        return combine_as<double>(to, lower, upper);
    }
  }

  /// Each thread keeps to its own elements, so that only a post needs the group to meet.
  template <class T>
  WV_HOST_DEVICE WV_INLINE void combine_as(void* to, const void* lower, const void* upper) const {
    for (std::uint64_t i = group_.rank(); i < call_.count; i += group_.size()) {
      T value = static_cast<const T*>(lower)[i];
      if (upper != nullptr) value = reduce(call_.reduction, value, static_cast<const T*>(upper)[i]);
      static_cast<T*>(to)[i] = value;
    }
  }

  Group group_;
  Links& links_;
  CollectiveState& state_;
  CollectiveCall call_;
  Word round_ = 0;
  std::uint32_t sent_ = 0;  ///< A bit for each link that has had this round's message.
};

template <class Scope>
struct GpuLinks {
  static_assert(kMaxReduceSize <= kMaxDeviceInlineSize);

  WV_HOST_DEVICE WV_INLINE void post(std::uint32_t link, const Operation& operation) const {
    links[link].queue.post(scope, operation);
  }
  WV_HOST_DEVICE WV_INLINE Status wait(std::uint32_t link, Signal signal, Word value) const {
    return links[link].queue.wait(scope, signal, value, timeout);
  }

  const Scope& scope;
  const CollectiveLink* links;
  Timeout timeout;
};

template <class Scope>
WV_HOST_DEVICE WV_INLINE Status run_collective_on_gpu(const Scope& scope, CollectiveState* state,
                                                      const CollectiveCall& call, Timeout timeout) {
  const auto group = group_of(scope);
  GpuLinks<Scope> links{scope, state->links, timeout};
  return CollectiveRound(group, links, *state, call).run();
}

}  // namespace wv::detail
// NOLINTEND(*-avoid-c-arrays)
