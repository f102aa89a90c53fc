#include "support/many_cores.hpp"

#include <atomic>

#include "support/sleeps.hpp"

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
  for (const auto& [thread, sleeps] : sleeps_of("wv-courier")) {
    if (sleeps != 0) shifts += sleeps - 1;  // The first sleep comes before any call.
  }
  return shifts;
}

}  // namespace wv::test
