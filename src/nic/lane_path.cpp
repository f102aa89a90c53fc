#include "nic/lane_path.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/system.hpp"
#include "nic/counter_names.hpp"
#include "nic/lane_queue.hpp"

namespace wv::nic {
namespace {

/// Half the cores are left to the application.
constexpr std::uint32_t kCoresPerLane = 2;
constexpr std::uint32_t kMostAutomaticLanes = 8;
/// Couriers take only the cores beyond these and the busy lanes'.
constexpr std::uint32_t kCoresForApplication = 2;

WaitSample sample_of(const WaitReport& wait, const char* kind) {
  return {.waiter = wait.in_kernel ? "kernel" : "cpu",
          .kind = kind,
          .status = to_string(wait.status),
          .wanted = wait.wanted,
          .seen = wait.seen,
          .nanoseconds = static_cast<std::uint64_t>(wait.waited.count())};
}

/// No call is virtual, since the queue's destruction may have begun.
QueueSample sample_of(const LaneQueue& queue) {
  QueueInfo info = queue.LaneQueue::info();
  QueueSample sample{.number = info.number,
                     .name = std::move(info.name),
                     .path = to_string(info.path),
                     .status = to_string(queue.LaneQueue::status()),
                     .peer = std::move(info.peer),
                     .mtu = info.mtu,
                     .counters = queue.LaneQueue::counters()};
  for (const WaitReport& wait : queue.wait_reports()) {
    sample.waits.push_back(sample_of(wait, to_string(wait.kind)));
  }
  return sample;
}

std::string address_of(const NicInfo& nic) {
  if (!nic.device.empty()) return fmt::format("{}:{}", nic.device, nic.device_port);
  return nic.ip.find(':') == std::string::npos ? fmt::format("{}:{}", nic.ip, nic.port)
                                               : fmt::format("[{}]:{}", nic.ip, nic.port);
}

}  // namespace

// NOLINTNEXTLINE(modernize-pass-by-value): its callers go on using theirs.
LanePath::LanePath(const Settings& settings) : settings_(settings), cores_(base::usable_cores()) {}

std::uint32_t LanePath::lanes_wanted() const {
  if (settings_.lanes != 0) return settings_.lanes;
  return std::clamp(cores_ / settings_.local_ranks / kCoresPerLane, 1U, kMostAutomaticLanes);
}

void LanePath::add_lane(Medium medium) {
  // Below four cores, even one peer on this host is too many for a thread each.
  const bool scarce = cores_ < 2 * kCoresPerLane || cores_ / settings_.local_ranks < kCoresPerLane;
  const std::uint32_t own = cores_ / settings_.local_ranks;
  const std::uint32_t most_busy = own >= 2 * kCoresForApplication ? own - kCoresForApplication : 0;
  lanes_.push_back(std::make_unique<Progress>(settings_, regions_, std::move(medium), news_,
                                              lookout_, scarce, most_busy));
}

std::unique_ptr<PathQueue> LanePath::create_queue(const QueueOptions& options) {
  serve_statistics();
  const std::lock_guard lock(mutex_);
  if (queues_.size() >= kMaxQueues) {
    base::fail("a NIC holds at most {} queues; close some, or use another NIC", kMaxQueues);
  }
  std::unique_ptr<LaneQueue> queue =
      make_queue(static_cast<std::uint32_t>(next_lane_++ % lanes_.size()), options);
  std::uint64_t& serial = queues_[queue.get()];
  serial = roster_.add([shown = queue.get()] { return sample_of(*shown); });
  return queue;
}

void LanePath::serve_statistics() {
  const std::lock_guard lock(mutex_);
  if (std::exchange(tried_statistics_, true)) return;
  // The server outlives the derived class, so it asks that nothing.
  const NicInfo nic = info();
  const NicSample identity{.address = address_of(nic), .path = to_string(nic.path)};
  try {
    stat_server_.emplace([this, identity] { return encode_sample(sample(identity)); });
  } catch (const Error& error) {
    base::log(settings_.log, LogLevel::warning,
              fmt::format("`warpverbs stat` will not see this NIC: {}", error.what()));
  }
}

NicSample LanePath::sample(NicSample identity) const {
  identity.nanoseconds = static_cast<std::uint64_t>(now().time_since_epoch().count());
  identity.counters = LanePath::counters();
  for (const WaitReport& wait : counter_waits_.reports({}, 0, nullptr)) {
    identity.waits.push_back(sample_of(wait, "counter"));
  }
  identity.queues = roster_.sample();
  return identity;
}

std::uint32_t LanePath::add_region(const memory::Registration& region) {
  std::uint32_t key = 0;
  change_regions([&](memory::RegionTable& regions) { key = regions.add(region); });
  return key;
}

void LanePath::remove_region(std::uint32_t key, const memory::Registration& region) noexcept {
  change_regions([&](memory::RegionTable& regions) { regions.remove(key); });
  if (!region.on_gpu) return;
  for (const std::unique_ptr<Progress>& progress : lanes_) drain_jobs(*progress, region);
}

/// No new job can name the region. Those that do are let finish, or cancelled if they take too
/// long.
void LanePath::drain_jobs(Progress& progress, const memory::Registration& region) const {
  const memory::JobId last =
      Progress::Hold(progress)->jobs().last_touching(region.address, region.size);
  const Time start = now();
  for (Time time = start;; time = now()) {
    {
      const Progress::Hold lane(progress);
      if (lane->jobs().retired(last)) return;
      if (time - start >= settings_.timeout || lane->gpu_is_broken()) {
        return lane->abandon_jobs(region.address, region.size);
      }
    }
    progress.stand_down();
    std::this_thread::sleep_for(
        std::min<Duration>((time - start) / 4, std::chrono::milliseconds(5)));
  }
}

void LanePath::forget(const LaneQueue& queue) {
  const std::lock_guard lock(mutex_);
  if (const auto entry = queues_.extract(&queue)) roster_.remove(entry.mapped());
}

void LanePath::attach(std::span<const GpuLane> lanes) {
  for (std::size_t i = 0; i < lanes_.size(); ++i) Progress::Hold(*lanes_[i])->attach(lanes[i]);
}

/// Any lane may be the one that the counter waits for, so this thread polls none of them.
Status LanePath::wait(const Tally& tally, std::uint64_t threshold, Timeout timeout) noexcept {
  using namespace std::chrono_literals;
  const auto look = [&] {
    const Tally::Reading reading = tally.read();
    if (reading.value >= threshold) return Status::ok;
    return reading.status == Status::ok ? Status::pending : reading.status;
  };
  const Duration limit(
      timeout.nanoseconds_or(static_cast<std::uint64_t>(settings_.timeout.count())));
  const Time start = now();
  WaitLog::Entry entry(counter_waits_, WaitKind::signal, threshold, 0);
  for (Duration waited{};; waited = now() - start) {
    Status status = look();
    if (status == Status::pending && waited >= limit) status = Status::timeout;
    if (status != Status::ok && waited >= 1ms) {
      entry.note(status, tally.read().value, start, start + waited);
    }
    if (status != Status::pending) return status;
    if (waited >= 1ms && Interruption::is_requested()) return Status::interrupted;
    for (const std::unique_ptr<Progress>& progress : lanes_) {
      if (waited == Duration()) progress->stand_down();
    }
    if (waited < settings_.spin) {
      std::this_thread::yield();
    } else {
      // What a GPU or a hardware NIC adds is no news.
      news_.sleep(std::min(std::clamp<Duration>(waited / 8, 50us, 20ms), limit - waited),
                  [&] { return look() != Status::pending; });
    }
  }
}

void LanePath::retire(Tally& tally) noexcept {
  // All at once, or a queue that only watches it would see the failure.
  with_lanes_held([&] {
    tally.fail(Status::closed);
    for (const std::unique_ptr<Progress>& progress : lanes_) progress->held().forget(tally);
  });
  news_.announce();
}

NicCounters LanePath::counters() const {
  NicCounters total;
  for (const std::unique_ptr<Progress>& progress : lanes_) {
    add_to(total, Progress::Hold(*progress)->counters());
  }
  return total;
}

std::vector<WaitReport> LanePath::wait_reports() const {
  std::vector<WaitReport> all;
  const std::lock_guard lock(mutex_);
  for (const auto& [queue, serial] : queues_) {
    for (WaitReport& report : queue->wait_reports()) all.push_back(std::move(report));
  }
  std::ranges::sort(all, std::ranges::greater(), &WaitReport::waited);
  return all;
}

}  // namespace wv::nic
