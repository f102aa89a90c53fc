// Joining and leaving, and the frames that carry them.
#include "world/join.hpp"
#include "base/system.hpp"
#include "support/idle_child.hpp"
#include "world/ranks.hpp"
#include "world/ranks_text.hpp"
#include "world/sockets.hpp"

namespace wv::world {
namespace {

using namespace std::chrono_literals;
using namespace std::string_literals;
using test::join_later;
using test::options_for;
using test::refusal;
using test::Root;
using testing::AllOf;
using testing::HasSubstr;

std::string failure_of(std::future<World> world) {
  return refusal([&] { world.get(); });
}

base::SocketAddress loopback(std::uint16_t port) { return {resolve("127.0.0.1").front(), port}; }

Message await_message(Channel& channel) {
  while (true) {
    if (std::optional<Message> message = channel.next()) return *message;
    if (!channel.is_open()) throw Error("closed");
    pollfd polled = channel.interest();
    poll_until({&polled, 1}, kNever);
    channel.serve(polled);
  }
}

/// A connection that has had rank 0's greeting.
Channel call(std::uint16_t port) {
  Channel channel(start_connecting(loopback(port)).socket, kMaxFrame);
  EXPECT_TRUE(std::holds_alternative<Greeting>(await_message(channel)));
  return channel;
}

/// A rank that the test plays itself, so that it can die or misbehave at a chosen moment.
Channel welcomed(std::uint32_t rank, std::uint32_t size, std::uint16_t port) {
  Channel channel = call(port);
  channel.send(Hello{"test", rank, size, "elsewhere"});
  EXPECT_TRUE(std::holds_alternative<Welcome>(await_message(channel)));
  return channel;
}

/// Ranks 0 and 1 are real, and rank 2 is played.
struct Trio {
  explicit Trio(const test::Adjust& adjust = [](WorldOptions&) {}) {
    WorldOptions options = options_for(0, 3, 0);
    adjust(options);
    Root root(options);
    options = options_for(1, 3, root.port);
    adjust(options);
    std::future<World> second = join_later(options);
    played = welcomed(2, 3, root.port);
    await_message(played);
    played.send(Contribution{.collective = Collective::start});
    await_message(played);
    worlds.push_back(root.world.get());
    worlds.push_back(second.get());
  }

