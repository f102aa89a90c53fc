#include <gmock/gmock.h>
#include <poll.h>
#include <sys/wait.h>

#include <array>
#include <atomic>
#include <optional>
#include <set>

#include "base/local_socket.hpp"
#include "nic/counter_names.hpp"
#include "nic/sample.hpp"
#include "nic/stat_server.hpp"

namespace wv::nic {
namespace {

template <class Counters, std::size_t kCount>
std::size_t bytes_named(const std::array<CounterName<Counters>, kCount>& names) {
  const Counters counters;
  std::set<const std::uint64_t*> fields;
  std::set<std::string_view> words;
  for (const auto& each : names) {
    fields.insert(&(counters.*each.field));
    words.insert(each.name);
  }
  return sizeof(std::uint64_t) * std::min(fields.size(), words.size());
}

TEST(CounterNames, CoverEveryCounter) {
  EXPECT_EQ(bytes_named(kQueueCounterNames), sizeof(QueueCounters)) << "see counter_names.hpp";
  EXPECT_EQ(bytes_named(kNicCounterNames),
            sizeof(NicCounters) - sizeof(NicCounters::mover_launches));
}

TEST(Sample, KeepsEveryByteOfANameAndEveryCounter) {
  QueueSample queue{.serial = 3, .waits = {{"kernel", "signal", "pending", ~0ULL, 2, 3}}};
  for (int code = 0; code < 256; ++code) queue.name += static_cast<char>(code);
  std::uint64_t value = 0;
  for (const auto& each : kQueueCounterNames) queue.counters.*each.field = ++value;
  const NicSample sent{.waits = {{"cpu", "counter", "timeout"}}, .queues = {{}, queue}};

  const NicSample got = decode_sample(encode_sample(sent)).value_or(NicSample());
  ASSERT_EQ(got.queues.size(), 2U);
  EXPECT_EQ(got.queues[1].name, queue.name);
  for (const auto& each : kQueueCounterNames) {
    EXPECT_EQ(got.queues[1].counters.*each.field, queue.counters.*each.field) << each.name;
  }
  EXPECT_EQ(got.waits.at(0).kind, "counter");
  EXPECT_EQ(got.queues[1].waits.at(0).wanted, ~0ULL);
}

TEST(Sample, IsRefusedIfCutOrMalformedButNotForWhatIsNew) {
  const std::string text = encode_sample({.queues = {{.number = 5, .name = "a\nend\n"}}});
  for (std::size_t size = 0; size < text.size(); ++size) {
    EXPECT_FALSE(decode_sample(text.substr(0, size))) << size;
  }
  for (const std::string field : {"name=%4", "name=%zz", "number=-1", "number"}) {
    EXPECT_FALSE(decode_sample("nic\nqueue\t" + field + "\nend\n")) << field;
  }
  const auto newer = decode_sample("nic\tnew=1\nqueue\tnew=x\tmtu=256\nrail\tmtu=1\nend\n");
  EXPECT_EQ(newer.value_or(NicSample()).queues.at(0).mtu, 256U);
}

bool becomes_readable(const base::FileDescriptor& socket) {
  pollfd event{socket.get(), POLLIN, 0};
  return ::poll(&event, 1, 60'000) == 1;
}

std::string read_to_end(const base::FileDescriptor& socket) {
  std::string text;
  std::array<char, 65536> buffer{};
  while (becomes_readable(socket)) {
    const ssize_t size = ::read(socket.get(), buffer.data(), buffer.size());
    if (size <= 0) break;
    text.append(buffer.data(), static_cast<std::size_t>(size));
  }
  return text;
}

TEST(StatServer, ReadersThatStallHoldUpNeitherOthersNorItsEnd) {
  constexpr std::size_t kSize = 4U << 20;  // More than a socket holds.
  std::vector<base::FileDescriptor> stalled;
  const StatServer server([] { return std::string(kSize, 'x'); });
  while (stalled.size() < 2 * StatServer::kMostReaders) {
    ASSERT_TRUE(becomes_readable(stalled.emplace_back(base::connect_locally(server.name()))));
  }
  stalled[stalled.size() - 2] = {};  // One leaves in the middle.
  EXPECT_EQ(read_to_end(base::connect_locally(server.name())).size(), kSize);
  EXPECT_EQ(read_to_end(stalled.back()).size(), kSize);
  EXPECT_LT(read_to_end(stalled.front()).size(), kSize);
}

TEST(StatServer, TakesItsNameWithIt) {
  std::optional<StatServer> server(std::in_place, [] { return "hello"; });
  const std::string name = server->name();
  EXPECT_THAT(base::local_listeners("self", name), testing::ElementsAre(name));
  server.reset();
  EXPECT_THAT(base::local_listeners("self", name), testing::IsEmpty());
}

TEST(StatServer, GoesOnWhenTheChildOfAForkDestroysItsCopy) {
  std::optional<StatServer> server(std::in_place, [] { return "hello"; });
  const std::string name = server->name();
  ASSERT_EQ(read_to_end(base::connect_locally(name)), "hello");
  const pid_t child = ::fork();
  if (child == 0) {
    server.reset();
    ::_exit(0);
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(read_to_end(base::connect_locally(name)), "hello");
}

TEST(StatServer, SurvivesAnAnswerThatRunsOutOfMemory) {
  std::atomic<bool> fails = true;
  const StatServer server(
      [&fails] { return fails.exchange(false) ? throw std::bad_alloc() : "hello"; });
  EXPECT_EQ(read_to_end(base::connect_locally(server.name())), "");
  EXPECT_EQ(read_to_end(base::connect_locally(server.name())), "hello");
}

}  // namespace
}  // namespace wv::nic
