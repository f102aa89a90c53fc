#pragma once

#include <cstdint>

namespace wv::memory {

/// Throws `Error` unless this process can read the whole range, and write it if `writable`.
/// Checking at registration keeps a peer's request from crashing a progress thread later.
void require_mapped(std::uint64_t address, std::uint64_t size, bool writable);

}  // namespace wv::memory
