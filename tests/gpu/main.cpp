// The tests that need a GPU. Without one they are skipped, or fail if WARPVERBS_TEST_REQUIRE_GPU=1.
#include <fmt/format.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

#include "gpu/cuda_gpu.hpp"
#include "gpu/peer.hpp"
#include "support/conformance.hpp"

namespace wv::test {
namespace {

/// Each failure may take a whole timeout, and time on a GPU is dear.
constexpr int kMostFailures = 4;

/// A test that hangs, in the driver for instance, ends the process by SIGALRM.
class Watchdog : public testing::EmptyTestEventListener {
  void OnTestStart(const testing::TestInfo& /*test*/) override {
    alarm(static_cast<unsigned>(4 * patience().count()));
  }
};

/// The second process shares its output with the first, and prints only its failures.
class SecondProcessPrinter : public testing::EmptyTestEventListener {
  void OnTestPartResult(const testing::TestPartResult& result) override {
    if (!result.failed()) return;
    fmt::print("second process: {}:{}: {}\n", result.file_name() ? result.file_name() : "",
               result.line_number(), result.message());
  }
};

void skip(const std::string& reason) { GTEST_SKIP() << reason; }

void skip_or_fail(const std::string& reason) {
  const char* required = std::getenv("WARPVERBS_TEST_REQUIRE_GPU");  // NOLINT(*-mt-unsafe)
  if (required != nullptr && std::string_view(required) == "1") FAIL() << reason;
  skip(reason);
}

}  // namespace

std::unique_ptr<Gpu> open_gpu() {
  std::string why_not;
  std::unique_ptr<Gpu> gpu = open_cuda_gpu(why_not);
  if (!gpu) {
    skip_or_fail(why_not);
  } else if (testing::UnitTest::GetInstance()->failed_test_count() >= kMostFailures) {
    skip("too many tests have failed");
  }
  return gpu;
}

}  // namespace wv::test

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  // Ranks in one process have a stream each, which must not share a hardware queue with another.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);  // NOLINT(concurrency-mt-unsafe)
  testing::InitGoogleTest(&argc, argv);
  testing::TestEventListeners& listeners = testing::UnitTest::GetInstance()->listeners();
  listeners.Append(new wv::test::Watchdog);
  if (wv::test::is_second_process()) {
    delete listeners.Release(listeners.default_result_printer());
    listeners.Append(new wv::test::SecondProcessPrinter);
  }
  return RUN_ALL_TESTS();
}
