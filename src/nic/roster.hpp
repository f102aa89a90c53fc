#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <vector>

#include "nic/sample.hpp"

namespace wv::nic {

/// The queues of a NIC that `warpverbs stat` shows. Any thread that holds no lane may call it.
class Roster {
 public:
  using Sampler = std::function<QueueSample()>;

  /// Returns the queue's serial number. Without memory for it, the queue is just not shown.
  std::uint64_t add(Sampler sampler) noexcept;
  /// The sampler is not running when this returns.
  void remove(std::uint64_t serial) noexcept;

  /// Oldest first. Queues may come and go meanwhile, and wait for one sampler at a time.
  std::vector<QueueSample> sample() const;

 private:
  mutable std::mutex mutex_;
  std::map<std::uint64_t, Sampler> samplers_;
  std::uint64_t last_serial_ = 0;
};

}  // namespace wv::nic
