#include "memory/host_range.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <fstream>
#include <limits>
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

}  // namespace

void require_mapped(std::uint64_t address, std::uint64_t size, bool writable) {
  if (size == 0) return;
  const std::uint64_t end = address + size;
  if (end < address) refuse(address, size, kUnmapped);

  std::ifstream maps("/proc/self/maps");
  if (!maps) {
    // Without /proc, only holes can be found.
    const std::uint64_t page = address - address % static_cast<std::uint64_t>(::getpagesize());
    if (::msync(detail::at_address(page), end - page, MS_ASYNC) != 0) {
      refuse(address, size, kUnmapped);
    }
    return;
  }
  std::uint64_t checked = address;
  std::uint64_t first = 0;
  std::uint64_t last = 0;
  char dash = 0;
  std::string rights;
  while (checked < end && maps >> std::hex >> first >> dash >> last >> rights) {
    maps.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
    if (last <= checked) continue;
    if (first > checked || !rights.starts_with('r')) break;
    if (writable && !rights.starts_with("rw")) {
      refuse(address, size, "the memory is read-only; register it with Access::remote_read alone");
    }
    checked = last;
  }
  if (checked < end) refuse(address, size, kUnmapped);
}

}  // namespace wv::memory
