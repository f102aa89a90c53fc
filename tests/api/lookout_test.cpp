// Kernels that post to lanes which have long been idle.
#include <algorithm>
#include <deque>
#include <filesystem>
#include <fstream>
#include <map>
#include <thread>

#include "api/fixture.hpp"

namespace wv::test {
namespace {

using namespace std::chrono_literals;

constexpr std::uint32_t kLanes = 3;
constexpr auto kLongPause = 10ms;

/// How often each lane's thread has gone to sleep.
std::map<std::string, std::string> naps() {
  std::map<std::string, std::string> found;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::ifstream status(task.path() / "status");
    std::string line;
    if (!std::getline(status, line) || !line.ends_with("wv-lane")) continue;
    while (std::getline(status, line)) {
      if (line.starts_with("voluntary_ctxt_switches")) found[task.path()] = line;
    }
  }
  return found;
}

class IdleLanes : public ApiTest {
 protected:
  void SetUp() override {
    ApiTest::SetUp();
    if (test_settings().path != Path::roce) GTEST_SKIP() << "another path is forced";
    Layout layout;
    layout.settings.lanes = kLanes;
    layout.settings.spin = 50us;
    layout.settings.idle_poll = 200us;
    pair_ = std::make_unique<Pair>(gpu(), layout);
    while (queues_.size() < kLanes) queues_.emplace_back(*pair_).a.device();
  }

  Operation write() const { return op::write(pair_->a.peer.target, pair_->a.source.span(0, 8)); }

  testing::AssertionResult kernel_writes(Queues& queues) {
    return no(run(gpu(), kThread, {Script(queues.a).post(write()).wait()}));
  }

  std::unique_ptr<Pair> pair_;
  std::deque<Queues> queues_;
};

TEST_F(IdleLanes, LeaveTheLookingToOne) {
  std::ptrdiff_t stirring = kLanes;
  for (int round = 0; round < 200 && stirring != 1; ++round) {
    auto before = naps();
    std::this_thread::sleep_for(kLongPause);
    stirring = std::ranges::count_if(
        naps(), [&](const auto& lane) { return before[lane.first] != lane.second; });
  }
  ASSERT_EQ(stirring, 1);
  for (Queues& queues : queues_) {
    std::this_thread::sleep_for(kLongPause);
    EXPECT_TRUE(kernel_writes(queues));
  }
}

TEST_F(IdleLanes, AreLookedAtWhicheverOneBecomesBusy) {
  for (Queues& busy : queues_) {
    for (Queues& idle : queues_) {
      std::this_thread::sleep_for(kLongPause);
      const std::jthread traffic([&](const std::stop_token& stop) {
        while (!stop.stop_requested()) EXPECT_EQ(busy.run(write()), Status::ok);
      });
      std::this_thread::sleep_for(kLongPause);
      EXPECT_TRUE(kernel_writes(idle));
    }
  }
}

TEST_F(IdleLanes, AreLookedAtWhicheverOneLosesItsQueue) {
  for (;;) {
    std::this_thread::sleep_for(kLongPause);
    queues_.pop_front();
    std::this_thread::sleep_for(kLongPause);
    if (queues_.empty()) return;
    EXPECT_TRUE(kernel_writes(queues_.back()));
  }
}

}  // namespace
}  // namespace wv::test