  std::vector<World> worlds;
  Channel played;
};

TEST(Frames, CarryAMessageThatArrivesByteByByte) {
  const std::string frame = encode(Offer{3, 1ULL << 40, {.depth = 7}, "halo", "address"});
  for (std::size_t size = 0; size < frame.size(); ++size) {
    const Decoded part = decode(std::string_view(frame).substr(0, size), kMaxFrame);
    EXPECT_FALSE(part.message || part.malformed) << size;
  }
  const Decoded whole = decode(frame + "next", kMaxFrame);
  EXPECT_EQ(whole.size, frame.size());
  EXPECT_THAT(whole.message, testing::Optional(testing::VariantWith<Offer>(testing::FieldsAre(
                                 3, 1ULL << 40, Terms{.depth = 7}, "halo", "address"))));
}

TEST(Frames, ThatAreEmptyUnknownShortLongOrOversizedAreMalformed) {
  for (const std::string& frame : {"\0\0\0\0"s, "\1\0\0\0\xff"s, "\5\0\0\0\4\xff\xff\xff\xff"s,
                                   "\2\0\0\0\2\0"s, "\0\4\0\0"s}) {
    EXPECT_TRUE(decode(frame, kMaxStrangerFrame).malformed) << testing::PrintToString(frame);
  }
}

TEST(Join, AWorldOfOneOpensNoTcpPort) {
  WorldOptions options = options_for(0, 1, 0);
  options.on_listening = [](std::uint16_t) { ADD_FAILURE(); };
  World world(options);
  EXPECT_THAT(world.all_gather(7), testing::ElementsAre(7));
}

TEST(Join, RanksOnOneHostUseLoopbackAndCountEachOther) {
  for (World& world : test::make_worlds(3)) {
    EXPECT_EQ(world.nic().info().ip, "127.0.0.1");
    EXPECT_EQ(world.nic().settings().local_ranks, 3);
    EXPECT_EQ(base::ranks_in_process, 3);
  }
  EXPECT_EQ(base::ranks_in_process, 1);
}

TEST(Join, MissingRanksAreNamedOnEveryRank) {
  Root root(6);
  Channel patient = welcomed(4, 6, root.port);
  WorldOptions hasty = options_for(1, 6, root.port);
  hasty.join_timeout = 2s;
  const std::string expected = "ranks 2-3, 5 of 6 did not join";
  EXPECT_THAT(failure_of(join_later(hasty)), HasSubstr(expected));
  EXPECT_THAT(failure_of(std::move(root.world)), HasSubstr(expected));
  EXPECT_THAT(std::get<Failure>(await_message(patient)).text, HasSubstr(expected));
}

TEST(Join, RankZeroAloneGivesUpAfterItsTimeout) {
  WorldOptions options = options_for(0, 2, 0);
  options.join_timeout = 1ms;
  EXPECT_THAT(failure_of(join_later(options)), HasSubstr("rank 1 of 2 did not join"));
}

TEST(Join, ALongListOfMissingRanksIsCutShort) {
  std::vector<std::uint32_t> odd;
  for (std::uint32_t rank = 1; rank < 4096; rank += 2) odd.push_back(rank);
  EXPECT_THAT(name_ranks(odd), AllOf(HasSubstr(" more"), testing::SizeIs(testing::Lt(140))));
}

TEST(Join, ASilentServiceOnThePortEndsInATimeoutThatSaysWhere) {
  const Opened silent = listen_on(loopback(0));
  WorldOptions options = options_for(1, 2, local_address(silent.socket.get()).port);
  options.join_timeout = 50ms;
  EXPECT_THAT(failure_of(join_later(options)), HasSubstr("did not find rank 0 at 127.0.0.1"));
}

TEST(Join, ATakenPortIsReported) {
  const Opened taken = listen_on(loopback(0));
  EXPECT_THAT(failure_of(join_later(options_for(0, 2, local_address(taken.socket.get()).port))),
              HasSubstr("Address already in use"));
}

TEST(Join, ADuplicateRankFailsTheWorld) {
  Root root(3);
  const Channel first = welcomed(1, 3, root.port);
  const std::string expected = "two processes claim to be rank 1";
  EXPECT_THAT(failure_of(join_later(options_for(1, 3, root.port))), HasSubstr(expected));
  EXPECT_THAT(failure_of(std::move(root.world)), HasSubstr(expected));
}

TEST(Join, ADifferingSizeFailsTheWorld) {
  Root root(2);
  const std::string expected = "rank 2 expects a world of 3 ranks, but rank 0 expects 2";
  EXPECT_THAT(failure_of(join_later(options_for(2, 3, root.port))), HasSubstr(expected));
  EXPECT_THAT(failure_of(std::move(root.world)), HasSubstr(expected));
}

TEST(Join, ARankThatDiesWhileOthersJoinIsNamed) {
  Root root(3);
  welcomed(2, 3, root.port).close();
  EXPECT_THAT(failure_of(std::move(root.world)), HasSubstr("rank 2 died"));
}

TEST(Join, AnotherJobIsTurnedAwayWithoutHarm) {
  Root root(2);
  WorldOptions other = options_for(1, 2, root.port);
  other.job = "other";
  EXPECT_THAT(failure_of(join_later(other)), HasSubstr("turned away"));
  const World member(options_for(1, 2, root.port));
  EXPECT_EQ(root.world.get().size(), 2);
}

TEST(Join, GarbageIsDroppedAndIdleConnectionsHoldNobodyUp) {
  Root root(2);
  for (const std::string& garbage :
       {"GET / HTTP/1.1\r\n\r\n"s, "\0\0\0\0"s, encode(Leave()), encode(Hello{"other", 1, 2, ""}),
        encode(Hello{"test", 0, 2, ""}), encode(Hello{"test", 2, 2, ""})}) {
    Channel stranger = call(root.port);
    stranger.send(std::make_shared<const std::string>(garbage));
    EXPECT_EQ(refusal([&] { await_message(stranger); }), "closed");
  }
  std::vector<Channel> idle(200);
  for (Channel& stranger : idle) stranger = call(root.port);
  idle.back().send(std::make_shared<const std::string>("\x20\0"s));
  EXPECT_EQ(refusal([&] { await_message(idle.front()); }), "closed");

  const World member(options_for(1, 2, root.port));
  EXPECT_EQ(root.world.get().size(), 2);
}

TEST(Join, ANicThatFailsOnOneRankFailsEveryRank) {
  const auto spoil = [](WorldOptions& options) {
    if (options.rank == 1) options.settings.mtu = 1000;
  };
  for (std::future<World>& world : test::start_worlds(3, spoil)) {
    EXPECT_THAT(failure_of(std::move(world)), AllOf(HasSubstr("on rank 1"), HasSubstr("1000")));
  }
}

TEST(Join, OptionsOutsideTheirLimitsAreRefused) {
  const auto joining = [](const WorldOptions& options) { return failure_of(join_later(options)); };
  EXPECT_THAT(joining({.size = 0}), HasSubstr("from 1 to 4096 ranks"));
  EXPECT_THAT(joining({.size = kMaxRanks + 1}), HasSubstr("from 1 to 4096 ranks"));
  EXPECT_THAT(joining({.rank = 1}), HasSubstr("no rank 1"));
  EXPECT_THAT(joining({.job = std::string(256, 'j')}), HasSubstr("too long"));
  EXPECT_THAT(joining({.join_timeout = 0s}), HasSubstr("WARPVERBS_JOIN_TIMEOUT"));
  EXPECT_THAT(joining(options_for(1, 2, 0)), HasSubstr("only rank 0 may be given port 0"));
}

TEST(Leave, ARankThatDiesFailsCollectivesAndConnectionsToItButNotOthers) {
  Trio trio;
  trio.played.close();
  test::on_every_rank(trio.worlds, [](World& world) {
    EXPECT_THAT(refusal([&] { world.barrier(); }), HasSubstr("rank 2 died"));
    EXPECT_THAT(refusal([&] { world.connect(2); }), HasSubstr("rank 2 died"));
    EXPECT_EQ(world.connect(1 - world.rank()).status(), Status::ok);
  });
}

TEST(Leave, ARankThatDiesIsNamedThoughItsForkedChildLives) {
  Trio trio([](WorldOptions& options) { options.collective_timeout = 30s; });
  const test::IdleChild child;
  trio.played.close();
  EXPECT_THAT(refusal([&] { trio.worlds[1].barrier(); }), HasSubstr("rank 2 died"));
}

TEST(Leave, ARankThatDiesDuringAConnectFailsIt) {
  Trio trio;
  auto error =
      std::async(std::launch::async, [&] { return refusal([&] { trio.worlds[1].connect(2); }); });
  EXPECT_EQ(std::get<Offer>(await_message(trio.played)).peer, 1);
  trio.played.close();
  EXPECT_THAT(error.get(), HasSubstr("rank 2 died"));
}

TEST(Leave, ARankThatBreaksTheProtocolIsCutOff) {
  Trio trio;
  trio.played.send(Outcome{3, 0, ""});
  EXPECT_THAT(refusal([&] { trio.worlds[0].barrier(); }), HasSubstr("rank 2 died"));
}

TEST(Leave, DestroyedWorldsRelayAndAcceptUntilTheLastRankLeaves) {
  Trio trio;
  [[maybe_unused]] auto destroyed = std::async(std::launch::async, [&] { trio.worlds.clear(); });
  trio.played.send(Contribution());
  EXPECT_THAT(std::get<Failure>(await_message(trio.played)).text, HasSubstr("destroyed its World"));

  Nic nic(options_for(2, 3, 0).settings);
  Queue queue = nic.create_queue();
  trio.played.send(Offer{1, 0, {.depth = 1, .receive_depth = 1}, "", queue.address().to_string()});
  queue.connect(Address::parse(std::get<Offer>(await_message(trio.played)).address));
  EXPECT_EQ(std::get<Outcome>(await_message(trio.played)).error, "");

  trio.played.send(Leave());
  EXPECT_EQ(refusal([&] { await_message(trio.played); }), "closed");
}

TEST(Leave, DestroyedWorldsStopWaitingAfterTheirTimeout) {
  Trio trio([](WorldOptions& options) { options.settings.timeout = 10ms; });
  trio.worlds.clear();
  const auto drain = [&] {
    while (true) await_message(trio.played);
  };
  EXPECT_EQ(refusal(drain), "closed");
}

}  // namespace
}  // namespace wv::world
