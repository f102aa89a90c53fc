#include "support/many_cores.hpp"

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <string>

#include "base/system.hpp"

namespace {

constexpr std::uint32_t kCores = 16;
std::atomic<bool> pretending{false};

}  // namespace

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int sched_getaffinity(pid_t process, std::size_t size, cpu_set_t* mask) noexcept {
  std::memset(mask, 0, size);
  if (!pretending) return ::syscall(SYS_sched_getaffinity, process, size, mask) < 0 ? -1 : 0;
  for (std::uint32_t core = 0; core < kCores; ++core) CPU_SET_S(core, size, mask);
  return 0;
}

namespace wv::test {

ManyCores::ManyCores() { pretending = true; }
ManyCores::~ManyCores() { pretending = false; }

bool ManyCores::is_believed() { return base::usable_cores() == kCores; }

std::uint64_t courier_shifts() {
  std::uint64_t shifts = 0;
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
    std::ifstream status(thread.path() / "status");
    std::string word;
    if (!(status >> word >> word) || word != "wv-courier") continue;
    while (status >> word && word != "voluntary_ctxt_switches:") continue;
    // The first sleep comes before any call.
    if (std::uint64_t sleeps = 0; status >> sleeps && sleeps != 0) shifts += sleeps - 1;
  }
  return shifts;
}

}  // namespace wv::test
