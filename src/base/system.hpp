// What the operating system says about this process.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>

namespace wv::base {

/// From the kernel's random source, for keys, queue numbers and first sequence numbers.
std::uint32_t unpredictable_u32();

/// Cores that this process may use: its affinity mask, capped by its cgroup's CPU quota.
std::uint32_t usable_cores();

/// The most ranks that one world has in this process. Their shares of the cores are pooled.
inline std::atomic<std::uint32_t> ranks_in_process{1};

/// Whole cores, at least one, in the tightest CPU quota over the cgroups that the file `membership`
/// lists and their ancestors, under `mount`. Nothing if there is no quota.
std::optional<std::uint32_t> cgroup_cores(const std::string& membership, const std::string& mount);

}  // namespace wv::base
