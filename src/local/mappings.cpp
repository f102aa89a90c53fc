#include "local/mappings.hpp"

#include <utility>
#include <vector>

#include "base/fail.hpp"

namespace wv::local {
namespace {

/// An unused mapping keeps memory that its owner has freed from being used again.
constexpr std::uint64_t kMostUnusedBytes = std::uint64_t{8} << 30;
constexpr std::size_t kMostUnused = 1024;

}  // namespace

std::shared_ptr<const cuda::Mapping> Mappings::map(const cuda::Allocation& allocation,
                                                   bool same_process) {
  if (!same_process && allocation.unshared == cuda::Unshared::no) {
    const std::lock_guard lock(mutex_);
    const auto found = entries_.find(allocation.handle);
    if (found != entries_.end()) return found->second.mapping;
    require_room();
  }
  auto mapping =
      std::make_shared<const cuda::Mapping>(platform_.map(ordinal_, allocation, same_process));
  const std::lock_guard lock(mutex_);
  if (!same_process) entries_[allocation.handle] = {mapping, allocation.size};
  return mapping;
}

void Mappings::require_room() const {
  std::uint64_t bytes = 0;
  std::size_t count = 0;
  for (const auto& [handle, entry] : entries_) {
    if (entry.mapping.use_count() != 1) continue;
    bytes += entry.size;
    ++count;
  }
  if (bytes > kMostUnusedBytes || count > kMostUnused) {
    base::fail(
        "this NIC still maps over {} GiB or {} allocations that peers had deregistered; it lets go "
        "of them whenever it registers GPU memory",
        kMostUnusedBytes >> 30, kMostUnused);
  }
}

void Mappings::unmap_unused() {
  std::vector<Entry> unused;  // They go after the lock.
  const std::lock_guard lock(mutex_);
  for (auto at = entries_.begin(); at != entries_.end();) {
    if (at->second.mapping.use_count() != 1) {
      ++at;
      continue;
    }
    unused.push_back(std::move(at->second));
    at = entries_.erase(at);
  }
}

}  // namespace wv::local
