#include "support/many_cores.hpp"

#include <atomic>
#include <filesystem>
#include <fstream>
#include <string>

namespace wv::test {
namespace {

std::atomic<bool> pretending{false};

}  // namespace

// The linker puts the second in the place of `base::usable_cores`.
std::uint32_t real_cores() asm("__real__ZN2wv4base12usable_coresEv");
// NOLINTNEXTLINE(misc-use-internal-linkage): the linker must see it.
std::uint32_t cores_for_tests() asm("__wrap__ZN2wv4base12usable_coresEv");
std::uint32_t cores_for_tests() { return pretending ? 16 : real_cores(); }

ManyCores::ManyCores() { pretending = true; }
ManyCores::~ManyCores() { pretending = false; }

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
