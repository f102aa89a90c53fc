#pragma once

#include <array>
#include <mutex>

#include "warpverbs/limits.hpp"

namespace wv::nic {

class Progress;

/// A kernel cannot wake a thread, so a sleeping lane must look for its posts now and then. Waking
/// costs far more than looking, so one of a NIC's idle lanes looks for all of them.
class Lookout {
 public:
  /// For a progress thread that has said that it sleeps, and holds no lane. Returns whether another
  /// will wake it. If not, it has just looked for the others, and must come back to do so again.
  bool relieves(Progress& lane);
  /// For one that has called `relieves` and is idle no longer. Another takes over if need be.
  void leave(Progress& lane);

 private:
  std::mutex mutex_;
  std::array<Progress*, kMaxLanes> idle_{};
  Progress* on_duty_ = nullptr;
};

}  // namespace wv::nic
