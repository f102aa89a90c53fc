#include "support/patience.hpp"

#include <cstdlib>
#include <string_view>
#include <thread>

namespace wv::test {

bool small_run() {
  const char* value = std::getenv("WARPVERBS_TEST_SMALL");  // NOLINT(concurrency-mt-unsafe)
  return value != nullptr && std::string_view(value) == "1";
}

std::chrono::seconds patience() { return std::chrono::seconds(small_run() ? 60 : 15); }

bool eventually(const std::function<bool()>& condition) {
  const auto end = std::chrono::steady_clock::now() + patience();
  while (!condition()) {
    if (std::chrono::steady_clock::now() > end) return condition();
    std::this_thread::sleep_for(std::chrono::microseconds(500));
  }
  return true;
}

}  // namespace wv::test
