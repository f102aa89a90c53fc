// Runs the analysis in a kernel or on CPU threads.
#pragma once

#include <cstddef>
#include <memory>

#include "warpverbs/packet.hpp"

namespace wv::cli {

struct Analysis;

/// Close the port before destroying it, since that waits for the work.
class Workers {
 public:
  virtual ~Workers() = default;

  /// Zeroed memory where the workers run, which lasts as long as this does.
  virtual void* allocate(std::size_t size) = 0;
  /// To or from that memory, while no work runs.
  virtual void copy(void* to, const void* from, std::size_t size) = 0;

  virtual void start(Analysis* analysis, std::uint32_t queues) = 0;
  /// Whether all the queues have closed and been emptied. Throws if the kernel has failed.
  virtual bool have_finished() = 0;
};

std::unique_ptr<Workers> make_workers(RunsOn runs_on);

}  // namespace wv::cli
