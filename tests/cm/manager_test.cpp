#include "cm/manager.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <random>
#include <vector>

namespace wv::cm {
namespace {

using namespace std::chrono_literals;
using enum Event::Kind;
using Kinds = std::vector<Event::Kind>;

struct End {
  explicit End(std::uint8_t number) : manager(number, number) { address.gid.bytes[15] = number; }
  Kinds kinds() const {
    Kinds all;
    for (const Event& event : events) all.push_back(event.kind);
    return all;
  }

  Manager manager;
  Peer address;
  std::vector<Event> events;
};

template <class Kind>
bool is(const Message& message) {
  return std::holds_alternative<Kind>(message.body);
}

// Two managers, a network with no delay, and virtual time.
class Managers : public testing::Test {
 protected:
  void settle() {
    for (bool busy = true; busy;) {
      busy = carry(client, server);
      busy = carry(server, client) || busy;
    }
  }
  bool carry(End& from, End& to) {
    while (const auto event = from.manager.next_event()) from.events.push_back(*event);
    const auto outgoing = from.manager.next_outgoing();
    if (!outgoing) return false;
    sent.push_back(parse(outgoing->datagram).value());
    for (int i = outgoing->peer == to.address ? copies(sent.back()) : 0; i > 0; --i) {
      to.manager.receive(from.address, outgoing->datagram, now);
    }
    return true;
  }
  void pass(Duration time) {
    const Time end = now + time;
    for (settle(); now < end; settle()) {
      now = std::min({end, client.manager.deadline(), server.manager.deadline()});
      client.manager.expire(now);
      server.manager.expire(now);
    }
  }
  void request(const Body& body = Request{.offer = {.queue_pair = 7}, .path = {.mtu = 5}}) {
    active = client.manager.open(server.address, body, now);
    settle();
    if (!server.events.empty()) passive = server.events.back().id;
  }
  void accept() {
    EXPECT_TRUE(server.manager.accept(passive, Reply{.offer = {.queue_pair = 9}}, now));
    settle();
  }
  void connect(Duration keep_alive = {}) {
    request();
    client.manager.keep_alive(active, keep_alive);
    accept();
    EXPECT_TRUE(client.manager.establish(active, now));
    settle();
  }
  void cut() {
    copies = [](const Message&) { return 0; };
  }

