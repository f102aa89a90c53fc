#include "memory/region_table.hpp"

#include <utility>

#include "base/fail.hpp"
#include "base/system.hpp"
#include "warpverbs/limits.hpp"

namespace wv::memory {

std::uint32_t RegionTable::add(const Registration& region) {
  if (count_ >= kMaxRegions) {
    base::fail("a NIC holds at most {} regions; register larger ones and use subspans",
               kMaxRegions);
  }
  if (count_ >= slots_.size() / 2) {
    for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
      if (slot.key != 0) slot_of(slot.key) = slot;
    }
  }
  for (;;) {
    const std::uint32_t key = base::unpredictable_u32() & ~kWindowKeyBit;
    if (key == 0 || slot_of(key).key != 0) continue;
    put(key, region);
    ++count_;
    return key;
  }
}

void RegionTable::remove(std::uint32_t key) {
  if (find(key) == nullptr) return;
  slot_of(key) = {};
  --count_;
}

std::uint32_t RegionTable::replace(std::uint32_t key, const Registration& region) {
  const Registration* old = find(key);
  if (old == nullptr) base::fail("no region has the key {:#x}", key);
  if (old->on_gpu == region.on_gpu) {
    put(key, region);
    return key;
  }
  const std::uint32_t new_key = add(region);
  remove(key);
  return new_key;
}

}  // namespace wv::memory
