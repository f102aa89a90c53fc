#include "nic/wait_log.hpp"

#include <fmt/format.h>

#include "base/text.hpp"

namespace wv {

const char* to_string(WaitKind kind) noexcept {
  switch (kind) {
    case WaitKind::completion:
      return "completion";
    case WaitKind::receive:
      return "receive";
    case WaitKind::signal:
      return "signal";
    case WaitKind::room:
      return "room";
  }
  return "unknown";
}

std::string WaitReport::to_string() const {
  const std::string what =
      kind == WaitKind::signal
          ? fmt::format("the signal at {:#x} to reach {} (it was at {})", signal_address, wanted,
                        seen)
          : fmt::format("{} {} (done: {})",
                        kind == WaitKind::room ? "room, after ticket" : wv::to_string(kind), wanted,
                        seen);
  const bool goes_on = status == Status::pending;
  return fmt::format("queue {:#x}{}: {} {} {} for {}{}{}", queue_number,
                     queue_name.empty() ? "" : fmt::format(" {}", base::quote(queue_name)),
                     in_kernel ? "a kernel" : "a CPU thread", goes_on ? "has waited" : "waited",
                     base::format_duration(waited), what, goes_on ? "" : " and got ",
                     goes_on ? "" : wv::to_string(status));
}

namespace nic {

WaitLog::Entry::~Entry() {
  if (log_.owner_.load(std::memory_order_relaxed) != this) return;
  const std::lock_guard lock(log_.mutex_);
  log_.owner_.store(nullptr, std::memory_order_relaxed);
  log_.current_ = {};
}

void WaitLog::Entry::note(Status status, std::uint64_t seen, Time start, Time now) {
  const detail::WaitRecord record{detail::wait_state(kind_, status), wanted_, seen, address_,
                                  static_cast<detail::Word>((now - start).count())};
  const std::lock_guard lock(log_.mutex_);
  const Entry* owner = log_.owner_.load(std::memory_order_relaxed);
  if (status != Status::pending) {
    log_.failed_ = record;
  } else if (owner == nullptr || owner == this || start < log_.current_start_) {
    log_.owner_.store(this, std::memory_order_relaxed);
    log_.current_ = record;
    log_.current_start_ = start;
  }
}

std::vector<WaitReport> WaitLog::reports(const std::string& name, std::uint32_t number,
                                         const detail::QueueHost* kernels) const {
  std::vector<WaitReport> reports;
  const auto add = [&](const detail::WaitRecord& record, bool in_kernel) {
    const detail::Word state = detail::acquire(&record.state);
    if (state == 0) return;
    reports.push_back({.queue_name = name,
                       .queue_number = number,
                       .in_kernel = in_kernel,
                       .kind = static_cast<WaitKind>(state >> 8 & 0xff),
                       .wanted = detail::peek(&record.wanted),
                       .seen = detail::peek(&record.seen),
                       .signal_address = detail::peek(&record.address),
                       .waited = Duration(detail::peek(&record.nanoseconds)),
                       .status = static_cast<Status>(state & 0xff)});
  };
  const std::lock_guard lock(mutex_);
  add(current_, false);
  add(failed_, false);
  if (kernels != nullptr) {
    add(kernels->current, true);
    add(kernels->failed, true);
  }
  return reports;
}

}  // namespace nic
}  // namespace wv
