#include "memory/region_table.hpp"

#include "base/fail.hpp"
#include "base/system.hpp"
#include "warpverbs/limits.hpp"

namespace wv::memory {

std::uint32_t RegionTable::add(const Registration& region) {
  if (regions_.size() >= kMaxRegions) {
    base::fail("a NIC holds at most {} regions; register larger ones and use subspans",
               kMaxRegions);
  }
  for (;;) {
    const std::uint32_t key = base::unpredictable_u32();
    if (key != 0 && regions_.try_emplace(key, region).second) return key;
  }
}

void RegionTable::remove(std::uint32_t key) { regions_.erase(key); }

}  // namespace wv::memory
