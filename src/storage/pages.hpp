#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <memory>

namespace wv::storage {

struct Unmap {
  std::size_t size = 0;
  void operator()(std::byte* bytes) const { ::munmap(bytes, size); }
};

/// Page-aligned, zeroed memory that costs nothing until it is touched.
using Pages = std::unique_ptr<std::byte, Unmap>;

/// Null if the system has no more.
inline Pages map_pages(std::size_t size) {
  void* bytes = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return {bytes == MAP_FAILED ? nullptr : static_cast<std::byte*>(bytes), Unmap{size}};
}

}  // namespace wv::storage
