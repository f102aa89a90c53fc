#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace wv::memory {

/// Tells, in constant time, which running write a new one may overlap. It errs only towards a later
/// one, which costs some parallelism and never correctness.
class OverlapFilter {
 public:
  /// Notes that job number `job` writes the range. Returns the latest job above `retired` that may
  /// overlap it, which is `job` itself if that has other ranges, or zero.
  std::uint64_t note(std::uint64_t address, std::uint32_t size, std::uint64_t job,
                     std::uint64_t retired) {
    const auto id = static_cast<std::uint32_t>(job);
    const auto running = static_cast<std::uint32_t>(job - retired);
    std::uint32_t age = running;
    for (const std::uint64_t end = address + size; address < end;) {
      const std::uint64_t page = address / kPage;
      const auto low = static_cast<std::uint16_t>(address % kPage);
      const auto high = static_cast<std::uint16_t>(std::min(end - page * kPage, kPage));
      const std::uint64_t lines = (~0ULL << (low / 64)) & (~0ULL >> (63 - (high - 1) / 64));
      // Neighbouring pages never share an entry, and equal offsets in aligned buffers seldom do.
      Entry& entry = entries_[(page + page / kEntries * 2731) % kEntries];
      __builtin_prefetch(&entries_[(&entry - entries_.data() + 8) % kEntries]);
      if (id - entry.job >= running) {
        entry = {.low = low, .high = high};
      } else if ((entry.lines & lines) != 0 && low < entry.high && entry.low < high) {
        const std::uint64_t still_running = id - entry.older_job < running ? entry.older_lines : 0;
        entry = {0, entry.lines | still_running, 0, entry.job, low, high};
      }
      if ((entry.older_lines & lines) != 0) age = std::min(age, id - entry.older_job);
      entry.job = id;
      entry.lines |= lines;
      entry.low = std::min(entry.low, low);
      entry.high = std::max(entry.high, high);
      address += high - low;
    }
    return age < running ? job - age : 0;
  }

 private:
  static constexpr std::uint64_t kPage = 4096;
  static constexpr std::uint64_t kEntries = 8192;

  /// What running jobs write in the pages that map here. The line mask keeps scattered writes
  /// apart, and the byte range keeps apart short ones that follow each other within a line. An
  /// overlap moves all that to the older half, so that a buffer which is written round and round
  /// waits for its last lap and not for its last write. Jobs are known by their low bits.
  struct Entry {
    std::uint64_t lines = 0;
    std::uint64_t older_lines = 0;
    std::uint32_t job = 0;
    std::uint32_t older_job = 0;
    std::uint16_t low = 0;
    std::uint16_t high = 0;
  };
  std::vector<Entry> entries_ = std::vector<Entry>(kEntries);
};

}  // namespace wv::memory
