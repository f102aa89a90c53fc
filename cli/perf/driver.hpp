#pragma once

#include <memory>
#include <span>
#include <vector>

#include "perf/job.hpp"
#include "warpverbs/queue.hpp"

namespace wv::cli {

struct Timings {
  std::vector<Outcome> outcomes;  ///< One for each queue.
  std::vector<float>
      samples;  ///< Ticks of each timed round, queue after queue; none from a stream.
};

/// Carries out one end's jobs, one for each queue, on CPU threads, in a kernel or on a stream.
///
/// Two ends may share a GPU, where one's waiting kernel would hold up the other's allocations,
/// copies and first launches. Those are confined to the constructor, `timings` and the destructor,
/// and the caller puts a barrier on each side of `run`.
class Driver {
 public:
  Driver() = default;
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;
  virtual ~Driver() = default;

  /// Blocks until the jobs are over, and returns the first failure among them.
  virtual Status run() = 0;
  virtual Timings timings() = 0;
};

/// One thread for each queue.
std::unique_ptr<Driver> make_cpu_driver(std::span<Queue> queues, std::span<const Job> jobs);

inline std::size_t sample_count(const Job& job) {
  return job.initiator && !job.spec.is_bandwidth() ? job.spec.iterations : 0;
}

inline Status first_failure(std::span<const Outcome> outcomes) {
  for (const Outcome& outcome : outcomes) {
    if (outcome.status != Status::ok) return outcome.status;
  }
  return Status::ok;
}

}  // namespace wv::cli
