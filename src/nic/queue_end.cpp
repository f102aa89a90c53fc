#include "nic/queue_end.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/log.hpp"

namespace wv::nic {
namespace {

bool has_unfinished(const WorkList& list) {
  return list.completed != list.posted.load(std::memory_order_acquire);
}

}  // namespace

QueueEnd::QueueEnd(const Settings& settings, const memory::RegionTable& regions,
                   memory::JobQueue& jobs, std::uint32_t number, const QueueOptions& options)
    : Endpoint(number),
      settings_(settings),
      regions_(regions),
      jobs_(jobs),
      options_(options),
      host_(options, host_status_),
      host_results_(detail::result_count(options.receive_depth)) {}

Duration QueueEnd::timeout() const { return timeout_of(options_, settings_); }

Duration QueueEnd::peer_timeout() const { return peer_timeout_of(options_, settings_); }

Duration QueueEnd::keepalive_period() const {
  return std::min<Duration>(peer_timeout() / 8, std::chrono::seconds(1));
}

const detail::ReceiveResult& QueueEnd::host_result(std::uint64_t ticket) const {
  return host_results_[detail::result_index(ticket, options_.receive_depth)];
}

void QueueEnd::attach(const KernelPort& port) {
  kernel_ = std::make_unique<KernelSource>(options_, port);
  if (failure_seen_) kernel_->close();
}

KernelSource* QueueEnd::accept(const SlotRing::Slot& slot) {
  const detail::Descriptor& descriptor = slot.descriptor;
  if (!kernel_) return nullptr;
  if (descriptor.kind == detail::DescriptorKind::gate) {
    check_kernels();  // A batch that was misfilled must not run.
    return nullptr;
  }
  Posted* entry = kernel_->accept(descriptor);
  if (entry == nullptr || descriptor.carriage == detail::Carriage::reference) return nullptr;
  // The kernel has read the bytes itself, but a wrong key is an error however short the message.
  if (!descriptor.is_inline && descriptor.size != 0 &&
      regions_.check(descriptor.local_key, options_.domain, descriptor.local_address,
                     descriptor.size, Access::none) == memory::Reach::denied) {
    entry->assign(detail::refusal(Status::local_access_error));
    return nullptr;
  }
  if (descriptor.carriage == detail::Carriage::embedded) {
    entry->embed_words(slot.payload);
    return nullptr;
  }
  entry->point_at(slot.payload);
  return kernel_.get();
}

bool QueueEnd::check_kernels() {
  if (!kernel_ || failure_seen_) return false;
  if (const Status status = kernel_->abandoned(); status != Status::ok) {
    fail(status);
    return true;
  }
  if (!kernel_->was_waiting()) return false;
  somebody_waits_.store(true, std::memory_order_relaxed);
  return true;
}

bool QueueEnd::allow_deferral() {
  if (deferred_) return false;
  deferred_ = std::make_unique<DeferredSource>(options_);
  if (failure_seen_) deferred_->close(detail::failure_in(detail::peek(&host_status_.completed)));
  return true;
}

/// A chain has no thread that waits, so its receives themselves check on the peer.
bool QueueEnd::fire_deferred(Time now) {
  const bool fired = deferred_->fire();
  return (deferred_->awaits_message() && note_waiting(now)) || fired;
}

Time QueueEnd::deferred_deadline() const {
  return deferred_->awaits_message() ? next_ring_.load(std::memory_order_relaxed) : kNever;
}

bool QueueEnd::note_waiting(Time now) {
  if (now < next_ring_.load(std::memory_order_relaxed)) return false;
  next_ring_.store(now + keepalive_period(), std::memory_order_relaxed);
  somebody_waits_.store(true, std::memory_order_relaxed);
  return true;
}

void QueueEnd::take(const transport::Completion& completion) {
  const Origin origin = origin_of(completion.id);
  if (completion.status != Status::ok || origin == Origin::keepalive) return;
  const std::uint64_t completed = completed_by(completion.id);
  if (origin == Origin::deferred) return deferred_->complete(completion, completed);
  WorkSource& source = origin == Origin::host ? host_ : kernel_->work();
  (completion.is_receive ? source.receives : source.sends).completed = completed;
  if (!completion.is_receive) return;

  using detail::ReceiveResult;
  const ReceiveResult result{detail::join(completion.size, completion.immediate),
                             (completion.has_immediate ? ReceiveResult::kHasImmediate : 0) |
                                 (completion.was_write ? ReceiveResult::kWasWrite : 0)};
  if (origin == Origin::kernel) {
    source.receives.entries[completed - 1].result = result;
  } else {
    ReceiveResult& to = host_results_[detail::result_index(completed, options_.receive_depth)];
    detail::publish(&to.size_and_immediate, result.size_and_immediate);
    detail::publish(&to.flags, result.flags);
  }
}

bool QueueEnd::report_to(WorkSource& source, Status failure) {
  const auto update = [](detail::Word& word, detail::Word value) {
    const bool changes = detail::peek(&word) != value;
    if (changes) detail::publish(&word, value);
    return changes;
  };
  // The failure goes last, so whoever sees it also sees all that completed before it.
  const bool received = update(source.status.receives_completed, source.receives.completed);
  if (source.sends.taken != source.sends.completed) {
    update(source.status.progress, progress());
  }
  return update(source.status.completed,
                detail::completion_word(source.sends.completed, failure)) ||
         received;
}

bool QueueEnd::publish(transport::CompletionQueue& completions, Status failure) {
  for (transport::Completion completion; completions.poll(completion);) take(completion);
  if (failure != Status::ok && !failure_seen_) on_failure(failure);
  bool news = report_to(host_, failure);
  if (kernel_) {
    kernel_->deliver_results(jobs_);
    news |= report_to(kernel_->work(), failure);
  }
  if (deferred_) {
    news |= report_to(deferred_->work(), failure);
    // After the reports, so that whoever sees a counter fail also sees that of the queue.
    if (failure != Status::ok) deferred_->close(failure);
  }
  return news;
}

void QueueEnd::on_failure(Status cause) {
  failure_seen_ = true;
  if (kernel_) kernel_->close();
  if (cause == Status::closed) return;
  const QueueInfo queue = info();
  base::log(settings_.log, LogLevel::warning,
            fmt::format("queue {:#x}{}{}{}{} failed with {}: {}", queue.number,
                        queue.name.empty() ? "" : " ", queue.name, queue.peer.empty() ? "" : " to ",
                        queue.peer, to_string(cause), describe(cause)));
}

bool QueueEnd::has_unfinished_sends() const {
  return !failure_seen_ &&
         (has_unfinished(host_.sends) || (kernel_ && has_unfinished(kernel_->work().sends)) ||
          (deferred_ && has_unfinished(deferred_->work().sends)));
}

}  // namespace wv::nic
