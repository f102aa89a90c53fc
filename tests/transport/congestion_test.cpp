// Marks, notifications, pacing and pauses.
#include "transport/rig.hpp"

namespace wv::test {
namespace {

using namespace std::chrono_literals;

/// A packet each millisecond, once it has been notified.
class Crawl final : public transport::RateControl {
 public:
  double rate(Time /*now*/) override { return rate_; }
  void on_sent(std::uint64_t /*bytes*/, Time /*now*/) override {}
  void on_notification(const transport::Observed& observed, Time /*now*/) override {
    rate_ = 1000.0 * observed.packet_size;
  }

 private:
  double rate_ = transport::kUnpaced;
};

class Congestion : public Rig {
 protected:
  Congestion() {
    receiving.network = {.rate_control = [] { return std::make_unique<Crawl>(); }, .burst = {}};
    sending.timeout = 10;  // 4.2 ms
    sending.patience = {.silence = 5s, .stall = 30s};
    connect();
  }

  void notify() { deliver(0, {.opcode = Opcode::congestion_notification}); }
  void post_packets(std::uint32_t count) {
    post({.split = true, .local = buffers(host, 0, count * kMtu)});
  }
  void run_for(Duration time) {
    for (const Time end = now + time; queue.deadline() <= end;) wait_for_deadline();
  }
};

TEST_F(Congestion, MarksDrawANotificationAtMostEveryFiftyMicroseconds) {
  EXPECT_EQ(write(0, host, 0, 4), "ack 0");
  origin.marked = true;
  EXPECT_EQ(write(1, host, 0, 4), "notification 0, ack 1");
  EXPECT_EQ(sent.at(0).headers.destination_queue, receiving.peer_queue);
  now += 49us;
  EXPECT_EQ(write(2, host, 0, 4), "ack 2");
  origin.marked = false;
  now += 1us;
  EXPECT_EQ(write(3, host, 0, 4), "notification 0, ack 3");
  now += 1ms;
  EXPECT_EQ(write(4, host, 0, 4), "ack 4");
  EXPECT_EQ(queue.counters().congestion_marks, 2U);
}

TEST_F(Congestion, ANotifiedSenderKeepsToItsRateWithNoTimeout) {
  notify();
  post_packets(21);
  EXPECT_EQ(turn(), "write_only 0");
  acknowledge(0);
  for (std::uint32_t index = 1; index <= 20; ++index) {
    EXPECT_EQ(wait_for_deadline(), fmt::format("write_only {}", index));
    if (sent.at(0).headers.ack_request) acknowledge(index);
  }
  EXPECT_NEAR(std::chrono::duration<double>(now - Time()).count(), 0.020, 1e-6);
  EXPECT_EQ(completed(), "1 ok");
  EXPECT_EQ(queue.counters().timeouts, 0U);
}

TEST_F(Congestion, ReadResponsesArePacedToo) {
  notify();
  EXPECT_EQ(answer(0, request(Opcode::read_request, host, 0, 2 * kMtu)), "response_first 0");
  EXPECT_EQ(wait_for_deadline(), "response_last 1");
  EXPECT_GE(now - Time(), 1ms);
}

TEST_F(Congestion, AFullSinkHoldsDataBackButNotAcknowledgements) {
  sink_room = 2;
  post_packets(3);
  EXPECT_EQ(turn(), "write_only 0, write_only 1");
  EXPECT_TRUE(sent.at(1).headers.ack_request);
  write(0, host, 0, 4);
  EXPECT_EQ(wait_for_deadline(), "ack 0");
  sink_room = 5;
  EXPECT_EQ(turn(), "write_only 2");
}

TEST_F(Congestion, ASinkThatNeverHasRoomEndsInAnError) {
  sink_room = 0;
  post_packets(1);
  turn();
  run_for(31s);
  EXPECT_EQ(completed(), "1 peer_slow");
}

TEST_F(Congestion, APauseOfThisHostIsNoTimeout) {
  post_packets(4);
  turn();
  paused = true;
  run_for(200ms);
  paused = false;
  EXPECT_EQ(wait_for_deadline(), "");
  acknowledge(3);
  EXPECT_EQ(completed(), "1 ok");
  EXPECT_EQ(queue.counters().timeouts, 0U);
}

TEST_F(Congestion, APauseWithoutEndIsADeadPeerOnTime) {
  post_packets(4);
  turn();
  paused = true;
  run_for(6s);
  EXPECT_EQ(completed(), "1 peer_dead");
}

TEST_F(Congestion, TheTimeoutFollowsALongRoundTrip) {
  for (std::uint32_t index = 0; index < 20; ++index) {
    post_packets(1);
    turn();
    const Time answered = now + index * 1ms + 3ms;
    run_for(answered - now);
    now = answered;
    acknowledge(index);
    completed();
  }
  EXPECT_EQ(queue.counters().timeouts, 0U);
}

}  // namespace
}  // namespace wv::test
