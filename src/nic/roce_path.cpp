#include "nic/roce_path.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/system.hpp"
#include "nic/roce_queue.hpp"

namespace wv::nic {
namespace {

/// Half the cores are left to the application.
constexpr std::uint32_t kCoresPerLane = 2;
constexpr std::uint32_t kMostAutomaticLanes = 8;

std::uint32_t largest_mtu(const Settings& settings, const link::Interface& interface) {
  const bool ipv4 = interface.ip.is_v4();
  const std::uint32_t fits = link::largest_roce_mtu(interface.link_mtu, ipv4);
  const std::uint32_t wanted = std::max(settings.mtu, wire::kMinMtu);
  if (fits < wanted) {
    base::fail(
        "interface {} has an MTU of {}, which cannot carry RoCE packets of {} bytes. {}aise the "
        "interface's MTU to {} or more",
        interface.name, interface.link_mtu, wanted,
        fits == 0 ? "R" : fmt::format("Set WARPVERBS_MTU to {} or auto, or r", fits),
        link::link_mtu_needed(wanted, ipv4));
  }
  return settings.mtu != 0 ? settings.mtu : fits;
}

Identity new_identity(std::uint32_t lane) {
  Identity identity;
  // The lowest queue numbers and the highest have special meanings.
  while (identity.number <= link::kLaneMask || identity.number == wire::Psn::kMask) {
    identity.number = (base::unpredictable_u32() & wire::Psn::kMask & ~link::kLaneMask) | lane;
  }
  identity.first_psn = base::unpredictable_u32() & wire::Psn::kMask;
  while (identity.token == 0) identity.token = base::unpredictable_u32();
  return identity;
}

}  // namespace

std::unique_ptr<Path> open_path(const Settings& settings) {
  if (settings.path != wv::Path::automatic && settings.path != wv::Path::roce) {
    base::fail("the {} path is not in this release; set WARPVERBS_PATH to auto or roce",
               to_string(settings.path));
  }
  return std::make_unique<RocePath>(
      settings, settings.path == wv::Path::roce
                    ? "it was asked for"
                    : "the software NIC works on any IP network, and is the only path built");
}

RocePath::RocePath(const Settings& settings, std::string reason)
    : settings_(settings), interface_(link::find_interface(settings.address)) {
  info_.mtu = largest_mtu(settings_, interface_);
  const std::uint32_t cores = base::usable_cores();
  const std::uint32_t share = cores / settings_.local_ranks;
  const std::uint32_t lanes = settings_.lanes != 0
                                  ? settings_.lanes
                                  : std::clamp(share / kCoresPerLane, 1U, kMostAutomaticLanes);
  std::vector<std::unique_ptr<link::UdpLink>> links =
      link::UdpLink::open(interface_, settings_, lanes);
  const link::UdpLink& first = *links.front();
  info_.path_reason = std::move(reason);
  info_.ip = first.local().ip.to_string();
  info_.interface = interface_.name;
  info_.port = first.local().port;
  info_.lanes = static_cast<std::uint32_t>(links.size());
  info_.receive_buffer = first.receive_buffer();
  info_.batching = first.batching();

  // Below four cores, even one peer on this host is too many for a thread each.
  const bool scarce = cores < 2 * kCoresPerLane || share < kCoresPerLane;
  for (std::unique_ptr<link::UdpLink>& link : links) {
    lanes_.push_back(
        std::make_unique<Progress>(settings_, regions_, std::move(link), news_, scarce));
  }
  base::log(settings_.log, LogLevel::info,
            fmt::format("software NIC at {} on {}: {} lane(s), MTU up to {}",
                        first.local().to_string(), info_.interface, info_.lanes, info_.mtu));
}

std::uint32_t RocePath::add_region(const memory::Registration& region) {
  std::uint32_t key = 0;
  change_regions([&](memory::RegionTable& regions) { key = regions.add(region); });
  return key;
}

void RocePath::remove_region(std::uint32_t key, const memory::Registration& region) noexcept {
  change_regions([&](memory::RegionTable& regions) { regions.remove(key); });
  if (!region.on_gpu) return;
  for (const std::unique_ptr<Progress>& progress : lanes_) drain_jobs(*progress, region);
}

/// No new job can name the region. Those that do are let finish, or cancelled if they take too
/// long.
void RocePath::drain_jobs(Progress& progress, const memory::Registration& region) const {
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

std::unique_ptr<PathQueue> RocePath::create_queue(const QueueOptions& options) {
  const std::lock_guard lock(mutex_);
  if (queues_.size() >= kMaxQueues) {
    base::fail("a NIC holds at most {} queues; close some, or use another NIC", kMaxQueues);
  }
  const auto lane = static_cast<std::uint32_t>(next_lane_++ % lanes_.size());
  Progress& progress = *lanes_[lane];
  Connection* connection = nullptr;
  while (connection == nullptr)
    connection = Progress::Hold(progress)->add(new_identity(lane), options);
  auto queue = std::make_unique<RoceQueue>(*this, progress, *connection);
  queues_.insert(queue.get());
  return queue;
}

void RocePath::forget(const PathQueue& queue) {
  const std::lock_guard lock(mutex_);
  queues_.erase(&queue);
}

void RocePath::attach(std::span<const GpuLane> lanes) {
  for (std::size_t i = 0; i < lanes_.size(); ++i) Progress::Hold(*lanes_[i])->attach(lanes[i]);
}

NicCounters RocePath::counters() const {
  NicCounters total;
  for (const std::unique_ptr<Progress>& progress : lanes_) {
    const NicCounters lane = Progress::Hold(*progress)->counters();
    for (const auto field :
         {&NicCounters::packets_sent, &NicCounters::packets_received, &NicCounters::send_calls,
          &NicCounters::receive_calls, &NicCounters::send_errors, &NicCounters::malformed_packets,
          &NicCounters::icrc_errors, &NicCounters::unknown_queue_packets,
          &NicCounters::stranger_packets, &NicCounters::gpu_jobs}) {
      total.*field += lane.*field;
    }
  }
  return total;
}

std::vector<WaitReport> RocePath::wait_reports() const {
  std::vector<WaitReport> all;
  const std::lock_guard lock(mutex_);
  for (const PathQueue* queue : queues_) {
    for (WaitReport& report : queue->wait_reports()) all.push_back(std::move(report));
  }
  std::ranges::sort(all, std::ranges::greater(), &WaitReport::waited);
  return all;
}

}  // namespace wv::nic
