#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <variant>
#include <vector>

#include "gpu/platform.hpp"
#include "gpu/steps.hpp"

namespace wv::gpu {

/// Recorded steps, and the launches that they are packed into.
class StepList {
 public:
  /// `bytes` are the inline ones of a post.
  void add(const detail::QueueHandle& queue, const Step& step,
           std::span<const std::byte> bytes = {});

  void launch(Device& device, CudaStream stream);

  /// How many kernels `launch` starts.
  std::size_t launches();

 private:
  struct Entry {
    detail::QueueHandle queue;  ///< Empty for `StepKind::set` and `add`.
    Step step;
    std::vector<std::byte> bytes;
    std::size_t number = 0;  ///< In the order of recording.
  };
  using Launch = std::variant<NarrowSteps, WideSteps, LongStep>;
  class Packer;
  void group_posts();

  std::vector<Entry> entries_;
  std::vector<Launch> launches_;  ///< Empty until they are needed.
};

/// How a stream posts a good operation: as a kernel would, except that a write of some pages is
/// staged too, if the queue is deep enough to take it at once.
detail::Descriptor plan_for_stream(const Operation& operation, std::uint32_t depth);

}  // namespace wv::gpu
