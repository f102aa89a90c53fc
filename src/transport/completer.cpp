#include "transport/completer.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

namespace wv::transport {
namespace {

using wire::AckKind;
using wire::Family;
using wire::NakCode;

/// Before asking again for a response that the local GPU had no room for.
constexpr Duration kGpuPause = std::chrono::milliseconds(1);

Status status_of(NakCode code) {
  switch (code) {
    case NakCode::invalid_request:
      return Status::remote_invalid_request;
    case NakCode::remote_access_error:
      return Status::remote_access_error;
    case NakCode::remote_operation_error:
      return Status::remote_operation_error;
    default:
      return Status::bad_response;
  }
}

}  // namespace

void Completer::start() {
  context_.rails.open_windows(context_.send.window);
  requester_.seek(acknowledged_);
}

void Completer::receive(const wire::Packet& packet, std::uint32_t rail, Time now) {
  const wire::Headers& headers = packet.headers;
  const bool is_acknowledge = headers.opcode == wire::Opcode::acknowledge;
  const std::int64_t ahead = headers.psn - (context_.send.first_psn + acknowledged());
  const Position position = acknowledged() + static_cast<Position>(ahead);
  if (context_.rails.several() && shows_working(packet, rail)) context_.rails.on_heard(rail);
  if (is_acknowledge && headers.syndrome == wire::Syndrome::nak(NakCode::sequence_error) &&
      context_.selective()) [[unlikely]] {
    on_gap_report(ahead, wire::GapReport::from(headers.message_number), rail, now);
  } else if (ahead < 0 || position >= requester_.sent()) {
    // A late RNR NAK still shows that the peer is alive.
    if (ahead < 0 && is_acknowledge && headers.syndrome.kind() == AckKind::rnr_nak) silence_ = {};
    ++context_.counters.stray_responses;
  } else if (is_acknowledge) {
    on_acknowledge(headers.syndrome, position, rail, now);
  } else if (acknowledge_before(position, now)) {
    place(packet, now);
  } else if (context_.selective()) {
    on_early_response(packet, position, rail, now);
  } else {
    repair(now);
  }
  if (executed_ > acknowledged() || !early_.empty()) [[unlikely]]
    catch_up(now);
  if (context_.profile.prompt) finish_acknowledged(now);
}

void Completer::on_acknowledge(wire::Syndrome syndrome, Position position, std::uint32_t rail,
                               Time now) {
  const AckKind kind = syndrome.kind();
  if (kind == AckKind::reserved) {
    ++context_.counters.stray_responses;
    return;
  }
  // A NAK acknowledges everything before the packet that it names.
  const bool reached = acknowledge_before(kind == AckKind::ack ? position + 1 : position, now);
  if (kind == AckKind::rnr_nak) {
    on_rnr_nak(syndrome, now);
  } else if (kind == AckKind::nak && syndrome.nak_code() != NakCode::sequence_error) {
    // The peer's queue has failed, so a read whose response was lost cannot be repeated either.
    give_up(status_of(syndrome.nak_code()));
  } else if (kind == AckKind::nak) {
    ++context_.counters.sequence_naks_received;
    repair(now);
  } else if (!reached && context_.selective()) {
    on_early_acknowledge(position + 1, rail, now);
  } else if (!reached) {
    repair(
        now);  // Rule: an acknowledgement that passes an unanswered read or atomic forces a retry.
  }
}

/// Takes the response for the first unacknowledged position.
void Completer::place(const wire::Packet& packet, Time now) {
  const Position position = acknowledged();
  Work& work = queue_[acknowledged_.index];
  if (work.error != Status::ok) return;
  const bool is_read = wire::traits(packet.headers.opcode).family == Family::read_response;
  const std::uint64_t offset = (position - work.first) * context_.mtu();
  const std::uint64_t size = std::min<std::uint64_t>(context_.mtu(), work.size - offset);
  const Verb verb = work.request.verb;
  if (!work.awaits_data() || is_read != (verb == Verb::read || verb == Verb::atomic_write) ||
      (is_read && packet.payload.size() != size)) {
    return give_up(Status::bad_response);
  }
  Pieces pieces;
  if (!pieces.resolve(context_, work.request.local, offset, size, Access::local_write)) {
    return give_up(Status::local_access_error);
  }
  const auto old_value = std::bit_cast<std::array<std::byte, 8>>(packet.headers.operand);
  const std::optional<memory::JobId> job = pieces.scatter(
      context_.jobs, is_read ? packet.payload : std::span<const std::byte>(old_value),
      memory::Priority::response);
  if (!job) return pause(now, kGpuPause, Status::gpu_stalled);
  work.job = std::max(work.job, *job);
  requester_.on_response(work, position);
  move_to(position + 1, now);
}

/// Stops short, and returns false, at a read or atomic: only its own response can finish that.
bool Completer::acknowledge_before(Position position, Time now) {
  while (acknowledged() < position) {
    const Work& work = queue_[acknowledged_.index];
    if (work.awaits_data() || work.error != Status::ok) return false;
    move_to(std::min(position, work.end()), now);
  }
  return true;
}

void Completer::move_to(Position position, Time now) {
  if (requester_.keeps_score()) [[unlikely]] {
    requester_.on_progress(position, now);
  } else {
    Rail& rail = context_.rails[0];
    rail.window.on_progress(position - acknowledged());
    if (rail.timed < position) rail.end_timing(now);
  }
  acknowledged_.position = position;
  if (position == queue_[acknowledged_.index].end()) ++acknowledged_.index;
  if (requester_.next() < position) requester_.seek(acknowledged_);
  // Rule: progress resets the retry counters.
  rnr_retries_ = 0;
  progress_ = now;
  paused_ = repairing_ = false;
  on_news();
}

/// Go-back-N. Every packet behind a gap reports it, and only the first report counts.
void Completer::repair(Time now) {
  if (repairing_ || paused_) return;
  if (!context_.send.patience && !spend_retry()) return;
  repairing_ = true;
  last_loss_ = now;
  for (Rail& rail : context_.rails) rail.window.on_loss();
  requester_.seek(acknowledged_);
  deadline_ = kNever;
}

void Completer::on_rnr_nak(wire::Syndrome syndrome, Time now) {
  ++context_.counters.rnr_naks_received;
  if (paused_) return;
  const SendAttributes& attributes = context_.send;
  if (!attributes.patience && attributes.rnr_retry != kRetryForEver &&
      ++rnr_retries_ > attributes.rnr_retry) {
    return give_up(Status::peer_slow);
  }
  pause(now, syndrome.rnr_delay(), Status::peer_slow);
}

void Completer::pause(Time now, Duration time, Status if_too_long) {
  const std::optional<Patience>& patience = context_.send.patience;
  if (patience && now - progress_ > patience->stall) return give_up(if_too_long);
  retries_ = 0;
  silence_ = {};
  paused_ = true;
  repairing_ = false;
  deadline_ = now + time;
  for (Rail& rail : context_.rails) rail.window.on_stall();
  requester_.seek(acknowledged_);
}

/// Rule: unlike `rnr_retry`, a `retry_count` of 7 is just seven.
bool Completer::spend_retry() {
  if (++retries_ <= context_.send.retry_count) return true;
  give_up(Status::peer_dead);
  return false;
}

void Completer::give_up(Status status) {
  Work& work = queue_[acknowledged_.index];
  if (work.error == Status::ok) work.error = status;
  requester_.seek(acknowledged_);
  deadline_ = kNever;
}

Status Completer::run(Turn& turn, Time now) {
  if (queue_.empty()) return Status::ok;
  if (progress_ == kNever) progress_ = now;
  if (now >= deadline_) {
    deadline_ = kNever;
    if (!std::exchange(paused_, false)) on_timer(turn);
  }
  // Completing comes first, since it is what a fence waits for.
  if (const Status status = complete(now); status != Status::ok) return status;
  if (paused_) return Status::ok;
  const bool unasked = throttled_ && requester_.requested() <= acknowledged();
  requester_.transmit(turn, acknowledged());
  // The time for which the pacer held a request back is not the peer's silence.
  if (unasked && requester_.requested() > acknowledged()) deadline_ = kNever;
  throttled_ = turn.throttled();
  // Rule: an unreliable request is done once it is sent.
  if (!context_.reliable()) acknowledge_before(requester_.next(), now);
  if (context_.send.timeout != 0) set_timer(now);
  return complete(now);
}

void Completer::finish_acknowledged(Time now) {
  while (queue_.head() != acknowledged_.index && context_.jobs.retired(queue_[queue_.head()].job)) {
    finish_head(Status::ok);
    progress_ = now;
  }
  if (queue_.empty()) progress_ = kNever;
}

Status Completer::complete(Time now) {
  finish_acknowledged(now);
  if (queue_.empty()) return Status::ok;
  const bool placing = !context_.jobs.retired(queue_[queue_.head()].job);
  // A failure is held back while jobs may still write the request's buffer.
  if (queue_[queue_.head()].error != Status::ok && !placing) return on_stop(now);
  const bool waits_for_gpu = placing || waits_to_fetch();
  // A sink that is full now and then must not begin the wait afresh.
  if (!waits_for_gpu && throttled_ && requester_.next() == acknowledged() &&
      requester_.waits_for_gpu()) {
    return Status::ok;
  }
  if (!waits_for_gpu || gpu_wait_ < progress_ || gpu_wait_ == kNever) {
    gpu_wait_ = waits_for_gpu ? now : kNever;
  }
  const std::optional<Patience>& patience = context_.send.patience;
  const bool stalled = patience && waits_for_gpu && now - gpu_wait_ > patience->stall;
  return stalled ? Status::gpu_stalled : Status::ok;
}

/// The oldest request has failed, or is one that sends nothing. Carries out a run of those.
Status Completer::on_stop(Time now) {
  while (!queue_.drained()) {
    Work& work = queue_[queue_.head()];
    if (work.error != Status::pending) return work.error;
    const SendRequest& request = work.request;
    if ((request.verb == Verb::bind && !context_.bind(*request.binding)) ||
        (request.verb == Verb::invalidate && !context_.invalidate(request.immediate))) {
      return work.error = Status::invalid_argument;
    }
    work.error = Status::ok;
    ++acknowledged_.index;
    requester_.seek(acknowledged_);
    // Its completion says that nothing more lands through the old key.
    work.job = context_.jobs.last_posted();
    if (!context_.jobs.retired(work.job)) break;
    finish_head(Status::ok);
    progress_ = queue_.empty() ? kNever : now;
  }
  return Status::ok;
}

void Completer::finish_head(Status status) {
  const Work& work = queue_[queue_.head()];
  // Rule: a failed request completes even when it is unsignalled.
  if (work.request.signalled || status != Status::ok) {
    const Verb verb = work.request.verb;
    completions_.push({.id = work.request.id,
                       .status = status,
                       .has_immediate = work.request.has_immediate,
                       .verb = verb,
                       .size = verb == Verb::atomic_write ? 8 : work.size});
  }
  queue_.pop();
}

void Completer::flush(Status status) {
  for (; !queue_.empty(); status = Status::flushed) finish_head(status);
  deadline_ = kNever;
  requester_.seek({queue_.tail(), requester_.sent()});
}

void Completer::restart() {
  acknowledged_ = {queue_.tail(), requester_.sent()};
  queue_.restart_at(requester_.sent());
  progress_ = gpu_wait_ = kNever;
}

}  // namespace wv::transport
