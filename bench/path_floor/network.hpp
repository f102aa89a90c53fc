#pragma once

#include <atomic>
#include <span>
#include <thread>
#include <vector>

#include "lane.hpp"

namespace wv::skeleton {

/// While it lives, two threads carry each lane over loopback: one adds a CRC to every packet and
/// sends them in batches, and the other receives and checks them.
class Network {
 public:
  explicit Network(std::span<const Lane> lanes);

  bool saw_corruption() const { return corrupt_; }

 private:
  std::atomic<bool> corrupt_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace wv::skeleton
