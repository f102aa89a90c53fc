#include "transport/send_queue.hpp"

#include <new>
#include <utility>

#include "base/prefetch.hpp"
#include "transport/pieces.hpp"

namespace wv::transport {
namespace {

constexpr std::uint64_t kLongRun = 16;

Status send_nothing(Work& work) {
  work.packets = 0;
  return Status::pending;
}

/// The further rules for all but the plain requests of a reliable connection.
Status admit_special(const Context& context, Work& work) {
  const SendRequest& request = work.request;
  work.plain = false;
  if (!supports(context.profile.service, request.verb)) return Status::invalid_argument;
  if (request.invalidates &&
      (request.verb != Verb::send || request.has_immediate || !context.reliable())) {
    return Status::invalid_argument;
  }
  if (request.verb == Verb::bind && request.binding == nullptr) return Status::invalid_argument;
  if (request.verb >= Verb::bind) return send_nothing(work);
  if (request.verb == Verb::atomic_write && !request.local.segments.empty()) {
    return Status::invalid_argument;
  }
  // Rule: a datagram longer than the MTU is not sent, and completes without an error.
  const std::uint64_t size = request.local.size();
  if (context.profile.service == Service::datagram && size > context.mtu()) {
    if (size > kMaxMessageSize) return Status::too_large;
    work.size = static_cast<std::uint32_t>(size);
    return send_nothing(work);
  }
  return Status::ok;
}

/// Checks all of a request before any of it is sent, and fills in what follows from its buffers.
[[gnu::always_inline]] inline Status admit(const Context& context, Work& work) {
  const SendRequest& request = work.request;
  if (request.refusal != Status::ok) return request.refusal;
  if (!context.reliable() || request.verb >= Verb::atomic_write || request.solicited ||
      request.ends_in_signal || request.invalidates) [[unlikely]] {
    if (const Status status = admit_special(context, work); status != Status::ok) return status;
  }
  const std::uint64_t size = request.local.size();
  if (size > kMaxMessageSize || request.local.segments.size() > kMaxSegments) {
    return Status::too_large;
  }
  const bool atomic = request.verb == Verb::fetch_add || request.verb == Verb::compare_swap;
  if (atomic && size != 8 && size != 0) return Status::invalid_argument;
  if (work.awaits_data() && (request.local.is_inline || context.send.max_reads == 0)) {
    return Status::invalid_argument;
  }
  Pieces pieces;
  const Access wanted = work.awaits_data() ? Access::local_write : Access::none;
  if (!pieces.resolve(context, request.local, 0, size, wanted)) return Status::local_access_error;
  work.size = static_cast<std::uint32_t>(size);
  work.packets = context.packets_for(size);
  work.fetches = !work.awaits_data() && pieces.on_gpu();
  return Status::ok;
}

}  // namespace

void SendQueue::push(const Context& context, const SendRequest& request) {
  base::prefetch_to_write(works_[tail_ + 6]);
  // Made in place: an assignment would go through a copy on the stack.
  Work& work = *::new (&works_[tail_++]) Work{
      .request = request, .first = end_, .packets = 1, .after = request.fence ? reads_end_ : 0};
  work.error = admit(context, work);
  if (request.signalled) {
    work.awaited =
        tail_ - std::exchange(signalled_end_, tail_) >= kLongRun && context.profile.prompt;
  }
  end_ = work.end();
  if (work.awaits_data()) reads_end_ = tail_;
}

void SendQueue::push(const TrainRequest& train) {
  const Work& work = works_[tail_++] = {.request = {.id = train.id,
                                                    .signalled = train.signalled,
                                                    .split = true,
                                                    .remote_key = train.remote_key},
                                        .first = end_,
                                        .packets = static_cast<std::uint32_t>(train.cars.size()),
                                        .size = train.size,
                                        .cars = train.cars.data()};
  end_ = work.end();
}

Work& SendQueue::holding(Position position) {
  std::uint64_t low = head_;
  for (std::uint64_t high = tail_ - 1; low < high;) {
    const std::uint64_t middle = low + (high - low) / 2;
    if (works_[middle].end() <= position) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return works_[low];
}

void SendQueue::hold_from(Position sent) {
  for (std::uint64_t index = tail_; index != head_; --index) {
    Work& work = works_[index - 1];
    const bool carried_out = work.packets == 0 && work.error != Status::pending;
    if (work.first < sent || carried_out) return;
    work.after |= Work::kHeld;
  }
}

void SendQueue::refuse_reads() {
  for (std::uint64_t index = head_; index != tail_; ++index) {
    Work& work = works_[index];
    if (work.awaits_data() && work.packets != 0 && work.error == Status::ok) {
      work.error = Status::invalid_argument;
    }
  }
}

void SendQueue::release() {
  for (std::uint64_t index = head_; index != tail_; ++index) works_[index].after &= ~Work::kHeld;
}

}  // namespace wv::transport
