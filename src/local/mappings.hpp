#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "gpu/platform.hpp"

namespace wv::local {

/// The allocations of peers that a NIC has mapped, each once.
///
/// Unmapping waits for every running kernel and holds up all launches, so no thread of ours may
/// do it. A mapping that is no longer used stays until the application makes a call that may wait.
class Mappings {
 public:
  Mappings(gpu::Platform& platform, int ordinal) : platform_(platform), ordinal_(ordinal) {}

  /// From one thread. Throws an `Error` that says why it cannot.
  std::shared_ptr<const cuda::Mapping> map(const cuda::Allocation& allocation, bool same_process);

  /// From an application's thread.
  void unmap_unused();

 private:
  struct Entry {
    std::shared_ptr<const cuda::Mapping> mapping;
    std::uint64_t size = 0;
  };
  void require_room() const;

  gpu::Platform& platform_;
  const int ordinal_;
  std::mutex mutex_;
  std::map<decltype(cuda::Allocation::handle), Entry> entries_;
};

}  // namespace wv::local
