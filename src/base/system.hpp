// What the operating system says about this process.
#pragma once

#include <cstdint>

namespace wv::base {

/// From the kernel's random source, for keys, queue numbers and first sequence numbers.
std::uint32_t unpredictable_u32();

/// Cores that this process may use: its affinity mask, capped by its cgroup's CPU quota.
std::uint32_t usable_cores();

}  // namespace wv::base
