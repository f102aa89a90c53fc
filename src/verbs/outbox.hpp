#pragma once

#include <cstdint>

#include "verbs/parts.hpp"

namespace wv::verbs {

/// A connection's requests. Each goes one of three ways: natively, as a note (see loopback.hpp), or
/// staged through the software transport. A request waits for those that it must follow on another
/// way, so they take effect and complete in the queue's order.
class Outbox {
 public:
  static constexpr std::uint32_t kCapacity = 2048;

  /// `staged` has the completions of the software transport's requests.
  Outbox(const Parts& parts, transport::CompletionQueue& staged);

  /// `timeout` is how long a peer that answers may hold a request up.
  void start(const Address& peer, Duration timeout);

  std::uint32_t room() const { return kCapacity - static_cast<std::uint32_t>(tail_ - head_); }
  void post(const transport::SendRequest& request) { steps_[tail_++] = {request}; }

  /// Completes and begins what it can. Returns whether there was anything.
  bool advance(Time now);
  Time deadline() const;

  Poster& poster() { return poster_; }
  bool empty() const { return head_ == tail_; }
  bool has_job() const { return !empty() && !parts_.jobs.retired(steps_[head_].job); }
  std::uint64_t completed() const { return head_; }
  /// Of the first request that has not completed.
  Status failure() const { return failure_; }
  /// Whether that is a refusal by the peer's device, of which the peer may know nothing.
  bool was_refused_natively() const;
  void add_to(QueueCounters& counters) const;

 private:
  enum class Way : std::uint8_t { native, note, staged, refused };

  struct Step {
    transport::SendRequest request;
    Way way = Way::native;
    bool lands_on_gpu = false;
    std::uint64_t number = 0;   ///< Among the requests of its way.
    std::uint64_t written = 0;  ///< The native request that carries a note.
    std::uint64_t result = 0;   ///< Where an atomic's old value is, if it has yet to be placed.
    memory::JobId job = 0;
  };

  /// What decides a request's way.
  struct Traits {
    Traits(const transport::SendRequest& request, const Parts& parts);
    bool is_atomic;
    bool is_message;  ///< It uses up a receive.
    Gather local;
    bool is_word;  ///< It can be what someone waits for, so it follows all before it.
  };

  bool begin(Step& step);
  bool must_stage(const transport::SendRequest& request, const Traits& traits) const;
  bool begin_staged(Step& step, const Traits& traits);
  bool begin_direct(Step& step, const Traits& traits);
  bool has_receive();
  void post_native(Step& step, const Traits& traits, bool fence);
  bool post_note(const Note& note, bool fence);
  bool needs_flush_before(std::uint64_t word) const;
  void note_written(Home home, std::uint64_t word);
  bool has_notes() const { return parts_.tunnel.peer().notes_applied < notes_; }

  Status check(Step& step);
  Status place_result(Step& step);
  Status if_stalled() const;
  bool retire(Time now);

  const Parts parts_;
  transport::CompletionQueue& staged_completions_;
  Poster poster_;
  bool peer_is_ours_ = false;
  bool has_atomics_ = false;
  Address::Verbs peer_;
  Duration timeout_{};

  base::Slots<Step> steps_{kCapacity};
  std::uint64_t head_ = 0;
  std::uint64_t next_ = 0;  ///< The first that has not begun.
  std::uint64_t tail_ = 0;
  Way last_way_ = Way::native;
  bool placing_ = false;  ///< Nothing may begin until the last step has completed.
  bool unfenced_atomic_ = false;
  Loopback::Watermark flushed_;
  Time stalled_since_ = kNever;
  Status failure_ = Status::ok;

  std::uint64_t messages_ = 0;
  bool starved_ = false;  ///< The next step has no receive to go to.
  std::uint64_t staged_ = 0;
  std::uint64_t staged_completed_ = 0;

  std::uint64_t notes_ = 0;
  std::uint64_t noted_begin_ = 0;  ///< These two span the words of the notes not yet applied.
  std::uint64_t noted_end_ = 0;
  Home unflushed_ = Home::host;       ///< Where this end has written since the last note.
  std::uint64_t unflushed_word_ = 0;  ///< The one word, if that is all.

  std::uint64_t bytes_ = 0;
  std::uint64_t starvations_ = 0;
};

}  // namespace wv::verbs
