#pragma once

#include <array>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_set>
#include <vector>

#include "link/interfaces.hpp"
#include "nic/path.hpp"
#include "nic/progress.hpp"

namespace wv::nic {

/// The software RoCEv2 NIC.
class RocePath final : public Path {
 public:
  RocePath(const Settings& settings, std::string reason);

  std::uint32_t add_region(const memory::Registration& region) override;
  void remove_region(std::uint32_t key, const memory::Registration& region) noexcept override;
  std::unique_ptr<PathQueue> create_queue(const QueueOptions& options) override;
  void attach(std::span<const GpuLane> lanes) override;

  NicInfo info() const override { return info_; }
  NicCounters counters() const override;
  std::vector<WaitReport> wait_reports() const override;

  const link::Interface& interface() const { return interface_; }
  /// For a queue that is being destroyed.
  void forget(const PathQueue& queue);

  // For those who bring endpoints of their own.
  Progress& lane(std::uint32_t index) { return *lanes_[index]; }
  /// Calls `change` with the table of keys, while no lane runs.
  template <class Change>
  void change_regions(Change change) {
    std::array<std::optional<Progress::Hold>, kMaxLanes> holds;
    for (std::size_t i = 0; i < lanes_.size(); ++i) holds.at(i).emplace(*lanes_[i]);
    change(regions_);
  }

 private:
  void drain_jobs(Progress& progress, const memory::Registration& region) const;

  const Settings settings_;
  const link::Interface interface_;
  NicInfo info_;
  memory::RegionTable regions_;  ///< Changed only with every lane held.
  News news_;
  std::vector<std::unique_ptr<Progress>> lanes_;

  mutable std::mutex mutex_;
  std::unordered_set<const PathQueue*> queues_;
  std::size_t next_lane_ = 0;
};

}  // namespace wv::nic
