#pragma once

#include <sys/types.h>

#include "warpverbs/world.hpp"

/// Stands in for a launcher: a copy of this program, as rank 1 of two on loopback.
class SecondRank {
 public:
  SecondRank() = default;
  SecondRank(const SecondRank&) = delete;
  SecondRank& operator=(const SecondRank&) = delete;

  /// Ends a copy that has not been waited for.
  ~SecondRank();

  /// Makes `options` those of rank 0, on a free port. The copy starts once their world listens.
  void start_with(wv::WorldOptions& options, char** arguments);

  /// Waits for the copy to end. False if there was one and it failed.
  bool wait();

 private:
  pid_t process_ = 0;
};
