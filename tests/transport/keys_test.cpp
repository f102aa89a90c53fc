// What a key can name beyond a plain region: an iova, a region registered again, a memory window.
#include "transport/rig.hpp"
#include "warpverbs/error.hpp"

namespace wv::test {
namespace {

using memory::Binding;
using memory::WindowType;

class Keys : public Connected {
 protected:
  /// Registers `of` again, with `change` made.
  template <class Change>
  void change(Memory& of, Change change) {
    memory::Registration region = *regions.find(of.key);
    change(region);
    of.key = regions.replace(of.key, region);
  }

  /// The answer to one request on a fresh connection, unless `index` goes on with the last.
  std::string ask(Opcode opcode, std::uint32_t key, std::uint64_t address, std::uint32_t size,
                  std::uint32_t index = 0) {
    if (index == 0) connect();
    const wire::Headers headers{.opcode = opcode,
                                .ack_request = true,
                                .address = address,
                                .key = key,
                                .length = size,
                                .operand = 5};
    const std::string text =
        answer(index, headers, wire::traits(opcode).payload ? pattern(size) : Bytes());
    return text + serve();
  }
};

TEST_F(Keys, AnIovaNamesTheBytesForEveryKindOfRequest) {
  for (Memory* memory : {&host, &device}) {
    for (const std::uint64_t iova : {std::uint64_t{0}, std::uint64_t{1} << 63}) {
      std::ranges::fill(memory->bytes, std::byte{});
      change(*memory, [&](auto& region) { region.iova = iova; });
      EXPECT_EQ(ask(Opcode::write_only, memory->key, iova + 100, 20), "ack 0");
      EXPECT_EQ(ask(Opcode::write_only, memory->key, iova + 8, 8), "ack 0");
      EXPECT_EQ(ask(Opcode::atomic_write, memory->key, iova + 16, 8), "response_only 0");
      EXPECT_EQ(ask(Opcode::fetch_add, memory->key, iova, 8), "atomic_ack 0");
      EXPECT_EQ(memory->word(0), 5U);
      EXPECT_EQ(memory->slice(8, 8), pattern(8));
      EXPECT_EQ(memory->slice(16, 8), pattern(8));
      ASSERT_EQ(ask(Opcode::read_request, memory->key, iova + 100, 20), "response_only 0");
      EXPECT_EQ(sent[0].payload, pattern(20));
      EXPECT_EQ(ask(Opcode::write_only, memory->key, memory->at(0), 4), "access_nak 0");
      EXPECT_EQ(ask(Opcode::write_only, memory->key, iova - 1, 4), "access_nak 0");
    }
  }
}

TEST_F(Keys, LocalBuffersUseTheIovaToo) {
  change(host, [](auto& region) { region.iova = 0; });
  const transport::Segment segment{30, 4, host.key};
  post_receive({{&segment, 1}});
  answer(0, {.opcode = Opcode::send_only}, pattern(4));
  EXPECT_EQ(host.slice(30, 4), pattern(4));
  post({.verb = Verb::send, .local = {{&segment, 1}}});
  turn();
  EXPECT_EQ(sent.at(0).payload, pattern(4));
}

TEST_F(Keys, AWordMustBeAlignedInMemoryAsWellAsByName) {
  change(host, [](auto& region) { region.iova = 4; });
  EXPECT_EQ(ask(Opcode::fetch_add, host.key, 8, 8), "invalid_nak 0");
  EXPECT_EQ(ask(Opcode::atomic_write, host.key, 8, 8), "invalid_nak 0");
  EXPECT_TRUE(host.untouched());
}

TEST_F(Keys, RegisteringAgainKeepsTheKeyUnlessTheKindOfMemoryChanges) {
  const std::uint32_t key = host.key;
  change(host, [](auto& region) { region.access = Access::remote_read; });
  EXPECT_EQ(ask(Opcode::write_only, key, host.at(0), 4), "access_nak 0");
  EXPECT_EQ(ask(Opcode::read_request, key, host.at(0), 4), "response_only 0");
  change(host, [](auto& region) { region.on_gpu = true; });
  EXPECT_EQ(ask(Opcode::read_request, key, host.at(0), 4), "access_nak 0");
  EXPECT_EQ(ask(Opcode::read_request, host.key, host.at(0), 4), "response_only 0");
  EXPECT_THROW(regions.replace(key, {}), Error);
}

class Windows : public Keys {
 protected:
  Windows() {
    for (Memory* memory : {&host, &device}) {
      change(*memory, [](auto& region) {
        region.access = Access::local_write;
        region.allows_windows = true;
      });
    }
  }

  /// For bytes 64 to 127 of `memory`.
  static Binding binding(std::uint32_t window, const Memory& memory) {
    return {.window = window,
            .tag = static_cast<std::uint8_t>(window + 1),
            .access = Access::remote_write | Access::remote_read,
            .region = memory.key,
            .address = memory.at(64),
            .size = 64};
  }
  static std::uint32_t key_of(const Binding& bound) { return (bound.window & ~0xffU) | bound.tag; }

