#pragma once

#include <cstdint>
#include <vector>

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
    const Slot& slot = slots_[key & (slots_.size() - 1)];
    if (key == 0 || slot.key != key) return Reach::denied;
    const Registration& region = slot.region;
    const std::uint64_t offset = address - region.address;  // Wraps to a huge one if below.
    if (region.domain != domain || !allows(region.access, wanted) || offset > region.size ||
        size > region.size - offset) {
      return Reach::denied;
    }
    return region.on_gpu ? Reach::gpu : Reach::host;
  }

 private:
  struct Slot {
    std::uint32_t key = 0;
    Registration region;
  };
  Slot& slot_of(std::uint32_t key) { return slots_[key & (slots_.size() - 1)]; }

  /// Keys are drawn until their low bits name a free slot, so a check is one look.
  std::vector<Slot> slots_ = std::vector<Slot>(64);
  std::uint32_t count_ = 0;
};

}  // namespace wv::memory
