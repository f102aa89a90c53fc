#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace wv::memory {

/// Tells, in constant time, whether a write may overlap one that is still running. It errs only
/// towards yes, which costs some parallelism and never correctness.
class OverlapFilter {
 public:
  /// Notes that job number `job` writes the range. True if a job above `retired` may overlap it.
  bool note(std::uint64_t address, std::uint32_t size, std::uint64_t job, std::uint64_t retired) {
    bool overlaps = false;
    for (const std::uint64_t end = address + size; address < end;) {
      const std::uint64_t page = address / kPage;
      const auto low = static_cast<std::uint16_t>(address % kPage);
      const auto high = static_cast<std::uint16_t>(std::min(end - page * kPage, kPage));
      const std::uint64_t lines = (~0ULL << (low / 64)) & (~0ULL >> (63 - (high - 1) / 64));
      // Neighbouring pages never share an entry, and equal offsets in aligned buffers seldom do.
      Entry& entry = entries_[(page + page / kEntries * 2731) % kEntries];
      __builtin_prefetch(&entries_[(&entry - entries_.data() + 8) % kEntries]);
      if (entry.job <= retired) entry = {.low = low, .high = high};
      overlaps |= (entry.lines & lines) != 0 && low < entry.high && entry.low < high;
      entry = {job, entry.lines | lines, std::min(entry.low, low), std::max(entry.high, high)};
      address += high - low;
    }
    return overlaps;
  }

 private:
  static constexpr std::uint64_t kPage = 4096;
  static constexpr std::uint64_t kEntries = 8192;

  /// What running jobs write in the pages that map here. The line mask keeps scattered writes
  /// apart, and the byte range keeps apart short ones that follow each other within a line.
  struct Entry {
    std::uint64_t job = 0;
    std::uint64_t lines = 0;
    std::uint16_t low = 0;
    std::uint16_t high = 0;
  };
  std::vector<Entry> entries_ = std::vector<Entry>(kEntries);
};

}  // namespace wv::memory
