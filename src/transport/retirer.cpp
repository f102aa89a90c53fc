#include "transport/retirer.hpp"

#include <bit>
#include <cstring>
#include <utility>

namespace wv::transport {
namespace {

using wire::AckKind;
using wire::Opcode;
using wire::Syndrome;

/// A GPU that is serving takes far less, so a duplicate made by the network draws no RNR NAK.
constexpr Duration kSlowGpu = std::chrono::milliseconds(1);
constexpr std::uint8_t kSlowGpuTimer = 18;  // 5.12 ms

bool is_host_atomic(const wire::Headers& request, const memory::Staging& result) {
  return !is_answered_as_read(request.opcode) && result.bytes == nullptr;
}

}  // namespace

void Retirer::push(Step step) {
  if (failed()) return;
  step.after = last_job_;
  if (steps_.empty() && context_.jobs.retired(last_job_)) return run(step);
  steps_.push(step);
}

void Retirer::acknowledge(wire::Psn psn) {
  const wire::Headers ack{.psn = psn, .message_number = message_number_};
  if (!steps_.empty()) {
    Step& last = steps_.back();
    if (last.kind == Kind::acknowledge && last.after == last_job_) {
      if (psn - last.request.psn >= 0) last.request = ack;
      return;
    }
  }
  if (steps_.room() > 2) push({.request = ack});
}

void Retirer::nak(wire::Psn psn, Syndrome syndrome) {
  // One that does not fit is like one that is lost. The last place is kept for a refusal.
  if (steps_.room() < 2) return;
  push({.request = {.syndrome = syndrome, .psn = psn, .message_number = message_number_}});
}

void Retirer::refuse(wire::Psn psn, wire::NakCode code, Status status) {
  push({.kind = Kind::refuse,
        .request = {.syndrome = Syndrome::nak(code), .psn = psn, .message_number = message_number_},
        .completion = {.status = status}});
}

void Retirer::hold_word(std::uint64_t address) {
  held_begin_ = holds_words() ? std::min(held_begin_, address) : address;
  held_end_ = holds_words() ? std::max(held_end_, address + 8) : address + 8;
  ++held_words_;
}

void Retirer::store_host_word(const wire::Headers& request, std::uint64_t word,
                              std::uint64_t value) {
  Step step{.kind = Kind::store, .request = request};
  step.request.operand = value;
  hold_word(word);
  push(step);
}

/// Null if the region has gone or changed while the request waited.
detail::Word* Retirer::release_word(const wire::Headers& request, Access wanted) {
  --held_words_;
  const memory::Location at = context_.locate_remote(request.key, request.address, 8, wanted);
  if (at.reach != memory::Reach::host || at.address % 8 != 0) return nullptr;
  return detail::at_address<detail::Word>(at.address);
}

void Retirer::complete_receive(const Completion& completion) {
  push({.kind = Kind::receive, .completion = completion});
}

void Retirer::answer(const wire::Headers& request, const memory::Staging& result) {
  follow(result.job);
  push({.kind = Kind::answer,
        .request = request,
        .result = result,
        .answer = answers_.add(request, message_number_)});
}

void Retirer::retire() {
  while (!steps_.empty() && context_.jobs.retired(steps_.front().after)) {
    const Step step = steps_.front();
    steps_.pop();
    run(step);
  }
}

void Retirer::run(const Step& step) {
  const wire::Headers& request = step.request;
  switch (step.kind) {
    case Kind::acknowledge:
      settled_ = request.psn + (request.syndrome.kind() == AckKind::ack ? 1 : 0);
      return set_due({request.psn, request.syndrome, request.message_number});
    case Kind::refuse:
      if (context_.reliable()) {
        due_ = refusal_ = {request.psn, request.syndrome, request.message_number};
      }
      failure_ = step.completion.status;
      return;
    case Kind::store:
      if (detail::Word* word = release_word(request, Access::remote_write)) {
        return detail::publish(word, request.operand);
      }
      return fail_access(request.psn);
    case Kind::receive:
      return receives_.complete(step.completion);
    case Kind::answer:
      return run_answer(step);
  }
}

void Retirer::run_answer(const Step& step) {
  const wire::Headers& request = step.request;
  std::uint64_t old_value = 0;
  if (is_host_atomic(request, step.result)) {
    detail::Word* word = release_word(request, Access::remote_atomic);
    if (word == nullptr) return fail_access(request.psn);
    old_value = request.opcode == Opcode::fetch_add
                    ? detail::add_to(word, request.operand)
                    : detail::swap_if(word, request.compare, request.operand);
  } else if (step.result.bytes != nullptr) {
    std::memcpy(&old_value, step.result.bytes, sizeof old_value);
    context_.jobs.give_back(step.result);
  }
  const bool is_read = request.opcode == Opcode::read_request;
  settled_ = request.psn + (is_read ? context_.packets_for(request.length) : 1);
  due_.reset();  // The response acknowledges all that came before it.
  answers_.release(step.answer, old_value);
}

/// The region went while the request waited. A receive behind it may be about to announce its data,
/// so even an unreliable queue pair fails.
void Retirer::fail_access(wire::Psn psn) {
  ++context_.counters.access_errors;
  drop_steps();
  due_ = refusal_ = {psn, Syndrome::nak(wire::NakCode::remote_access_error), message_number_};
  if (!context_.reliable()) due_.reset();
  failure_ = Status::refused_request;
}

void Retirer::set_due(const Acknowledgement& acknowledgement) {
  // A NAK already acknowledges what a duplicate asks about, and must not be lost to it.
  if (!due_ || acknowledgement.psn - due_->psn >= 0) due_ = acknowledgement;
}

void Retirer::on_retry(wire::Psn psn, Time now) {
  if (blocked_since_ == kNever || now - blocked_since_ < kSlowGpu) return;
  if (!stall_notice_ || psn - *stall_notice_ < 0) stall_notice_ = psn;
}

/// An RNR NAK acknowledges all before the packet that it names, and the peer heeds it only if that
/// packet is outstanding. The response that is waiting may not be: a late duplicate can ask for it.
wire::Psn Retirer::stalled_psn(wire::Psn repeated) const {
  const std::optional<wire::Psn> waiting = answers_.waiting();
  if (!waiting || repeated - settled_ >= 0) return settled_;
  return repeated - *waiting > 0 ? repeated : *waiting;
}

bool Retirer::can_wait() const {
  return !stall_notice_ && !answers_.has_reads_due() &&
         (!due_ || due_->syndrome.kind() == AckKind::ack);
}

void Retirer::send(Turn& turn, const Acknowledgement& acknowledgement) {
  const Syndrome syndrome = acknowledgement.syndrome;
  if (syndrome.kind() == AckKind::rnr_nak) ++context_.counters.rnr_naks_sent;
  if (syndrome == Syndrome::nak(wire::NakCode::sequence_error)) {
    ++context_.counters.sequence_naks_sent;
  }
  wire::Headers headers{.syndrome = syndrome,
                        .psn = acknowledgement.psn,
                        .message_number = acknowledgement.message_number};
  for (RailSet rails = context_.rails.take_for_acknowledgement(); rails != 0; rails &= rails - 1) {
    turn.send_control(static_cast<std::uint32_t>(std::countr_zero(rails)), headers);
  }
}

Status Retirer::transmit(Turn& turn, Time now) {
  const bool readable = answers_.transmit(turn);
  std::optional<wire::Psn> waiting = answers_.waiting();
  if (waiting && !readable) {
    fail_access(*waiting);
    answers_.clear();
    waiting.reset();
  }
  // An acknowledgement that overtook a response would make the peer retry.
  if (due_ && !waiting) send(turn, *std::exchange(due_, std::nullopt));

  // Only what the peer can see counts as progress: jobs may retire for long with nothing to send.
  const bool blocked = waiting || !steps_.empty();
  const bool silent = turn.packets() == 0;
  if (stall_notice_ && blocked && silent) {
    send(turn, {stalled_psn(*stall_notice_), Syndrome::rnr_nak(kSlowGpuTimer), message_number_});
  }
  stall_notice_.reset();
  if (!blocked || !silent) blocked_since_ = kNever;
  if (blocked) blocked_since_ = std::min(blocked_since_, now);
  return waiting ? Status::ok : failure_;
}

void Retirer::drop_steps() {
  for (; !steps_.empty(); steps_.pop()) {
    if (steps_.front().result.bytes != nullptr) context_.jobs.give_back(steps_.front().result);
  }
}

void Retirer::clear() {
  drop_steps();
  answers_.clear();
  stall_notice_.reset();
}

}  // namespace wv::transport
