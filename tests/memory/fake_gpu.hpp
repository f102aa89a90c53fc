#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "memory/job_queue.hpp"
#include "warpverbs/detail/serve.hpp"

namespace wv::test {

inline std::uint64_t address_of(const void* pointer) {
  return reinterpret_cast<std::uint64_t>(pointer);
}

/// One lane's rings on the heap, served by the production code whenever a test says so.
class FakeGpu {
 public:
  FakeGpu() {
    // Only the rings need zeroing, and the rest of the lane is many megabytes.
    std::ranges::fill(lane_->jobs, detail::JobEntry{});
    std::ranges::fill(lane_->done, 0);
    state_->host = host_.get();
    state_->lanes[0].host = lane_.get();
    state_->lane_count = 1;
  }

  void attach(memory::JobQueue& jobs) { jobs.attach(lane_.get(), &host_->lanes[0].jobs_posted); }

  /// Runs up to `most` jobs and returns how many it ran. Any number of threads may call it.
  std::size_t serve(std::size_t most = SIZE_MAX) {
    std::size_t served = 0;
    detail::Server server(state_.get(), host_.get(), 0, lane_.get(), 0);
    const auto none = detail::Lookout::none(state_.get());
    while (served < most && server.step(detail::Solo{}, {0, 1}, none) == detail::Served::jobs)
      ++served;
    return served;
  }

  /// One claim, by every thread of the team.
  template <class Team>
  void step(const Team& team) {
    detail::Server(state_.get(), host_.get(), 0, lane_.get(), 0)
        .step(team, {0, 1}, detail::Lookout::none(state_.get()));
  }

  memory::JobId announced() const { return detail::peek(&host_->lanes[0].jobs_posted); }
  bool has_work() const { return detail::peek(&state_->lanes[0].retired) < announced(); }

  /// Whether GPU code is told to run this job only after some before it, or after all.
  bool is_ordered(memory::JobId job) const { return header(job).order() != detail::JobOrder::any; }
  bool is_serial(memory::JobId job) const {
    return header(job).order() == detail::JobOrder::serial;
  }

 private:
  detail::JobHeader header(memory::JobId job) const {
    return detail::JobHeader(lane_->jobs[(job - 1) % detail::kJobs].words[0]);
  }

  std::unique_ptr<detail::LaneHost> lane_ = std::make_unique_for_overwrite<detail::LaneHost>();
  std::unique_ptr<detail::GpuHost> host_ = std::make_unique<detail::GpuHost>();
  std::unique_ptr<detail::GpuState> state_ = std::make_unique<detail::GpuState>();
};

/// Takes up to `most` staging buffers.
inline std::vector<memory::Staging> take_staging(memory::JobQueue& jobs,
                                                 std::size_t most = SIZE_MAX) {
  std::vector<memory::Staging> taken;
  while (taken.size() < most) {
    const std::optional<memory::Staging> staging = jobs.take_staging();
    if (!staging) break;
    taken.push_back(*staging);
  }
  return taken;
}

/// How many different staging buffers could be taken now.
inline std::size_t free_staging(memory::JobQueue& jobs) {
  jobs.recycle();
  std::set<std::byte*> buffers;
  for (const memory::Staging& staging : take_staging(jobs)) {
    jobs.give_back(staging);
    buffers.insert(staging.bytes);
  }
  jobs.recycle();
  return buffers.size();
}

}  // namespace wv::test
