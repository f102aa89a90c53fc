#pragma once

#include <cstdint>
#include <optional>

#include "base/ring.hpp"
#include "transport/context.hpp"
#include "transport/pieces.hpp"

namespace wv::transport {

/// An atomic write, once its word is stored, is answered as a read of no bytes.
constexpr bool is_answered_as_read(wire::Opcode opcode) {
  return opcode == wire::Opcode::read_request || opcode == wire::Opcode::atomic_write;
}

/// The latest reads and atomics of the peer: it sends their responses in order, and keeps what it
/// needs to send them again.
class Answers {
 public:
  using Index = std::uint64_t;

  explicit Answers(Context& context) : context_(context), prefetch_(context.jobs) {}

  /// False when the peer already has `max_reads` unanswered.
  bool has_room() const;

  /// Needs `has_room`. Nothing is sent for the request until it is released.
  Index add(const wire::Headers& request, std::uint32_t message_number);
  void release(Index index, std::uint64_t old_value = 0);

  /// Rule: a duplicate read is executed again, for any remaining part of the original, and a
  /// duplicate atomic replays its saved result. Any other duplicate is ignored.
  void repeat(const wire::Headers& request);

  /// Returns false, with `waiting` naming the packet, if the region of a read that has never been
  /// answered has gone.
  bool transmit(Turn& turn);

  /// The sequence number of the next response that is due.
  std::optional<wire::Psn> waiting() const;
  /// Whether a request has yet to be answered for the first time.
  bool has_unanswered() const { return end_ != 0 && !answers_[end_ - 1].answered; }
  bool is_fetching() const { return !prefetch_.empty(); }
  bool has_reads_due() const { return reads_due_ != 0; }

  void clear();

 private:
  /// The part of a request that is being answered.
  struct Part {
    wire::Psn psn;
    std::uint64_t address = 0;
    std::uint32_t size = 0;
    std::uint32_t packets = 0;
  };
  struct Answer {
    Part whole;
    Part part;
    std::uint32_t sent = 0;  ///< Packets of `part`.
    std::uint32_t key = 0;
    std::uint32_t message_number = 0;
    std::uint32_t rail = 0;
    std::uint64_t old_value = 0;
    Access right = Access::none;
    bool is_read = false;
    bool on_gpu = false;
    bool due = false;
    bool answered = false;  ///< All of it, at least once.
  };

  Index oldest() const;
  void make_due(Index index, const Part& part);
  void settle(Answer& answer);
  bool resolve(const Answer& answer, std::uint32_t packet, Pieces& pieces) const;
  void prefetch();
  void restart_prefetch();
  void refuse_repeat(Turn& turn, Answer& answer);

  Context& context_;
  base::Slots<Answer> answers_{kMaxReads};
  Index end_ = 0;
  Index released_ = 0;  ///< Requests are released in order.
  Index next_ = 0;      ///< The first that is due, or `released_`.
  std::uint32_t reads_due_ = 0;
  Prefetch prefetch_;
  Index fetch_index_ = 0;
  std::uint32_t fetch_packet_ = 0;
};

}  // namespace wv::transport
