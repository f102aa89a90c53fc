// Kernels that post to lanes which have long been idle.
#include <algorithm>
#include <deque>
#include <thread>

#include "api/fixture.hpp"
#include "support/sleeps.hpp"

namespace wv::test {
namespace {

using namespace std::chrono_literals;

constexpr std::uint32_t kLanes = 3;
constexpr auto kLongPause = 10ms;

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
  for (int round = 0, in_a_row = 0; in_a_row < 4; ++round) {
    ASSERT_LT(round, 500) << "more lanes than one keep waking";
    auto before = sleeps_of("wv-lane");
    std::this_thread::sleep_for(kLongPause);
    const auto has_woken = [&](const auto& lane) { return before[lane.first] != lane.second; };
    in_a_row = std::ranges::count_if(sleeps_of("wv-lane"), has_woken) == 1 ? in_a_row + 1 : 0;
  }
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

TEST_F(IdleLanes, AreLookedAtWhenTheOneThatLooksLosesItsQueue) {
  queues_.clear();
  for (int round = 0; round < 3; ++round) {
    // The first to fall idle takes the duty, so the survivor comes last.
    std::deque<Queues> others;
    while (others.size() + 1 < kLanes) others.emplace_back(*pair_).a.device();
    std::this_thread::sleep_for(kLongPause);
    Queues last(*pair_);
    last.a.device();
    std::this_thread::sleep_for(kLongPause);
    others.clear();
    std::this_thread::sleep_for(kLongPause);
    EXPECT_TRUE(kernel_writes(last));
  }
}

}  // namespace
}  // namespace wv::test
