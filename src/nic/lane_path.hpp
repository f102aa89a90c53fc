#pragma once

#include <array>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include "nic/path.hpp"
#include "nic/progress.hpp"
#include "nic/roster.hpp"
#include "nic/stat_server.hpp"
#include "nic/wait_log.hpp"

namespace wv::nic {

class LaneQueue;

/// What paths that work through lanes have in common: the threads, the keys and the list of queues.
class LanePath : public Path {
 public:
  std::uint32_t add_region(const memory::Registration& region) override;
  void remove_region(std::uint32_t key, const memory::Registration& region) noexcept override;
  std::unique_ptr<PathQueue> create_queue(const QueueOptions& options) override;
  void attach(std::span<const GpuLane> lanes) override;

  void announce() noexcept override { news_.announce(); }
  Status wait(const Tally& tally, std::uint64_t threshold, Timeout timeout) noexcept override;
  void retire(Tally& tally) noexcept override;

  NicCounters counters() const override;
  std::vector<WaitReport> wait_reports() const override;

  /// For a queue that is being destroyed.
  void forget(const LaneQueue& queue);

  // For those who bring endpoints of their own.
  Roster& roster() { return roster_; }
  /// Lets `warpverbs stat` see the NIC, as the first `create_queue` does. A failure is only logged.
  void serve_statistics();
  Progress& lane(std::uint32_t index) { return *lanes_[index]; }
  template <class Change>
  void with_lanes_held(Change change) {
    std::array<std::optional<Progress::Hold>, kMaxLanes> holds;
    for (std::size_t i = 0; i < lanes_.size(); ++i) holds.at(i).emplace(*lanes_[i]);
    change();
  }
  /// Calls `change` with the table of keys, while no lane runs.
  template <class Change>
  void change_regions(Change change) {
    with_lanes_held([&] { change(regions_); });
  }

 protected:
  explicit LanePath(const Settings& settings);

  const Settings& settings() const { return settings_; }
  const memory::RegionTable& regions() const { return regions_; }
  std::uint32_t lanes_wanted() const;
  void add_lane(Medium medium);
  /// For a path whose lanes use its own members, which are destroyed first.
  void stop_lanes() {
    stat_server_.reset();
    lanes_.clear();
  }

 private:
  virtual std::unique_ptr<LaneQueue> make_queue(std::uint32_t index,
                                                const QueueOptions& options) = 0;
  NicSample sample(NicSample identity) const;
  void drain_jobs(Progress& progress, const memory::Registration& region) const;

  const Settings settings_;
  const std::uint32_t cores_;
  memory::RegionTable regions_;  ///< Changed only with every lane held.
  News news_;
  Lookout lookout_;
  std::vector<std::unique_ptr<Progress>> lanes_;

  mutable std::mutex mutex_;
  std::unordered_map<const LaneQueue*, std::uint64_t> queues_;  ///< With their serial numbers.
  std::size_t next_lane_ = 0;

  WaitLog counter_waits_;
  Roster roster_;
  bool tried_statistics_ = false;
  std::optional<StatServer> stat_server_;  // Last, so that its thread ends first.
};

}  // namespace wv::nic
