#include "memory/host_range.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <string>

#include "base/fail.hpp"
#include "warpverbs/detail/copy.hpp"

namespace wv::memory {
namespace {

[[noreturn]] void refuse(std::uint64_t address, std::uint64_t size, const char* why) {
  base::fail("cannot register {} bytes at {:#x}: {}", size, address, why);
}

constexpr const char* kUnmapped =
    "part of the range is not readable memory of this process; check the pointer and the size";

constexpr const char* kReadOnly =
    "the memory is read-only; register it with Access::remote_read alone";

// MADV_POPULATE_READ and MADV_POPULATE_WRITE of Linux 5.14, which older headers lack.
constexpr int kPopulateToRead = 22;
constexpr int kPopulateToWrite = 23;

std::uint64_t page_of(std::uint64_t address) {
  return address - address % static_cast<std::uint64_t>(::getpagesize());
}

/// Faults the pages in. Returns zero or an `errno`.
int populate(std::uint64_t address, std::uint64_t end, int how) {
  const std::uint64_t page = page_of(address);
  return ::madvise(detail::at_address(page), end - page, how) == 0 ? 0 : errno;
}

/// For want of /proc or of a descriptor. Unlike the list of mappings, it commits the memory.
void require_by_touching(std::uint64_t address, std::uint64_t size, bool writable) {
  const std::uint64_t end = address + size;
  const std::uint64_t page = page_of(address);
  if (::msync(detail::at_address(page), end - page, MS_ASYNC) != 0)
    refuse(address, size, kUnmapped);
  if (populate(page, page, kPopulateToRead) != 0) return;  // An old kernel shows only holes.
  if (populate(address, end, kPopulateToRead) != 0) refuse(address, size, kUnmapped);
  if (writable && populate(address, end, kPopulateToWrite) != 0) refuse(address, size, kReadOnly);
}

}  // namespace

void require_mapped(std::uint64_t address, std::uint64_t size, bool writable) {
  if (size == 0) return;
  const std::uint64_t end = address + size;
  if (end < address) refuse(address, size, kUnmapped);

  // Not /proc/self, which is empty once the first thread has ended.
  std::ifstream maps("/proc/thread-self/maps");
  if (!maps) return require_by_touching(address, size, writable);
  std::uint64_t checked = address;
  std::uint64_t first = 0;
  std::uint64_t last = 0;
  char dash = 0;
  std::string rest;
  while (checked < end &&
         std::getline(maps >> std::hex >> first >> dash >> last >> std::ws, rest)) {
    if (last <= checked) continue;
    if (first > checked || !rest.starts_with('r')) break;
    if (writable && !rest.starts_with("rw")) refuse(address, size, kReadOnly);
    checked = std::min(last, end);
    const bool is_file = rest.find('/') != std::string::npos;
    if (is_file && populate(checked - 1, checked, kPopulateToRead) == EFAULT) {
      refuse(address, size, "the mapping runs past the end of its file; make the file longer");
    }
  }
  if (checked < end) refuse(address, size, kUnmapped);
}

}  // namespace wv::memory
