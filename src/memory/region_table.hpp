#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "warpverbs/region.hpp"

namespace wv::memory {

struct Registration {
  std::uint64_t address = 0;
  std::uint64_t size = 0;
  Access access = Access::none;
  ProtectionDomain domain{};
  bool on_gpu = false;
  bool allows_windows = false;
  /// What work requests and peers call the first byte, if not `address`. Zero makes it zero-based.
  std::optional<std::uint64_t> iova{};
};

/// The outcome of a key check: whether the bytes may be touched, and who can touch them.
enum class Reach : std::uint8_t { denied, host, gpu };

struct Location {
  Reach reach = Reach::denied;
  std::uint64_t address = 0;  ///< Where the bytes really are.
};

/// Set in the key of every memory window, and of no region.
inline constexpr std::uint32_t kWindowKeyBit = 1U << 31;

/// An offset that was taken from below the start has wrapped, and so fails too.
constexpr bool lies_within(std::uint64_t offset, std::uint64_t size, std::uint64_t whole) {
  return offset <= whole && size <= whole - offset;
}

/// The regions of one NIC, by key. Any number of threads may check while none changes it.
class RegionTable {
 public:
  /// Returns an unpredictable key, never zero. Throws `Error` past `kMaxRegions`.
  std::uint32_t add(const Registration& region);
  void remove(std::uint32_t key);

  /// Registers again, and returns the key. That is the same one unless the region moves between
  /// host and GPU, which requests under way could not follow. Throws `Error` for an unknown key.
  std::uint32_t replace(std::uint32_t key, const Registration& region);

  /// Null for an unknown key. Valid until the table changes.
  const Registration* find(std::uint32_t key) const {
    const Slot& slot = slots_[key & (slots_.size() - 1)];
    return key != 0 && slot.key == key ? &slot.region : nullptr;
  }

  [[gnu::always_inline]] Location locate(std::uint32_t key, ProtectionDomain domain,
                                         std::uint64_t address, std::uint64_t size,
                                         Access wanted) const {
    const Slot& slot = slots_[key & (slots_.size() - 1)];
    const Registration& region = slot.region;
    const std::uint64_t offset = address - slot.first;
    if (key == 0 || slot.key != key || region.domain != domain || !allows(region.access, wanted) ||
        !lies_within(offset, size, region.size)) {
      return {};
    }
    return {region.on_gpu ? Reach::gpu : Reach::host, region.address + offset};
  }

  Reach check(std::uint32_t key, ProtectionDomain domain, std::uint64_t address, std::uint64_t size,
              Access wanted) const {
    return locate(key, domain, address, size, wanted).reach;
  }

 private:
  struct alignas(64) Slot {
    std::uint32_t key = 0;
    std::uint64_t first = 0;  ///< The iova.
    Registration region;
  };
  void put(std::uint32_t key, const Registration& region) {
    slot_of(key) = {key, region.iova.value_or(region.address), region};
  }
  Slot& slot_of(std::uint32_t key) { return slots_[key & (slots_.size() - 1)]; }

  /// Keys are drawn until their low bits name a free slot, so a check is one look.
  std::vector<Slot> slots_ = std::vector<Slot>(64);
  std::uint32_t count_ = 0;
};

}  // namespace wv::memory
