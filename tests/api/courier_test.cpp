// Streams on a machine with cores to spare, where a second thread makes the system calls.
#include <algorithm>
#include <chrono>
#include <cstring>
#include <thread>

#include "api/fixture.hpp"
#include "support/many_cores.hpp"

namespace wv::test {
namespace {

constexpr std::size_t kBytes = 4U << 20;
constexpr std::uint64_t kEnoughShifts = 3;

/// A shift counts once it has ended in a sleep, which on crowded cores takes a pause.
void let_couriers_rest() { std::this_thread::sleep_for(std::chrono::milliseconds(5)); }

/// The size of a write. Short payloads are copied for the courier, and long ones lent to it.
class Couriers : public ApiTest, public testing::WithParamInterface<std::size_t> {
 protected:
  void SetUp() override {
    ApiTest::SetUp();
    if (test_settings().path != Path::roce) GTEST_SKIP() << "another path is forced";
  }

  ManyCores cores_;
};

TEST_P(Couriers, AreDoneWithASourceOnceItsWritesHaveCompleted) {
  const std::size_t total = std::min(kBytes, GetParam() * 4096);
  Pair pair(gpu(), {.size = total, .options = {.depth = 4096}});
  Side& a = pair.a;
  auto* source = a.source.span().data<std::uint8_t>();
  const auto* target = pair.b.target.span().data<std::uint8_t>();
  for (int round = 1; courier_shifts() < kEnoughShifts; ++round) {
    ASSERT_LT(round, 250) << "no courier is ever called";
    for (std::size_t at = 0; at < total; at += 64)
      std::memset(source + at, round + int(at >> 6), 64);
    for (std::size_t at = 0; at < total; at += GetParam()) {
      a.queue.write(a.peer.target.subspan(at), a.source.span(at, GetParam()));
    }
    ASSERT_EQ(a.queue.wait_all(), Status::ok);
    pair.b.nic.counters();  // Orders the lane's stores, for ThreadSanitizer.
    ASSERT_EQ(std::memcmp(source, target, total), 0);
    let_couriers_rest();
  }
  EXPECT_EQ(pair.b.nic.counters().icrc_errors, 0U);
}

TEST_P(Couriers, AreDoneWithARegionOnceItIsDeregistered) {
  const std::size_t total = std::min(kBytes, GetParam() * 4096);
  Pair pair(gpu(), {.size = total});
  for (int round = 1; courier_shifts() < kEnoughShifts; ++round) {
    ASSERT_LT(round, 250) << "no courier is ever called";
    Queues queues(pair, {.depth = 4096});
    std::vector<std::uint8_t> source(total, 1);
    std::optional<Region> region = pair.a.nic.register_memory(source.data(), total);
    Ticket half;
    for (std::size_t at = 0; at < total; at += GetParam()) {
      const Ticket ticket =
          queues.a.write(pair.a.peer.target.subspan(at), region->span(at, GetParam()));
      if (at <= total / 2) half = ticket;
    }
    ASSERT_EQ(queues.a.wait(half), Status::ok);
    region.reset();
    std::ranges::fill(source, 2);
    EXPECT_THAT(queues.a.wait_all(), testing::AnyOf(Status::ok, Status::local_access_error));
    let_couriers_rest();
  }
  EXPECT_EQ(pair.b.nic.counters().icrc_errors, 0U);
  const auto* target = pair.b.target.span().data<std::uint8_t>();
  EXPECT_EQ(std::count(target, target + total, 2), 0);
}

INSTANTIATE_TEST_SUITE_P(Of, Couriers, testing::Values(64, 4096, 1 << 20));

}  // namespace
}  // namespace wv::test