  End client{1};
  End server{2};
  Id active = 0;
  Id passive = 0;
  Time now;
  std::vector<Message> sent;
  std::function<int(const Message&)> copies = [](const Message&) { return 1; };
};

TEST_F(Managers, ConnectAndDisconnectInFiveMessagesAndAreIdleBetween) {
  connect();
  EXPECT_EQ(client.manager.deadline(), kNever);
  EXPECT_EQ(server.manager.deadline(), kNever);
  EXPECT_TRUE(server.manager.disconnect(passive, now));
  pass(1min);
  ASSERT_EQ(sent.size(), 5U);
  EXPECT_EQ(std::get<Disconnect>(sent[3].body).queue_pair, 7U);
  EXPECT_EQ(client.kinds(), (Kinds{replied, disconnected, drained}));
  EXPECT_EQ(server.kinds(), (Kinds{requested, established, disconnected, drained}));
  EXPECT_FALSE(client.manager.disconnect(active, now));
}

TEST_F(Managers, ReportEachStepOnceAndForgetAllDespiteLossAndCopies) {
  std::minstd_rand random(1);
  copies = [&](const Message&) { return static_cast<int>(random() % 4); };
  for (int round = 0; round < 50; ++round) {
    client.events.clear();
    server.events.clear();
    request();
    pass(15s);
    passive = server.events.at(0).id;
    accept();
    pass(15s);
    EXPECT_TRUE(client.manager.establish(active, now));
    client.manager.disconnect(active, now);
    if (round % 2 == 0) server.manager.disconnect(passive, now);
    pass(1min);
    EXPECT_EQ(client.kinds(), (Kinds{replied, disconnected, drained}));
    std::erase_if(server.events, [](const Event& event) { return event.kind == established; });
    EXPECT_EQ(server.kinds(), (Kinds{requested, disconnected, drained}));
    client.manager.release(active, now);
    server.manager.release(passive, now);
    pass(1min);
    EXPECT_EQ(client.manager.size() + server.manager.size(), 0U);
  }
}

TEST_F(Managers, ALostRtuIsAskedForAgain) {
  int lost = 0;
  copies = [&](const Message& message) { return is<Ready>(message) && lost++ < 3 ? 0 : 1; };
  connect();
  EXPECT_EQ(server.kinds(), Kinds{requested});
  pass(1min);
  EXPECT_EQ(server.kinds(), (Kinds{requested, established}));
}

TEST_F(Managers, ASilentPeerIsUnreachableAfterSixteenTries) {
  cut();
  request();
  pass(1min);
  EXPECT_EQ(std::ranges::count_if(sent, is<Request>), 16);
  EXPECT_EQ(client.kinds(), Kinds{unreachable});
}

TEST_F(Managers, ReceiptsBuyTimeButNotForEver) {
  request();
  pass(10min);
  EXPECT_EQ(client.kinds(), Kinds{});
  pass(10min);
  EXPECT_EQ(client.kinds(), Kinds{unreachable});
  EXPECT_EQ(server.kinds(), (Kinds{requested, rejected}));
  EXPECT_FALSE(server.manager.accept(passive, Reply{}, now));
}

TEST_F(Managers, ALostRejectIsRepeatedWithItsData) {
  int lost = 0;
  copies = [&](const Message& message) { return is<Reject>(message) && lost++ == 0 ? 0 : 1; };
  request();
  EXPECT_TRUE(server.manager.reject(passive, Reason::consumer, Bytes<1>{std::byte{42}}, now));
  server.manager.release(passive, now);
  pass(1min);
  EXPECT_EQ(server.kinds(), Kinds{requested});
  ASSERT_EQ(client.kinds(), Kinds{rejected});
  EXPECT_EQ(std::get<Reject>(client.events[0].message.body).data[0], std::byte{42});
}

TEST_F(Managers, ReleasingTellsThePeerWhatIsDue) {
  request();
  accept();
  client.manager.release(active, now);
  settle();
  EXPECT_EQ(server.events.back().kind, rejected);
  connect();
  client.manager.release(active, now);
  settle();
  EXPECT_EQ(server.events.back().kind, disconnected);
  EXPECT_EQ(client.kinds(), (Kinds{replied, replied}));
}

TEST_F(Managers, AStrangerCannotDisconnect) {
  connect();
  const Datagram right = encode({0, active, passive, Disconnect{9}});
  server.manager.receive(End(3).address, right, now);
  server.manager.receive(client.address, encode({0, active + 1, passive, Disconnect{9}}), now);
  server.manager.receive(client.address, encode({0, active, passive, Disconnect{8}}), now);
  settle();
  EXPECT_EQ(server.kinds(), (Kinds{requested, established}));
  server.manager.receive(client.address, right, now);
  settle();
  EXPECT_EQ(server.events.back().kind, disconnected);
}

TEST_F(Managers, KeepAliveSparesALivePeerAndFindsASilentOne) {
  connect(5s);
  pass(1min);
  EXPECT_EQ(client.kinds(), Kinds{replied});
  EXPECT_EQ(server.kinds(), (Kinds{requested, established}));
  cut();
  pass(10s);
  EXPECT_EQ(client.kinds(), (Kinds{replied, disconnected}));
}

TEST_F(Managers, KeepAliveFindsARestartedPeer) {
  connect(5s);
  server.manager = Manager(2, 99);
  pass(5s);
  EXPECT_EQ(client.kinds(), (Kinds{replied, disconnected}));
}

TEST_F(Managers, ALostPeerEndsConnectionsInEveryState) {
  connect();
  request();
  client.manager.lose(server.address, now + 1s);
  pass(1s);
  EXPECT_EQ(std::ranges::count(client.kinds(), disconnected), 1);
  EXPECT_EQ(std::ranges::count(client.kinds(), unreachable), 1);
}

TEST_F(Managers, ARequestWaitsUntilItsPeerIsLocated) {
  const Id id = client.manager.open({server.address.gid, 0}, Request{.path = {.mtu = 5}}, now);
  pass(5s);
  EXPECT_EQ(server.kinds(), Kinds{});
  client.manager.locate(id, server.address, 3, now);
  settle();
  EXPECT_EQ(std::get<Request>(server.events.at(0).message.body).path.mtu, 3);
}

TEST_F(Managers, AnImpossibleRequestIsRejectedUnseen) {
  request(Request{.path = {.mtu = 6}});
  EXPECT_EQ(server.manager.size(), 0U);
  EXPECT_EQ(std::get<Reject>(client.events.at(0).message.body).reason, Reason::invalid_mtu);
}

TEST_F(Managers, ALookupIsAnsweredAgainIfTheAnswerIsLost) {
  int lost = 0;
  copies = [&](const Message& message) { return is<LookupReply>(message) && lost++ == 0 ? 0 : 1; };
  request(Lookup{.service = 5});
  EXPECT_FALSE(server.manager.accept(passive, Reply{}, now));
  EXPECT_TRUE(server.manager.accept(passive, LookupReply{.queue_pair = 9, .queue_key = 3}, now));
  pass(1min);
  EXPECT_EQ(server.kinds(), Kinds{requested});
  ASSERT_EQ(client.kinds(), Kinds{replied});
  EXPECT_EQ(std::get<LookupReply>(client.events[0].message.body),
            (LookupReply{LookupStatus::found, 5, 9, 3}));
}

}  // namespace
}  // namespace wv::cm
