// A port's set-up, and the calls that the application makes on it.
#include "packets/port.hpp"

#include <sys/eventfd.h>

#include <limits>

#include "base/log.hpp"
#include "base/system.hpp"
#include "base/thread.hpp"
#include "packets/options.hpp"

namespace wv::packets {
namespace {

std::shared_ptr<gpu::Runtime> runtime_for(const PacketPortOptions& options, const Rules& rules,
                                          const Settings& settings,
                                          const std::shared_ptr<gpu::Platform>& platform) {
  settings.validate();
  check_options(options, rules.queues());
  if (options.runs_on == RunsOn::cpu) return nullptr;
  try {
    return gpu::Runtime::of(platform, platform->current_ordinal(), settings.log);
  } catch (const Error& error) {
    base::fail("{}; a packet port for CPU threads has runs_on = RunsOn::cpu", error.what());
  }
}

}  // namespace

Port::Port(const PacketPortOptions& options, const Settings& settings,
           const std::shared_ptr<gpu::Platform>& platform)
    : settings_(settings),
      rules_(options.rules),
      memory_(runtime_for(options, rules_, settings, platform), settings.timeout),
      shares_cores_(base::usable_cores() < 4),
      left_(options.packet_limit != 0 ? options.packet_limit
                                      : std::numeric_limits<std::uint64_t>::max()),
      bell_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (!bell_) base::fail("cannot make an eventfd: {}; raise `ulimit -n`", base::error_text());
  // Pinning is slow, so it comes before packets do.
  for (std::uint32_t i = 0; i < rules_.queues(); ++i) {
    receive_queues_.emplace_back(memory_, options.receive_depth, options.receive_buffer);
  }
  if (!options.file.empty()) {
    source_ = open_file(options, rules_, settings.timeout, [this] { return keep_waiting(); });
  } else {
    source_ = options.udp.empty() ? open_interface(options, rules_, settings.log)
                                  : open_udp(options, rules_);
  }
  info_ = source_->info;
  info_.receive_queues = rules_.queues();
  if (info_.send_size != 0 && options.send_queues != 0) {
    if (options.send_size != 0) info_.send_size = options.send_size;
    info_.send_queues = options.send_queues;
    check_send_memory(options, info_.send_size);
  }
  for (std::uint32_t i = 0; i < info_.send_queues; ++i) {
    send_queues_.emplace_back(memory_, options.send_depth, info_.send_size);
  }
  awaited_.push_back({bell_.get(), POLLIN, 0});
  for (const int descriptor : source_->descriptors) awaited_.push_back({descriptor, POLLIN, 0});
  base::log(
      settings.log, LogLevel::info,
      fmt::format("packets from {} by {}: {}", info_.name, to_string(info_.source), info_.detail));
  thread_ = base::start_thread("wv-packets", [this] { run(); });
}

void Port::require_place(RunsOn runs_on) const {
  if (runs_on == RunsOn::gpu && !memory_.has_gpu()) {
    base::fail("this packet port is for CPU threads only; make it with runs_on = RunsOn::gpu");
  }
}

const detail::PacketEnd& Port::choose(QueueEnd& end, RunsOn runs_on) const {
  require_place(runs_on);
  if (end.chosen.value_or(runs_on) != runs_on) {
    base::fail("this packet queue is already used by {}; give each place a queue of its own",
               runs_on == RunsOn::gpu ? "CPU threads" : "kernels");
  }
  end.chosen = runs_on;
  return runs_on == RunsOn::gpu ? end.on_gpu : end.on_cpu;
}

detail::ReceiveHandle Port::receiver(std::uint32_t queue, RunsOn runs_on) {
  if (queue >= receive_queues_.size()) {
    base::fail("there is no receive queue {}, since the port has {}; name it in a rule", queue,
               receive_queues_.size());
  }
  const std::lock_guard lock(setup_mutex_);
  return receive_queues_[queue].handle(choose(receive_queues_[queue].end, runs_on), info_.link);
}

detail::SendHandle Port::sender(std::uint32_t queue, RunsOn runs_on) {
  if (queue >= send_queues_.size()) {
    base::fail("there is no send queue {}, since the port has {}; {}", queue, send_queues_.size(),
               info_.send_size == 0 ? "give it an output_file" : "raise send_queues");
  }
  const std::lock_guard lock(setup_mutex_);
  const detail::PacketEnd& end = choose(send_queues_[queue].end, runs_on);
  if (!has_senders_.exchange(true)) wake();
  return send_queues_[queue].handle(end);
}

detail::HandoffHandle Port::create_ring(std::uint32_t depth, RunsOn from, RunsOn to) {
  check_range("the depth of a batch ring", depth, 1, kMaxPacketDepth);
  require_place(from);
  require_place(to);
  const bool on_gpu = from == RunsOn::gpu && to == RunsOn::gpu;
  const std::lock_guard lock(setup_mutex_);
  return {
      memory_.make_end(from), memory_.make_end(to),
      memory_.allocate<detail::HandoffSlot>(depth, on_gpu ? MemoryKind::gpu : MemoryKind::pinned),
      memory_.allocate<detail::Word>(), depth};
}

void Port::wake() const { ::eventfd_write(bell_.get(), 1); }

void Port::close() {
  std::call_once(joined_, [this] {
    closing_ = true;
    wake();
    thread_.join();
  });
}

PacketPortInfo Port::info() {
  const std::lock_guard lock(mutex_);
  return info_;
}

PacketCounters Port::counters() {
  const std::lock_guard lock(mutex_);
  PacketCounters counters;
  for (std::uint32_t i = 0; i < rules_.size(); ++i)
    counters.rule_matches.push_back(matches_[i].get());
  counters.unmatched = matches_[rules_.size()].get();
  source_->count(counters);
  counters.dropped = counters.dropped_by_source;
  for (const ReceiveQueue& queue : receive_queues_) {
    counters.queues.push_back({queue.received.get(), queue.dropped.get()});
    counters.received += counters.queues.back().received;
    counters.dropped += counters.queues.back().dropped;
    counters.received_bytes += queue.received_bytes.get();
  }
  counters.offered = counters.received + counters.dropped;
  for (SendQueue& queue : send_queues_) {
    if (closed_) queue.abandon();  // Slots that were reserved before may be committed at any time.
    counters.sent += queue.sent.get();
    counters.send_failures += queue.failures.get();
  }
  return counters;
}

}  // namespace wv::packets
