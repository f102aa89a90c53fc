// A world that has formed: collectives, windows and connections.
#include <array>
#include <atomic>

#include "world/ranks.hpp"

namespace wv::test {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

/// Whether what is sent on one queue is received on the other.
bool are_paired(Queue& from, Nic& nic, Queue& to) {
  const std::uint32_t sent = from.info().number;
  std::uint32_t received = 0;
  const Region region = nic.register_memory(&received, sizeof(received));
  const ReceiveTicket ticket = to.receive(region.span());
  return from.wait(from.send_inline(&sent, sizeof(sent))) == Status::ok &&
         to.wait(ticket).status == Status::ok && received == sent;
}

TEST(Collectives, ABarrierHoldsEveryRankUntilTheLastArrives) {
  std::vector<World> worlds = make_worlds(4);
  std::atomic<int> arrivals = 0;
  on_every_rank(worlds, [&](World& world) {
    for (int round = 1; round <= 50; ++round) {
      ++arrivals;
      world.barrier();
      EXPECT_GE(arrivals, 4 * round);
    }
  });
}

TEST(Collectives, AllGatherOrdersValuesByRank) {
  std::vector<World> worlds = make_worlds(3);
  on_every_rank(worlds, [](World& world) {
    EXPECT_THAT(world.all_gather(world.rank() + 0.5), ElementsAre(0.5, 1.5, 2.5));
    EXPECT_THAT(world.all_gather(world.rank() == 1), ElementsAre(false, true, false));
  });
}

TEST(Collectives, AllGatherTakesAnySizeFromNothingToItsShareAndNoMore) {
  constexpr std::array<std::size_t, 4> kSizes{70'001, 0, kMaxGatherSize / 4, 1};
  const auto text_of = [&](int rank) { return std::string(kSizes.at(rank), "abcd"[rank]); };
  std::vector<World> worlds = make_worlds(4);
  on_every_rank(worlds, [&](World& world) {
    std::string mine = text_of(world.rank());
    const auto parts = world.all_gather(std::as_bytes(std::span(mine)));
    for (int rank = 0; rank < 4; ++rank) {
      const std::string_view part(reinterpret_cast<const char*>(parts.at(rank).data()),
                                  parts.at(rank).size());
      EXPECT_TRUE(part == text_of(rank)) << rank;
    }
    mine += '!';
    EXPECT_THAT(refusal([&] { world.all_gather(std::as_bytes(std::span(mine))); }),
                HasSubstr("on rank 2: all_gather takes at most 16777216 bytes"));
  });
}

TEST(Collectives, ThatDoNotMatchThrowOnEveryRankAndLeaveTheWorldUsable) {
  std::vector<World> worlds = make_worlds(2);
  const auto other_calls = [](World& world) {
    world.rank() == 0 ? world.barrier() : static_cast<void>(world.expose(nullptr, 0));
  };
  const auto other_types = [](World& world) {
    world.rank() == 0 ? void(world.all_gather(1)) : void(world.all_gather(1.0));
  };
  EXPECT_THAT(errors_of(worlds, other_calls),
              Each(HasSubstr("rank 0 called barrier while rank 1 called expose")));
  EXPECT_THAT(errors_of(worlds, other_types), Each(HasSubstr("all_gather of a value of 8 bytes")));
  on_every_rank(worlds, [](World& world) { world.barrier(); });
}

TEST(Collectives, NameARankThatNeverArrives) {
  std::vector<World> worlds = make_worlds(3, [](WorldOptions& options) {
    if (options.rank == 1) options.collective_timeout = 50ms;
  });
  const std::string expected = "ranks 0, 2 did not reach barrier";
  EXPECT_THAT(refusal([&] { worlds[1].barrier(); }), HasSubstr(expected));
  EXPECT_THAT(refusal([&] { worlds[2].barrier(); }), HasSubstr(expected));
}

TEST(Collectives, ThrowWhenARankHasLeft) {
  std::vector<World> worlds = make_worlds(2);
  worlds.pop_back();
  EXPECT_THAT(refusal([&] { worlds[0].barrier(); }), HasSubstr("rank 1 destroyed its World"));
}

TEST(Windows, MayDifferInSizeOrBeEmpty) {
  std::vector<World> worlds = make_worlds(3);
  on_every_rank(worlds, [](World& world) {
    std::vector<std::uint64_t> memory(static_cast<std::size_t>(world.rank()));
    const Window window = world.expose(memory.data(), 8 * memory.size());
    for (int rank = 0; rank < 3; ++rank) EXPECT_EQ(window.remote(rank).size(), 8 * rank);
    EXPECT_EQ(window.span().size(), 8 * memory.size());
    EXPECT_TRUE(window.remote(2).bounds_known());
    EXPECT_FALSE(window.remote_signal(1, 8).word.valid());
    EXPECT_THAT(refusal([&] { window.remote(3); }), HasSubstr("no rank 3"));
  });
}

TEST(Windows, ThatFailOnOneRankThrowOnAll) {
  std::vector<World> worlds = make_worlds(3);
  const auto expose = [](World& world) {
    std::uint64_t word = 0;
    world.expose(world.rank() == 2 ? nullptr : &word, sizeof(word));
  };
  EXPECT_THAT(errors_of(worlds, expose), Each(HasSubstr("on rank 2: ")));
}

TEST(Windows, ThatOneRankDeclinesThrowOnAllAndTheNextOnesMatch) {
  std::vector<World> worlds = make_worlds(3);
  for (const int declining : {0, 2}) {
    const auto expose = [declining](World& world) {
      if (world.rank() == declining) world.fail_collective("out of memory");
      world.expose(nullptr, 0);
    };
    EXPECT_THAT(errors_of(worlds, expose),
                Each(HasSubstr("on rank " + std::to_string(declining) + ": out of memory")));
  }
  on_every_rank(worlds, [](World& world) {
    std::uint64_t word = 0;
    EXPECT_EQ(world.expose(&word, sizeof(word)).remote(2).size(), sizeof(word));
  });
}

TEST(Windows, GrantOnlyTheAccessAskedFor) {
  std::vector<World> worlds = make_worlds(2);
  on_every_rank(worlds, [](World& world) {
    std::uint64_t word = 0;
    const Window window = world.expose(&word, sizeof(word), Access::remote_read);
    if (world.rank() == 0) {
      Queue queue = world.connect(1);
      const Ticket write = queue.write_inline(window.remote(1), "x", 1);
      EXPECT_EQ(queue.wait(write), Status::remote_access_error);
    }
    world.barrier();
  });
}

TEST(Connect, ARingWorksWhenEachRankAsksOnlyForItsRightNeighbour) {
  std::vector<World> worlds = make_worlds(4);
  on_every_rank(worlds, [](World& world) {
    const int next = (world.rank() + 1) % 4;
    std::array<std::uint64_t, 2> memory{};
    const Window inbox = world.expose(memory.data(), sizeof(memory));
    Queue right = world.connect(next);
    const std::uint64_t value = 100 + next;
    right.write_inline(inbox.remote(next), &value, 8, then_add(inbox.remote_signal(next, 8), 1));
    EXPECT_EQ(right.wait(inbox.signal(8), 1), Status::ok);
    EXPECT_EQ(memory[0], 100 + world.rank());
    EXPECT_EQ(right.wait_all(), Status::ok);
    world.barrier();
  });
}

TEST(Connect, RightThenLeftPairsUpRoundARing) {
  std::vector<World> worlds = make_worlds(3);
  std::array<Queue, 3> right;
  std::array<Queue, 3> left;
  on_every_rank(worlds, [&](World& world) {
    right.at(world.rank()) = world.connect((world.rank() + 1) % 3);
    left.at(world.rank()) = world.connect((world.rank() + 2) % 3);
  });
  for (std::size_t rank = 0; rank < 3; ++rank) {
    const std::size_t next = (rank + 1) % 3;
    EXPECT_TRUE(are_paired(right.at(rank), worlds[next].nic(), left.at(next))) << rank;
  }
}

TEST(Connect, CallsPairUpInOrderAndNeedNoCallOnTheOtherRank) {
  std::vector<World> worlds = make_worlds(2);
  Queue first = worlds[0].connect(1);
  Queue second = worlds[0].connect(1);
  Queue first_there = worlds[1].connect(0);
  Queue second_there = worlds[1].connect(0);
  Queue third_there = worlds[1].connect(0);
  Queue third = worlds[0].connect(1);
  EXPECT_TRUE(are_paired(first, worlds[1].nic(), first_there));
  EXPECT_TRUE(are_paired(second_there, worlds[0].nic(), second));
  EXPECT_TRUE(are_paired(third, worlds[1].nic(), third_there));
}

TEST(Connect, AllGivesAQueueToEveryRankIncludingItself) {
  std::vector<World> worlds = make_worlds(4);
  std::array<std::vector<Queue>, 4> queues;
  on_every_rank(worlds, [&](World& world) { queues.at(world.rank()) = world.connect_all(); });
  for (std::size_t from = 0; from < 4; ++from) {
    for (std::size_t to = 0; to < 4; ++to) {
      EXPECT_TRUE(are_paired(queues.at(from).at(to), worlds[to].nic(), queues.at(to).at(from)));
    }
  }
}

TEST(Connect, TheFirstCallGivesBothEndsTheirOptionsAndTheSecondMustAgree) {
  std::vector<World> worlds = make_worlds(2);
  const QueueOptions options{.depth = 8, .timeout = 20s, .name = "halo"};
  const Queue first = worlds[0].connect(1, options);
  EXPECT_EQ(worlds[1].connect(0, options).info().name, "halo");
  const Queue second = worlds[0].connect(1, options);
  EXPECT_THAT(refusal([&] { worlds[1].connect(0); }), HasSubstr("QueueOptions::depth"));
  EXPECT_EQ(worlds[1].connect(0).info().name, "to rank 0");
}

TEST(Connect, EachEndKeepsItsOwnProtectionDomain) {
  std::vector<World> worlds = make_worlds(2);
  worlds[1].nic().create_domain();
  on_every_rank(worlds, [](World& world) {
    const int peer = 1 - world.rank();
    const ProtectionDomain domain = world.nic().create_domain();
    std::uint64_t word = 0;
    const Window window = world.expose(&word, sizeof(word), Access::all, domain);
    Queue queue = world.connect(peer, {.domain = domain});
    EXPECT_EQ(queue.wait(queue.signal(then_add(window.remote_signal(peer, 0), 1))), Status::ok);
    world.barrier();
  });
}

TEST(Connect, APathThatFailsThrowsOnBothRanksAndSparesTheOthers) {
  std::vector<World> worlds = make_worlds(3, [](WorldOptions& options) {
    options.settings.faults.drop = options.rank == 2 ? 1 : 0;
    options.settings.connect_timeout = options.rank == 2 ? 100ms : 5s;
  });
  const auto names_both = AllOf(HasSubstr("rank 0"), HasSubstr("rank 2"));
  EXPECT_THAT(refusal([&] { worlds[0].connect(2); }), names_both);
  EXPECT_THAT(refusal([&] { worlds[2].connect(0); }), names_both);
  // Rank 0's own probe is still waiting for an answer.
  EXPECT_EQ(worlds[1].connect(0).status(), Status::ok);
}

TEST(Connect, BadOptionsFailOneConnectionOnBothRanks) {
  std::vector<World> worlds = make_worlds(2);
  EXPECT_THAT(refusal([&] { worlds[0].connect(1, {.depth = 0}); }), HasSubstr("depth"));
  EXPECT_THAT(refusal([&] { worlds[1].connect(0); }), HasSubstr("depth"));
  EXPECT_THAT(refusal([&] { worlds[1].connect(-1); }), HasSubstr("no rank -1"));
  EXPECT_EQ(worlds[1].connect(0).status(), Status::ok);
}

TEST(Connect, QueuesOutliveTheirWorlds) {
  std::vector<World> worlds = make_worlds(2);
  Nic nic = worlds[1].nic();
  Queue here = worlds[0].connect(1);
  Queue there = worlds[1].connect(0);
  worlds.clear();
  EXPECT_TRUE(are_paired(here, nic, there));
}

}  // namespace
}  // namespace wv::test
