#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "base/ring.hpp"
#include "transport/answers.hpp"
#include "transport/context.hpp"
#include "transport/receive_queue.hpp"

namespace wv::transport {

/// The second half of the responder. Whatever tells anyone that data has arrived (a signal, a
/// receive completion, a response) waits here, in order, for the jobs that were begun before it.
/// When no job is running each step happens at once.
class Retirer {
 public:
  Retirer(Context& context, ReceiveQueue& receives)
      : context_(context), receives_(receives), answers_(context) {}
  Retirer(const Retirer&) = delete;
  Retirer& operator=(const Retirer&) = delete;
  ~Retirer() { drop_steps(); }

  /// Call once the receive attributes are set.
  void start() { settled_ = context_.receive.first_psn; }

  /// Whether one more packet's steps fit. A NAK may be added even when they do not.
  bool has_room() const { return steps_.room() >= 6; }
  bool has_room_to_answer() const { return answers_.has_room(); }

  /// Host words are stored late, so a write or send over one, or a signal in GPU memory after one,
  /// cannot begin until it is done.
  bool holds_words() const { return held_words_ != 0; }
  bool holds_word_in(const Pieces& pieces) const {
    return holds_words() && pieces.touches_host(held_begin_, held_end_);
  }

  void hold_word(std::uint64_t address);
  /// Whether a request that was accepted has yet to use its key.
  bool needs_keys() const { return holds_words() || answers_.has_unanswered(); }

  /// Later steps wait for this job.
  void follow(memory::JobId job) { last_job_ = std::max(last_job_, job); }

  bool has_jobs_running() const {
    return !context_.jobs.retired(last_job_) || answers_.is_fetching();
  }

  /// The number that acknowledgements carry from now on.
  void count_message(std::uint32_t messages = 1) { message_number_ += messages; }

  void acknowledge(wire::Psn psn);
  void nak(wire::Psn psn, wire::Syndrome syndrome);
  /// A NAK after which the queue pair fails with `status`.
  void refuse(wire::Psn psn, wire::NakCode code, Status status);
  /// `word` is where the request's address really is.
  void store_host_word(const wire::Headers& request, std::uint64_t word, std::uint64_t value);
  void complete_receive(const Completion& completion);
  /// A read, or an atomic: on a host word that is held, or begun as the job that fills `result`.
  void answer(const wire::Headers& request, const memory::Staging& result = {});
  void repeat(const wire::Headers& request) { answers_.repeat(request); }

  /// The peer may be repeating itself from `psn`. If that is because the GPU is slow, it is told
  /// so.
  void on_retry(wire::Psn psn, Time now);

  /// Carries out the steps whose jobs have retired.
  void retire();

  /// Sends what is due. Returns the status that the queue pair must now fail with, or `ok`.
  Status transmit(Turn& turn, Time now);

  /// Sends the NAK that failed the queue pair again, in case it was lost.
  void repeat_refusal() {
    if (refusal_ && context_.reliable()) due_ = refusal_;
  }

  /// Drops the work that is waiting. A refusal can still be repeated.
  void clear();

  bool failed() const { return failure_ != Status::ok; }
  bool refused_access() const {
    return refusal_ && refusal_->syndrome.nak_code() == wire::NakCode::remote_access_error;
  }
  bool busy() const { return !steps_.empty() || has_due(); }
  bool has_due() const { return due_ || stall_notice_ || answers_.waiting(); }
  bool waits_to_answer() const { return answers_.waiting().has_value(); }
  /// Whether all that is due is short and routine, so that it could ride behind a request.
  bool can_wait() const;
  /// The number in the acknowledgement that is due, if nothing else is.
  std::optional<wire::Psn> lone_ack() const {
    return due_ && !waits_to_answer() ? std::optional(due_->psn) : std::nullopt;
  }

 private:
  struct Acknowledgement {
    wire::Psn psn;
    wire::Syndrome syndrome;
    std::uint32_t message_number = 0;
  };
  enum class Kind : std::uint8_t { acknowledge, refuse, store, receive, answer };
  struct Step {
    Kind kind = Kind::acknowledge;
    wire::Headers request{};  ///< For the first two kinds, the acknowledgement itself.
    Completion completion{};
    memory::Staging result{};
    Answers::Index answer = 0;
    memory::JobId after = 0;
  };
  static constexpr std::size_t kSteps = 2048;

  void push(Step step);
  detail::Word* release_word(const wire::Headers& request, Access wanted);
  void run(const Step& step);
  void run_answer(const Step& step);
  void drop_steps();
  void fail_access(wire::Psn psn);
  void set_due(const Acknowledgement& acknowledgement);
  void send(Turn& turn, const Acknowledgement& acknowledgement);
  wire::Psn stalled_psn(wire::Psn repeated) const;

  Context& context_;
  ReceiveQueue& receives_;
  Answers answers_;
  base::Ring<Step> steps_{kSteps};
  memory::JobId last_job_ = 0;
  std::uint32_t message_number_ = 0;
  wire::Psn settled_;  ///< The first packet that is not known to have taken effect.

  std::uint32_t held_words_ = 0;
  std::uint64_t held_begin_ = 0;
  std::uint64_t held_end_ = 0;

  std::optional<Acknowledgement> due_;  ///< A later one replaces it, which is how they coalesce.
  std::optional<Acknowledgement> refusal_;
  Status failure_ = Status::ok;

  Time blocked_since_ = kNever;
  std::optional<wire::Psn> stall_notice_;  ///< The packet whose repeat has earned one.
};

}  // namespace wv::transport
