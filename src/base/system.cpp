#include "base/system.hpp"

#include <sched.h>
#include <sys/random.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>
#include <limits>

#include "base/fail.hpp"
#include "base/text.hpp"

namespace wv::base {
namespace {

constexpr std::uint32_t kUnlimited = std::numeric_limits<std::uint32_t>::max();

std::uint32_t cores_in_affinity_mask() {
  std::array<cpu_set_t, 8> mask{};  // One set holds 1,024 cores, and the call fails if short.
  if (sched_getaffinity(0, sizeof mask, mask.data()) != 0) return 1;
  return static_cast<std::uint32_t>(CPU_COUNT_S(sizeof mask, mask.data()));
}

// "max" in version 2 and -1 in version 1 mean no quota.
std::uint32_t quota_in(const std::string& folder) {
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return kUnlimited;
  return static_cast<std::uint32_t>(std::clamp<std::int64_t>(quota / period, 1, kUnlimited));
}

std::uint32_t least_quota_along(const std::string& mount, std::string_view group) {
  std::uint32_t cores = quota_in(mount);
  for (; group.starts_with('/'); group = group.substr(0, group.rfind('/'))) {
    cores = std::min(cores, quota_in(mount + std::string(group)));
  }
  return cores;
}

}  // namespace

std::uint32_t unpredictable_u32() {
  std::uint32_t value = 0;
  while (getrandom(&value, sizeof value, 0) != static_cast<ssize_t>(sizeof value)) {
    if (errno == EINTR) continue;
    fail("cannot get random numbers for keys: {}. Allow the getrandom system call.", error_text());
  }
  return value;
}

std::optional<std::uint32_t> cgroup_cores(const std::string& membership, const std::string& mount) {
  std::uint32_t cores = kUnlimited;
  std::ifstream lines(membership);
  for (std::string line; std::getline(lines, line);) {  // "ID:CONTROLLERS:PATH"
    const std::string_view rest = std::string_view(line).substr(line.find(':') + 1);
    const std::string_view group = rest.substr(rest.find(':') + 1);
    const auto controllers = split(rest.substr(0, rest.find(':')), ',');
    if (controllers.empty()) {
      cores = std::min(cores, least_quota_along(mount, group));
    } else if (std::count(controllers.begin(), controllers.end(), "cpu") != 0) {
      cores = std::min(cores, least_quota_along(mount + "/cpu", group));
    }
  }
  return cores == kUnlimited ? std::nullopt : std::optional(cores);
}

std::uint32_t usable_cores() {
  return std::min(cores_in_affinity_mask(),
                  cgroup_cores("/proc/self/cgroup", "/sys/fs/cgroup").value_or(kUnlimited));
}

}  // namespace wv::base
