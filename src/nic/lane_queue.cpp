#include "nic/lane_queue.hpp"

#include <algorithm>
#include <utility>

#include "base/log.hpp"
#include "nic/lane_path.hpp"

namespace wv::nic {
namespace {

using detail::Descriptor;
using detail::DescriptorKind;

/// One span as long as the whole list, which is invalid if any entry is.
Span total_of(std::span<const Span> list) {
  std::uint64_t size = 0;
  for (const Span& span : list) {
    if (!span.valid()) return span;
    size += std::min(span.size(), kMaxMessageSize + 1);
  }
  return {0, size, 0, MemoryKind::host};
}

/// Keeps as much of the list as the descriptor's size covers.
void assign_segments(Posted& entry, std::span<const Span> list) {
  std::uint64_t left = entry.descriptor.size;
  entry.segment_count = 0;
  for (const Span& span : list) {
    const auto size = static_cast<std::uint32_t>(std::min(span.size(), left));
    if (size != 0) entry.segments[entry.segment_count++] = {span.address(), size, span.key()};
    left -= size;
  }
}

}  // namespace

LaneQueue::LaneQueue(LanePath& path, Progress& progress, QueueEnd& connection)
    : path_(path), progress_(progress), connection_(connection), waiter_(progress, connection) {}

LaneQueue::~LaneQueue() {
  path_.forget(*this);
  linger();
  Progress::Hold(progress_)->remove(connection_);
  progress_.news().announce();  // Counters may have failed.
}

void LaneQueue::close() noexcept {
  linger();
  fail(Status::closed);
}

void LaneQueue::fail(Status cause) noexcept {
  const Progress::Hold lane(progress_);
  connection_.fail(cause);
  connection_.report();
  lane->ring(connection_);  // So that the lane announces the counters that have failed.
}

/// A program may post and return, or see its signal and return before the acknowledgement has
/// left. Neither should cost the peer its data or its completion.
void LaneQueue::linger() noexcept {
  const Duration patience = connection_.timeout();
  const Time start = now();
  Time last_moved = start;
  std::uint64_t progress = 0;
  bool finished = false;
  for (Time time = start; time - last_moved < patience; time = now()) {
    {
      const Progress::Hold lane(progress_);
      // A kernel's last posts may still be in the ring, behind those of other queues.
      const std::uint32_t polls = time == start ? Lane::kPollsToEmptyRing : 1;
      for (std::uint32_t i = 0; i < polls && lane->poll(time); ++i) {
      }
      finished = !connection_.has_unfinished_work();
      if (finished || lane->gpu_is_broken()) break;
      if (connection_.progress() != progress) last_moved = time;
      progress = connection_.progress();
    }
    progress_.news().announce();
    progress_.stand_down();
    if (time - start >= std::chrono::milliseconds(1) && Interruption::is_requested()) break;
    std::this_thread::sleep_for(
        std::min<Duration>((time - start) / 4, std::chrono::milliseconds(5)));
  }
  progress_.news().announce();
  if (!finished) {
    base::log(progress_.settings().log, LogLevel::warning,
              "a queue was closed with operations that could not finish; call wait_all first to "
              "learn why");
  }
}

void LaneQueue::connect(const Address& peer) {
  const std::lock_guard lock(connecting_);
  establish(peer);
  connected_.store(true);
}

void LaneQueue::attach(const KernelPort& port) {
  Progress::Hold(progress_)->attach(connection_, port);
  kernels_.store(port.host);
}

Ticket LaneQueue::post(const Operation& operation) noexcept {
  return enqueue(detail::describe_operation(operation, kMaxInlineSize), {});
}

Ticket LaneQueue::post(const Operation& operation, std::span<const Span> local) noexcept {
  if (local.size() > kMaxSegments) return enqueue(detail::refusal(Status::too_large), {});
  if (operation.is_inline) return enqueue(detail::refusal(Status::invalid_argument), {});
  Operation whole = operation;
  whole.local = total_of(local);
  return enqueue(detail::describe_operation(whole, 0), local);
}

ReceiveTicket LaneQueue::receive(std::span<const Span> to) noexcept {
  Descriptor descriptor = detail::describe_receive(total_of(to));
  if (to.size() > kMaxSegments)
    descriptor.immediate = static_cast<std::uint32_t>(Status::too_large);
  const auto refusal = static_cast<Status>(descriptor.immediate);
  const Ticket ticket = enqueue(descriptor, refusal == Status::ok ? to : std::span<const Span>());
  return {ticket.number, ticket.status == Status::ok ? refusal : ticket.status, ticket.issuer};
}

Ticket LaneQueue::enqueue(Descriptor descriptor, std::span<const Span> local) noexcept {
  const bool receive = descriptor.kind == DescriptorKind::receive;
  if (!receive && !connected_.load()) descriptor = detail::refusal(Status::not_connected);
  WorkList& list = receive ? connection_.host_work().receives : connection_.host_work().sends;
  Door& door = receive ? receives_ : sends_;
  std::unique_lock lock(door.mutex);
  std::uint64_t ticket = list.posted.load(std::memory_order_relaxed);
  Status status = waiter_.failure();
  if (status == Status::ok && Interruption::has_dropped_post()) {
    status = Status::interrupted;
  }
  while (status == Status::ok && ticket >= door.room_until) {
    door.room_until = completed(receive) + list.depth;
    if (ticket < door.room_until) break;
    lock.unlock();  // Behind it, other posters could not be interrupted.
    status = wait_for_room(receive, ticket);
    lock.lock();
    ticket = list.posted.load(std::memory_order_relaxed);
  }
  if (status != Status::ok) {
    if (status == Status::interrupted) Interruption::note_dropped_post();
    if (!receive && status != Status::interrupted) turned_away_.store(true);
    return {ticket + 1, status};
  }

  Posted& entry = list.entries[ticket];
  entry.assign(descriptor);
  if (descriptor.is_inline) entry.embed(detail::at_address(descriptor.local_address));
  if (!local.empty()) assign_segments(entry, local);
  list.posted.store(ticket + 1, std::memory_order_release);
  lock.unlock();
  progress_.ring(connection_);
  return {ticket + 1, detail::refusal_in(descriptor), issuer()};
}

std::uint64_t LaneQueue::completed(bool receive) const noexcept {
  const detail::QueueHost& status = connection_.host_status();
  return receive ? detail::acquire(&status.receives_completed)
                 : detail::acquire(&status.completed) >> 8;
}

Status LaneQueue::wait_for_room(bool receive, std::uint64_t ticket) noexcept {
  const QueueOptions& options = connection_.options();
  const std::uint32_t depth = receive ? options.receive_depth : options.depth;
  // The NIC finishes or fails an operation within its own deadlines, but a receive may never come.
  Status status = Status::timeout;
  do {
    status =
        waiter_.wait({WaitKind::room, ticket - depth + 1}, {}, [&] { return completed(receive); });
  } while (status == Status::timeout && !receive);
  if (status != Status::timeout) return status;
  fail(Status::queue_stuck);
  return waiter_.failure();
}

Status LaneQueue::wait(Ticket ticket, Timeout timeout) noexcept {
  const Status status = detail::check_ticket(ticket, issuer());
  if (status != Status::ok) return status;
  return waiter_.wait({WaitKind::completion, ticket.number}, timeout,
                      [this] { return completed(false); });
}

Received LaneQueue::wait(ReceiveTicket ticket, Timeout timeout) noexcept {
  Status status = detail::check_ticket(ticket, issuer());
  if (status != Status::ok || ticket.number == 0) return {.status = status};
  status =
      waiter_.wait({WaitKind::receive, ticket.number}, timeout, [this] { return completed(true); });
  if (status != Status::ok) return {.status = status};
  const detail::ReceiveResult& shared = connection_.host_result(ticket.number);
  const detail::ReceiveResult result{detail::acquire(&shared.size_and_immediate),
                                     detail::acquire(&shared.flags)};
  return detail::unpack(result, ticket.number, completed(true),
                        connection_.options().receive_depth);
}

Status LaneQueue::wait(Signal signal, std::uint64_t value, Timeout timeout) noexcept {
  return waiter_.wait(signal, value, timeout);
}

Status LaneQueue::wait_all(Timeout timeout) noexcept {
  const Status status = wait(Ticket{connection_.host_work().sends.posted.load()}, timeout);
  // A post that found the queue failed left no ticket behind.
  return status == Status::ok && turned_away_.load() ? waiter_.failure() : status;
}

void LaneQueue::allow_deferral() { Progress::Hold(progress_)->allow_deferral(connection_); }

/// Any change can start work, or fail counters that other lanes and threads wait for.
template <class Change>
auto LaneQueue::change_deferred(const Change& change) {
  const auto result = [&] {
    const Progress::Hold lane(progress_);
    lane->ring(connection_);
    return change(*connection_.deferred());
  }();
  progress_.news().announce();
  return result;
}

Status LaneQueue::defer(const Deferral& deferral) noexcept {
  if (deferral.descriptor.kind != DescriptorKind::receive && !connected_.load()) {
    return Status::not_connected;
  }
  return change_deferred([&](DeferredSource& source) { return source.defer(deferral); });
}

std::uint64_t LaneQueue::cancel(const Tally& tally) noexcept {
  return change_deferred([&](DeferredSource& source) { return source.cancel(tally); });
}

void LaneQueue::watch(Tally& tally) {
  change_deferred([&](DeferredSource& source) {
    source.watch(tally);
    return source.fire();
  });
}

Status LaneQueue::status() const noexcept {
  const Status failure = waiter_.failure();
  return failure == Status::ok && !connected_.load() ? Status::not_connected : failure;
}

QueueInfo LaneQueue::info() const {
  const Progress::Hold lane(progress_);
  QueueInfo info = connection_.info();
  if (info.path != wv::Path::local) {
    const std::string own = info.path_reason.empty() ? "" : "; " + info.path_reason;
    info.path_reason = path_.info().path_reason + own;
  }
  return info;
}

QueueCounters LaneQueue::counters() const {
  const Progress::Hold lane(progress_);
  return connection_.counters();
}

std::vector<WaitReport> LaneQueue::wait_reports() const {
  return waiter_.log().reports(connection_.options().name, connection_.number(), kernels_.load());
}

}  // namespace wv::nic
