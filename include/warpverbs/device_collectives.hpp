// A barrier and a small all-reduce from inside a kernel. Scopes are as in device.hpp.
#pragma once

#include <cstdint>

#include "warpverbs/detail/collective.hpp"
#include "warpverbs/device.hpp"

namespace wv {

/// `Collectives` as kernels see it, from `Collectives::device`. Pass it by value. One scope of each
/// rank makes a call, and it takes its turn among the calls that streams make.
class DeviceCollectives {
 public:
  /// A handle to nothing, on which every call reports `Status::closed`.
  DeviceCollectives() = default;
  WV_HOST_DEVICE explicit DeviceCollectives(detail::CollectiveState* state) : state_(state) {}

  template <class Scope>
  WV_HOST_DEVICE Status barrier(const Scope& scope, Timeout timeout = {}) const {
    return run(scope, {}, timeout);
  }

  /// `to` and `from` are in any memory that all threads of the scope share.
  template <class Scope, class T>
  WV_HOST_DEVICE Status all_reduce(const Scope& scope, T* to, const T* from, std::uint64_t count,
                                   Reduction reduction, Timeout timeout = {}) const {
    return run(scope, detail::reduce_call(to, from, count, reduction), timeout);
  }

 private:
  template <class Scope>
  WV_HOST_DEVICE Status run(const Scope& scope, const detail::CollectiveCall& call,
                            Timeout timeout) const {
    if (state_ == nullptr) return Status::closed;
    return detail::run_collective_on_gpu(scope, state_, call, timeout);
  }

  detail::CollectiveState* state_ = nullptr;
};

}  // namespace wv
