#include <algorithm>
#include <chrono>
#include <functional>
#include <optional>
#include <vector>

#include "support/conformance.hpp"

namespace wv::test {
namespace {

using namespace std::chrono_literals;

std::optional<WaitReport> report_of(const Nic& nic, WaitKind kind, Status status) {
  for (const WaitReport& report : nic.wait_reports()) {
    if (report.kind == kind && report.status == status) return report;
  }
  return std::nullopt;
}

/// A fresh pair of queues in place of the old, since a failed queue stays failed.
void reconnect(Pair& pair) {
  pair.a.queue = pair.a.nic.create_queue();
  pair.b.queue = pair.b.nic.create_queue();
  pair.a.connect(pair.b.card());
  pair.b.connect(pair.a.card());
}

TEST_P(Statuses, AWrongKeyOrRangeIsRefusedByThePeerAndTouchesNothing) {
  Pair pair(gpu(), layout());
  Side& a = pair.a;
  const RemoteSpan target = a.peer.target;
  const RemoteSpan wrong_key(target.address(), 9000, target.key() ^ 0x5a5a'0000);
  const RemoteSpan past_end(target.address() + target.size() - 8992, 9000, target.key());
  const Extras ready = then_add(a.peer.signal(0), 1);
  std::size_t at = 0;
  for (const Operation& bad :
       {op::write(wrong_key, a.source.span(0, 16), ready),
        op::write(past_end, a.source.span(0, 9000), ready),
        op::read(a.target.span(), wrong_key, ready), op::read(a.target.span(), past_end, ready),
        op::fetch_add(a.target.span(), wrong_key, 1, ready),
        op::fetch_add(a.target.span(), past_end.subspan(8992), 1, ready)}) {
    SCOPED_TRACE(testing::Message() << "bad operation " << at / 100);
    const Operation good = op::write(target.subspan(at), a.source.span(0, 100));
    pair.b.expect(at, 100, a.seed, 0, "the write before the bad operation");
    at += 100;
    Script script(a.queue);
    script.post(good).post(bad).wait().gives(Status::remote_access_error);
    script.post(good).gives(Status::remote_access_error);
    script.wait_all().gives(Status::remote_access_error);
    EXPECT_TRUE(runs({script}));
    EXPECT_EQ(a.queue.status(), Status::remote_access_error);
    EXPECT_TRUE(eventually([&] { return pair.b.queue.counters().access_errors == 1; }));
    reconnect(pair);
  }
  EXPECT_EQ(pair.b.signal_value(0), 0U);
  EXPECT_TRUE(no(pair.differences()));
}

TEST_P(Statuses, AnOperationThatIsWrongOnItsFaceFailsItsQueueWithTheReason) {
  Pair pair(gpu(), layout());
  Side& a = pair.a;
  const RemoteSpan target = a.peer.target;
  const Span small = a.source.span(0, 16);
  const std::uint64_t limit = in_kernel() ? kMaxDeviceInlineSize : kMaxInlineSize;
  const std::vector<std::pair<Operation, Status>> cases = {
      {op::write(target.subspan(0, 15), small), Status::out_of_range},
      {op::write(target, a.source.span(a.source.span().size(), 1)), Status::out_of_range},
      {op::fetch_add({}, target.subspan(4), 1), Status::misaligned},
      {op::write_inline(target, a.inline_source(shape().poster), limit + 1), Status::too_large},
      {op::read(a.target.span(), target.subspan(0, 8), with_immediate(1)),
       Status::invalid_argument}};
  for (const auto& [bad, status] : cases) {
    Script script(a.queue);
    script.post(bad).gives(status).wait().gives(status).wait_all().gives(status);
    EXPECT_TRUE(runs({script}));
    EXPECT_TRUE(eventually([&, wanted = status] { return a.queue.status() == wanted; }));
    reconnect(pair);
  }
  EXPECT_TRUE(no(pair.differences()));
}

TEST_P(Statuses, ASendTooLargeForItsReceiveFailsAtBothEnds) {
  Pair pair(gpu(), layout());
  Script sender(pair.a.queue);
  sender.post(op::send(pair.a.source.span(0, 101))).wait().gives(Status::remote_invalid_request);
  Script receiver(pair.b.queue);
  receiver.receive(pair.b.target.span(0, 100)).wait_receive({.status = Status::receive_too_small});
  EXPECT_TRUE(runs({sender, receiver}));
  EXPECT_TRUE(no(pair.differences()));
}

TEST_P(Statuses, AWaitThatTimesOutLeavesTheQueueUsable) {
  Pair pair(gpu(), layout());
  Side& a = pair.a;
  Script script(a.queue);
  script.wait(a.signal(0), 1).within(10ms).gives(Status::timeout);
  script.receive(a.target.span()).wait_receive({.status = Status::timeout}).within(10ms);
  script.post(op::write(a.peer.target, a.source.span(0, 100))).wait();
  script.post(op::send(a.source.span(0, 100))).wait().within(10ms).gives(Status::timeout);
  script.wait_all().within(10ms).gives(Status::timeout);
  EXPECT_TRUE(runs({script}));

  const ReceiveTicket ticket = pair.b.queue.receive(pair.b.target.span(200, 100));
  EXPECT_TRUE(runs({Script(a.queue).wait_all()}));
  EXPECT_EQ(pair.b.queue.wait(ticket).status, Status::ok);
  pair.b.expect(0, 100, a.seed, 0, "the write");
  pair.b.expect(200, 100, a.seed, 0, "the send");
  EXPECT_TRUE(no(pair.differences()));
}

TEST_P(Statuses, AnOldReceiveResultExpires) {
  Layout shallow = layout();
  shallow.options.receive_depth = 2;
  Pair pair(gpu(), shallow);
  Script sender(pair.a.queue);
  Script receiver(pair.b.queue);
  for (std::uint64_t size = 1; size <= 7; ++size) {
    sender.post(op::send(pair.a.source.span(0, size))).wait();
    receiver.receive(pair.b.target.span()).wait_receive({.size = size});
  }
  receiver.add({.action = Action::wait_receive, .value = 1, .expected = {.size = 6}});
  receiver.add({.action = Action::wait_receive, .value = 5}).gives(Status::expired);
  EXPECT_TRUE(runs({sender, receiver}));
}

TEST_P(Statuses, APeerThatAnswersButPostsNoReceiveIsSlowNotDead) {
  Layout impatient = layout();
  impatient.options.timeout = 150ms;
  Pair pair(gpu(), impatient);
  Script script(pair.a.queue);
  script.post(op::send(pair.a.source.span(0, 100)));
  EXPECT_TRUE(runs({script.wait().within(patience()).gives(Status::peer_slow)}));
  EXPECT_GT(pair.a.queue.counters().rnr_naks_received, 0U);
}

TEST_P(Statuses, APeerThatIsGoneIsDeadToAnOperationAndToAnEndThatOnlyWaits) {
  Layout impatient = layout();
  impatient.options.peer_timeout = 100ms;
  for (const WaitKind kind : {WaitKind::completion, WaitKind::signal, WaitKind::receive}) {
    SCOPED_TRACE(to_string(kind));
    Pair pair(gpu(), impatient, {.settings = impatient.settings});
    Side& a = pair.a;
    pair.b.queue = {};
    Script script(a.queue);
    if (kind == WaitKind::completion) {
      script.post(op::write(a.peer.target, a.source.span(0, 100))).wait();
    } else if (kind == WaitKind::signal) {
      script.wait(a.signal(0), 1);
    } else {
      script.receive(a.target.span()).wait_receive({});
    }
    EXPECT_TRUE(runs({script.gives(Status::peer_dead)}));
    EXPECT_EQ(a.queue.status(), Status::peer_dead);
    EXPECT_TRUE(report_of(a.nic, kind, Status::peer_dead));
  }
}

TEST_P(Statuses, TheHostLearnsWhichQueueWaitsForWhatAndHowLong) {
  Layout named = layout();
  named.options.name = "left neighbour";
  Pair pair(gpu(), named);
  Side& a = pair.a;
  Script script(a.queue);
  script.wait(a.signal(1), 7).wait(a.signal(1), 9).within(30ms).gives(Status::timeout);
  Running waiter(gpu(), shape(), {script});

  std::optional<WaitReport> going_on;
  EXPECT_TRUE(eventually([&] {
    going_on = report_of(a.nic, WaitKind::signal, Status::pending);
    return going_on && going_on->waited >= 20ms;
  }));
  EXPECT_EQ(pair.b.queue.wait(pair.b.queue.signal(then_set(pair.b.peer.signal(1), 7))), Status::ok);
  EXPECT_TRUE(no(waiter.finish()));
  const WaitReport during = going_on.value_or(WaitReport());
  EXPECT_EQ(during.queue_name, "left neighbour");
  EXPECT_EQ(during.queue_number, a.queue.info().number);
  EXPECT_EQ(during.in_kernel, in_kernel());
  EXPECT_EQ(during.wanted, 7U);
  EXPECT_EQ(during.signal_address, a.signal(1).word.address());

  EXPECT_FALSE(report_of(a.nic, WaitKind::signal, Status::pending));
  const WaitReport after =
      report_of(a.nic, WaitKind::signal, Status::timeout).value_or(WaitReport());
  EXPECT_EQ(after.queue_name, "left neighbour");
  EXPECT_EQ(after.wanted, 9U);
  EXPECT_EQ(after.seen, 7U);
  EXPECT_GE(after.waited, 30ms);
  EXPECT_NE(after.to_string().find("left neighbour"), std::string::npos) << after.to_string();
}

}  // namespace
}  // namespace wv::test
