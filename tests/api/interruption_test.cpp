// Ending blocked calls: by an Interruption, and by closing their queue.
#include "warpverbs/interruption.hpp"

#include <future>

#include "api/fixture.hpp"
#include "warpverbs/stream.hpp"

namespace wv::test {
namespace {

using namespace std::chrono_literals;
using Interruptions = ApiTest;

bool always(void* /*context*/) noexcept { return true; }

TEST_F(Interruptions, EndWaitsAndPostsAndLeaveTheQueueWorking) {
  Pair pair(gpu(), {.options = {.depth = 1}});
  Queue& queue = pair.a.queue;
  const Span word = pair.a.source.span(0, 8);
  const Ticket unreceived = queue.send(word);
  {
    const Interruption interruption(always, nullptr);
    EXPECT_EQ(queue.wait(unreceived), Status::interrupted);
    EXPECT_EQ(queue.wait(pair.a.signal(0), 1), Status::interrupted);
    EXPECT_EQ(queue.send(word).status, Status::interrupted);
    EXPECT_EQ(pair.a.nic.create_counter().wait(1), Status::interrupted);
  }
  pair.b.queue.receive(pair.b.target.span());
  EXPECT_EQ(queue.wait_all(), Status::ok);
}

TEST_F(Interruptions, LetNoSignalFollowAPostThatTheyDropped) {
  Pair pair(gpu(), {.options = {.depth = 1}});
  Queue& queue = pair.a.queue;
  const Ticket unreceived = queue.send(Span());
  {
    const Interruption interruption(always, nullptr);
    EXPECT_EQ(queue.write(pair.a.peer.target, pair.a.source.span()).status, Status::interrupted);
    const auto make_room = [&] {
      pair.b.queue.receive(Span());
      return queue.wait(unreceived);
    };
    ASSERT_EQ(std::async(std::launch::async, make_room).get(), Status::ok);
    EXPECT_EQ(queue.signal(then_add(pair.a.peer.signal(0), 1)).status, Status::interrupted);
    EXPECT_EQ(queue.receive(Span()).status, Status::interrupted);
  }
  {
    const Interruption interruption(always, nullptr);
    EXPECT_EQ(queue.wait(pair.a.signal(0), 1), Status::interrupted);
    EXPECT_EQ(queue.receive(Span()).status, Status::ok) << "only a wait was ended";
  }
  EXPECT_EQ(queue.wait(queue.signal(then_add(pair.a.peer.signal(0), 2))), Status::ok);
  EXPECT_EQ(pair.b.signal_value(0), 2);
}

TEST_F(Interruptions, LetTheirCheckPostToTheQueueThatIsFull) {
  Pair pair(gpu(), {.options = {.depth = 1}});
  pair.a.queue.send(Span());
  const Interruption interruption(
      [](void* context) noexcept {
        auto& both = *static_cast<Pair*>(context);
        both.b.queue.receive(Span());
        both.a.queue.signal(then_set(both.a.peer.signal(0), 7));
        return true;
      },
      &pair);
  EXPECT_EQ(pair.a.queue.send(Span()).status, Status::interrupted);
  EXPECT_EQ(std::async([&] { return pair.b.queue.wait(pair.b.signal(0), 7); }).get(), Status::ok);
}

TEST_F(Interruptions, AClosedQueueEndsTheWaitsOfThreadsAndStreams) {
  Pair pair(gpu(), {.memory = MemoryKind::gpu});
  CudaStream stream = gpu().make_stream();
  pair.a.queue.on(stream).wait(pair.a.signal(0), 1, 1h);
  auto waiting = std::async([&] { return pair.a.queue.wait(pair.a.signal(0), 1, 1h); });
  pair.a.queue.close();
  EXPECT_EQ(waiting.get(), Status::closed);
  gpu().finish(stream);
  EXPECT_EQ(pair.a.queue.status(), Status::closed);
}

}  // namespace
}  // namespace wv::test
