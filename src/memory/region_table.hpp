#pragma once

#include <cstdint>
#include <unordered_map>

#include "warpverbs/region.hpp"

namespace wv::memory {

struct Registration {
  std::uint64_t address = 0;
  std::uint64_t size = 0;
  Access access = Access::none;
  ProtectionDomain domain{};
  bool on_gpu = false;
};

/// The outcome of a key check: whether the bytes may be touched, and who can touch them.
enum class Reach : std::uint8_t { denied, host, gpu };

/// The regions of one NIC, by key. Any number of threads may check while none adds or removes.
class RegionTable {
 public:
  /// Returns an unpredictable key, never zero. Throws `Error` past `kMaxRegions`.
  std::uint32_t add(const Registration& region);
  void remove(std::uint32_t key);

  Reach check(std::uint32_t key, ProtectionDomain domain, std::uint64_t address, std::uint64_t size,
              Access wanted) const {
    const auto found = regions_.find(key);
    if (found == regions_.end()) return Reach::denied;
    const Registration& region = found->second;
    const std::uint64_t offset = address - region.address;  // Wraps to a huge one if below.
    if (region.domain != domain || !allows(region.access, wanted) || offset > region.size ||
        size > region.size - offset) {
      return Reach::denied;
    }
    return region.on_gpu ? Reach::gpu : Reach::host;
  }

 private:
  std::unordered_map<std::uint32_t, Registration> regions_;
};

}  // namespace wv::memory