  Status carry_out(const transport::SendRequest& request) {
    post(request);
    EXPECT_EQ(turn(), "");
    EXPECT_NE(completed(), "");
    EXPECT_EQ(completion.verb, request.verb);
    return completion.status;
  }
  Status bind(const Binding& bound) { return carry_out({.verb = Verb::bind, .binding = &bound}); }
  Status invalidate(std::uint32_t key) {
    return carry_out({.verb = Verb::invalidate, .immediate = key});
  }
  std::string poke(std::uint32_t key) { return ask(Opcode::write_only, key, host.at(64), 4); }
  static wire::Headers invalidating(std::uint32_t key) {
    return {.opcode = Opcode::send_only_invalidate, .ack_request = true, .immediate = key};
  }

  Binding first = binding(windows.add(WindowType::per_domain, {}), host);
  Binding second = binding(windows.add(WindowType::per_queue, {}), host);
};

TEST_F(Windows, OneGrantsItsOwnRightsToItsOwnRangeUnderItsNewKey) {
  for (const Binding& bound : {first, second}) {
    EXPECT_EQ(poke(bound.window), "access_nak 0");
    connect();
    ASSERT_EQ(bind(bound), Status::ok);
    const std::uint32_t key = key_of(bound);
    EXPECT_EQ(ask(Opcode::write_only, key, host.at(64), 64), "ack 0");
    EXPECT_EQ(host.slice(64, 64), pattern(64));
    EXPECT_EQ(ask(Opcode::read_request, key, host.at(127), 1), "response_only 0");
    EXPECT_EQ(ask(Opcode::write_only, key, host.at(63), 4), "access_nak 0");
    EXPECT_EQ(ask(Opcode::write_only, key, host.at(64), 65), "access_nak 0");
    EXPECT_EQ(ask(Opcode::fetch_add, key, host.at(64), 8), "access_nak 0");
    EXPECT_EQ(poke(bound.window), "access_nak 0");
    EXPECT_EQ(poke(host.key), "access_nak 0");
  }
}

TEST_F(Windows, ItsKeyIsNoLocalKey) {
  ASSERT_EQ(bind(first), Status::ok);
  const transport::Segment segment{host.at(64), 4, key_of(first)};
  EXPECT_EQ(carry_out({.local = {{&segment, 1}}}), Status::local_access_error);
}

TEST_F(Windows, AZeroBasedOneStartsAtZero) {
  second.zero_based = true;
  ASSERT_EQ(bind(second), Status::ok);
  EXPECT_EQ(ask(Opcode::write_only, key_of(second), 0, 4), "ack 0");
  EXPECT_EQ(host.slice(64, 4), pattern(4));
}

TEST_F(Windows, ABindThatBreaksARuleFailsTheQueuePairAndBindsNothing) {
  const Memory plain = add_memory(false);
  Memory read_only = add_memory(false, Access::none);
  Memory foreign = add_memory(false, Access::all, {1});
  change(read_only, [](auto& region) { region.allows_windows = true; });
  change(foreign, [](auto& region) { region.allows_windows = true; });
  std::vector<Binding> bad{first, first, second, second};
  bad[0].size = host.bytes.size();
  bad[1].zero_based = true;
  bad[2].size = 0;
  bad[3].window = host.key;
  bad.insert(bad.end(), {binding(first.window, plain), binding(first.window, read_only),
                         binding(first.window, foreign),
                         binding(windows.add(WindowType::per_queue, {1}), host)});
  for (const Binding& each : bad) {
    connect();
    EXPECT_EQ(bind(each), Status::invalid_argument) << &each - bad.data();
    EXPECT_EQ(queue.state(), transport::State::error);
    EXPECT_FALSE(windows.is_bound_to(each.region));
  }
}

TEST_F(Windows, TypeOneIsTakenBackByAnEmptyBindAndNeverInvalidated) {
  ASSERT_EQ(bind(first), Status::ok);
  EXPECT_TRUE(windows.is_bound_to(host.key));
  EXPECT_EQ(invalidate(key_of(first)), Status::invalid_argument);
  EXPECT_EQ(poke(key_of(first)), "ack 0");
  ASSERT_EQ(bind({.window = first.window, .tag = first.tag}), Status::ok);
  EXPECT_EQ(poke(key_of(first)), "access_nak 0");
  EXPECT_FALSE(windows.is_bound_to(host.key));
}

TEST_F(Windows, TypeTwoIsBoundAgainOnlyAfterItIsInvalidated) {
  ASSERT_EQ(bind(second), Status::ok);
  EXPECT_EQ(bind(second), Status::invalid_argument);
  connect();
  EXPECT_EQ(invalidate(second.window), Status::invalid_argument);
  connect();
  EXPECT_EQ(invalidate(key_of(second)), Status::ok);
  EXPECT_EQ(poke(key_of(second)), "access_nak 0");
  connect();
  EXPECT_EQ(bind(second), Status::ok);
  windows.remove(second.window);
  EXPECT_EQ(poke(key_of(second)), "access_nak 0");
  EXPECT_FALSE(windows.is_bound_to(host.key));
}

TEST_F(Windows, TypeTwoBelongsToTheQueuePairThatBoundItAndGoesWithIt) {
  for (const Binding& each : {first, second}) {
    ASSERT_TRUE(windows.bind(regions, {{}, kNumber + 1}, each));
  }
  EXPECT_EQ(poke(key_of(first)), "ack 0");
  EXPECT_EQ(poke(key_of(second)), "access_nak 0");
  EXPECT_FALSE(windows.invalidate_for_peer(key_of(second), {{}, kNumber}));
  windows.remove(first.window);
  {
    const transport::QueuePair owner({}, regions, jobs, completions, completions,
                                     {.number = kNumber + 1, .windows = &windows});
    EXPECT_TRUE(windows.is_bound_to(host.key));
  }
  EXPECT_FALSE(windows.is_bound_to(host.key));
}

TEST_F(Windows, ABindTakesItsTurnAndNoSequenceNumber) {
  post(Verb::send, 4);
  post({.verb = Verb::bind, .binding = &first});
  post({.verb = Verb::bind, .signalled = false, .binding = &second});
  post(Verb::send, 4);
  EXPECT_EQ(turn(), "send_only 0");
  EXPECT_TRUE(sent[0].headers.ack_request);
  EXPECT_FALSE(windows.is_bound_to(host.key));
  EXPECT_EQ(acknowledge(0), "send_only 1");
  EXPECT_TRUE(windows.is_bound_to(host.key));
  EXPECT_EQ(wait_for_deadline(), "send_only 1");
  acknowledge(1);
  EXPECT_EQ(completed(), "1 ok, 2 ok, 4 ok");
}

TEST_F(Windows, AnInvalidateCompletesOnlyOnceTheGpuHasFinishedWithTheWindow) {
  second = binding(second.window, device);
  ASSERT_EQ(bind(second), Status::ok);
  wire::Headers late = request(Opcode::write_only, device, 64, 20);
  late.key = key_of(second);
  deliver(0, late, pattern(20));
  post({.verb = Verb::invalidate, .immediate = late.key});
  turn();
  EXPECT_EQ(completed(), "");
  EXPECT_EQ(serve(), "ack 0");
  EXPECT_EQ(completed(), "2 ok");
}

TEST_F(Windows, ASendNamesTheKeyToInvalidateInItsLastPacket) {
  for (const std::uint32_t size : {0U, kMtu + 1}) {
    post(
        {.verb = Verb::send, .invalidates = true, .immediate = 7, .local = buffers(host, 0, size)});
  }
  ASSERT_EQ(turn(), "send_only_invalidate 0, send_first 1, send_last_invalidate 2");
  EXPECT_EQ(sent[2].headers.immediate, 7U);
}

TEST_F(Windows, ThePeerInvalidatesOnceAndTheReceiveSaysSo) {
  ASSERT_EQ(bind(second), Status::ok);
  post_receive();
  EXPECT_EQ(answer(0, invalidating(key_of(second))), "ack 0");
  EXPECT_EQ(completed(), "2 ok");
  EXPECT_TRUE(completion.invalidated && !completion.has_immediate);
  EXPECT_EQ(completion.immediate, key_of(second));
  ASSERT_EQ(bind(second), Status::ok);
  EXPECT_EQ(answer(0, invalidating(key_of(second))), "ack 0");
  EXPECT_EQ(ask(Opcode::write_only, key_of(second), host.at(64), 4, 1), "ack 1");
}

TEST_F(Windows, ThePeersInvalidateWaitsForItsEarlierRead) {
  ASSERT_EQ(bind(second), Status::ok);
  post_receive();
  wire::Headers read = request(Opcode::read_request, host, 64, 4);
  read.key = key_of(second);
  deliver(0, read);
  EXPECT_EQ(answer(1, invalidating(read.key)), "response_only 0, rnr_nak 1");
  EXPECT_EQ(answer(1, invalidating(read.key)), "ack 1");
  EXPECT_EQ(answer(0, read), "access_nak 0");
}

TEST_F(Windows, AKeyThatThePeerMayNotInvalidateFailsBothEnds) {
  ASSERT_EQ(bind(first), Status::ok);
  for (const std::uint32_t key : {host.key, key_of(first), key_of(second)}) {
    connect();
    post_receive();
    EXPECT_EQ(answer(0, invalidating(key)), "operation_nak 0");
    completed();
    EXPECT_EQ(completion.status, Status::remote_invalid_request);
  }
}

}  // namespace
}  // namespace wv::test
