// What a persistent kernel does with `DeviceCollectives`.
#pragma once

#include <cstdint>

#include "warpverbs/device_collectives.hpp"

namespace wv::test {

/// Each round sums the values in place over all ranks, and then meets them at a barrier.
struct ReduceLoop {
  DeviceCollectives collectives;
  std::uint64_t* values = nullptr;
  std::uint64_t count = 0;
  int rounds = 0;
  Status* status = nullptr;

  template <class Scope>
  WV_HOST_DEVICE void run(const Scope& scope) const {
    Status last = Status::ok;
    for (int round = 0; round < rounds && last == Status::ok; ++round) {
      last = collectives.all_reduce(scope, values, values, count, Reduction::sum);
      if (last == Status::ok) last = collectives.barrier(scope);
    }
    if (detail::group_of(scope).rank() == 0) *status = last;
  }
};

}  // namespace wv::test
