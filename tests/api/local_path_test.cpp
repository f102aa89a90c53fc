// The local path through shared memory: when it is chosen, and what it leaves behind.
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <deque>
#include <fstream>
#include <functional>
#include <optional>

#include "api/fixture.hpp"
#include "base/file_descriptor.hpp"
#include "base/temporary_folder.hpp"
#include "link/local_socket.hpp"
#include "support/idle_child.hpp"

namespace wv::test {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

constexpr Place kLocalCpuOnHost{"cpu_on_host", kCpu, MemoryKind::host, true};
constexpr Place kLocalDeviceOnGpu{"device_on_gpu", kThread, MemoryKind::gpu, true};
constexpr Place kLocalStream{"gpu_memory", kBlock, MemoryKind::gpu, true};

#define WV_ON_LOCAL(suite, ...)                                        \
  INSTANTIATE_TEST_SUITE_P(Local, suite, testing::Values(__VA_ARGS__), \
                           testing::PrintToStringParamName())
WV_ON_LOCAL(Transfers, kLocalCpuOnHost, kLocalDeviceOnGpu);
WV_ON_LOCAL(Visibility, kLocalCpuOnHost, kLocalDeviceOnGpu);
WV_ON_LOCAL(Statuses, kLocalCpuOnHost, kLocalDeviceOnGpu);
WV_ON_LOCAL(Batches, kLocalDeviceOnGpu);
WV_ON_LOCAL(Streams, kLocalStream);
WV_ON_LOCAL(Triggers, kLocalStream);

Layout on_path(Path path) {
  Layout layout;
  layout.settings.path = path;
  layout.settings.device = "none";  // Whatever devices this host has.
  return layout;
}

/// Mappings of rings in this process. One between two of its own NICs counts twice.
std::size_t mapped_rings() {
  std::ifstream maps("/proc/self/maps");
  std::size_t count = 0;
  for (std::string line; std::getline(maps, line);) {
    count += line.find("warpverbs-ring") != std::string::npos ? 1 : 0;
  }
  return count;
}

using LocalPath = ApiTest;

TEST_F(LocalPath, IsChosenByItselfAndKeepsTheDataOffTheSocket) {
  const Sweep sweep;
  Pair pair(gpu(), with_room_for(sweep, on_path(Path::automatic)));
  const std::uint64_t calls = pair.a.nic.counters().send_calls;
  EXPECT_TRUE(exchange(pair, kCpu, sweep));
  for (const Side* side : {&pair.a, &pair.b}) {
    EXPECT_EQ(side->queue.info().path, Path::local);
    EXPECT_THAT(side->queue.info().path_reason, HasSubstr("on this host"));
  }
  // A probe may be answered late.
  EXPECT_LT(pair.a.nic.counters().send_calls - calls, pair.a.queue.counters().packets_sent / 20);
}

TEST_F(LocalPath, GivesWayToAnEndThatKeepsToRoceAndSaysWhy) {
  Layout faulty = on_path(Path::automatic);
  faulty.settings.set("faults", "duplicate=0.1");
  Layout captured = on_path(Path::automatic);
  const TemporaryFolder folder;
  captured.settings.capture = folder / "packets.pcap";
  for (const auto& [layout, why] : {std::pair(on_path(Path::roce), "it was asked for"),
                                    std::pair(faulty, "WARPVERBS_FAULTS is set"),
                                    std::pair(captured, "WARPVERBS_CAPTURE is set")}) {
    Pair pair(gpu(), on_path(Path::automatic), layout);
    EXPECT_EQ(pair.a.queue.info().path, Path::roce);
    EXPECT_EQ(pair.b.queue.info().path, Path::roce);
    EXPECT_THAT(pair.a.queue.info().path_reason, HasSubstr("the peer takes no shared memory"));
    EXPECT_THAT(pair.b.queue.info().path_reason, HasSubstr(why));
    EXPECT_EQ(Queues(pair).run(op::write(pair.a.peer.target, Span())), Status::ok);
  }
}

TEST_F(LocalPath, IfForcedIsRefusedWithTheCauseAndLeavesTheQueueUsable) {
  Side side(gpu(), on_path(Path::local), 1);
  Side on_roce(gpu(), on_path(Path::roce), 2);
  Side willing(gpu(), on_path(Path::automatic), 3);
  const Address address = willing.queue.address();
  auto wrong_token = address.extension();
  wrong_token.token ^= 1U << 31;
  for (const auto& refused :
       {std::pair(on_roce.queue.address(), "WARPVERBS_PATH=roce"),
        std::pair(Address(address.roce()), "not warpverbs"),
        std::pair(Address(address.roce(), wrong_token), "no longer exists"),
        std::pair(willing.nic.create_queue().address(), "no longer exists")}) {
    EXPECT_THAT([&] { side.queue.connect(refused.first); }, is_refused_with(refused.second));
  }
  connect(side.queue, willing.queue);
  EXPECT_EQ(side.queue.info().path, Path::local);
}

TEST_F(LocalPath, JoinsQueuesOfOneNicOnAnyLanes) {
  Layout layout = on_path(Path::local);
  layout.settings.lanes = 2;
  Side side(gpu(), layout, 1);
  Queue other = side.nic.create_queue();
  Queue looped = side.nic.create_queue();
  connect(side.queue, other);
  looped.connect(looped.address());
  std::size_t at = 0;
  for (Queue* queue : {&side.queue, &other, &looped}) {
    const Ticket ticket = queue->write(side.target.remote().subspan(at), side.source.span(0, 9000));
    EXPECT_EQ(queue->wait(ticket), Status::ok);
    side.expect(std::exchange(at, at + 9000), 9000, side.seed, 0, "the write");
  }
  EXPECT_TRUE(no(side.differences()));
}

TEST_F(LocalPath, SharesOneRingEachWayAmongQueuesThatOverfillItAndFreesItWithThem) {
  constexpr std::size_t kQueues = 32;
  constexpr std::size_t kEach = 200'000;
  Layout layout = on_path(Path::local);
  layout.size = kQueues * kEach;
  Pair pair(gpu(), layout);
  std::deque<Queues> all;
  for (std::size_t i = 0; i < kQueues; ++i) all.emplace_back(pair);
  EXPECT_EQ(mapped_rings(), 4U);
  const auto lost = [&] {
    return pair.a.nic.counters().send_errors + pair.b.nic.counters().send_errors;
  };
  // A reader that the scheduler stops for long enough does lose packets, so it may take a few
  // tries.
  EXPECT_TRUE(eventually([&] {
    const std::uint64_t before = lost();
    for (std::size_t i = 0; i < kQueues; ++i) {
      all[i].a.write(pair.a.peer.target.subspan(i * kEach), pair.a.source.span(i * kEach, kEach));
      all[i].a.read(pair.a.target.span(i * kEach, kEach),
                    pair.a.peer.source.subspan(i * kEach, kEach));
    }
    for (Queues& queues : all) EXPECT_EQ(queues.a.wait_all(), Status::ok);
    return lost() == before;
  }));
  pair.a.expect(0, layout.size, pair.b.seed, 0, "the reads");
  pair.b.expect(0, layout.size, pair.a.seed, 0, "the writes");
  EXPECT_TRUE(no(pair.differences()));

  all.clear();
  pair.a.queue = {};
  pair.b.queue = {};
  EXPECT_TRUE(eventually([] { return mapped_rings() == 0; }));
}

TEST(ForkedChild, KeepsNeitherTheNicsPortNorItsName) {
  Settings settings = on_path(Path::local).settings;
  settings.address = "127.0.70.1";  // Where no other test takes the port in between.
  settings.lanes = 2;
  std::optional<Nic> nic(std::in_place, settings);
  settings.ports = {nic->info().port, nic->info().port};
  const IdleChild child;
  nic.reset();
  nic.emplace(settings);
  Queue queue = nic->create_queue();
  Queue peer = nic->create_queue();
  queue.connect(peer.address());
  EXPECT_EQ(queue.info().path, Path::local);
}

TEST(ForkedChild, DoesNotMakeAPeerKeepARing) {
  Nic nic(on_path(Path::local).settings);
  Queue queue = nic.create_queue();
  const Queue peer = nic.create_queue();
  queue.connect(peer.address());
  ASSERT_EQ(mapped_rings(), 2U);
  const IdleChild child;
  queue = {};
  EXPECT_TRUE(eventually([] { return mapped_rings() == 0; }));
}

/// A child process with one queue and a target, which lives until it is killed.
class ForkedPeer {
 public:
  static constexpr std::size_t kSize = 1U << 22;

  /// Call it while this process has no other thread.
  explicit ForkedPeer(const std::function<void()>& prepare = [] {}) {
    std::array<int, 2> ends{};
    ::socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data());
    child_ = ::fork();
    socket_ = base::FileDescriptor(ends[child_ == 0 ? 1 : 0]);
    ::close(ends[child_ == 0 ? 0 : 1]);
    if (child_ == 0) serve(prepare);
  }
  ForkedPeer(const ForkedPeer&) = delete;
  ForkedPeer& operator=(const ForkedPeer&) = delete;
  ~ForkedPeer() { kill(); }

  /// Returns the other process's target.
  RemoteSpan connect(Queue& queue, RemoteSpan target = {}) {
    Card card{.source = {}, .target = target, .signals = {}};
    queue.address().to_string().copy(card.address.data(), card.address.size() - 1);
    trade(card);
    queue.connect(Address::parse(card.address.data()));
    const RemoteSpan theirs = card.target;
    trade(card);  // Both are connected.
    return theirs;
  }

  void kill() {
    if (child_ <= 0) return;
    ::kill(child_, SIGKILL);
    ::waitpid(std::exchange(child_, 0), nullptr, 0);
  }

 private:
  void trade(Card& card) {
    if (::send(socket_.get(), &card, sizeof card, MSG_NOSIGNAL) != sizeof card ||
        ::recv(socket_.get(), &card, sizeof card, 0) != sizeof card) {
      throw std::runtime_error("the other process has gone");
    }
  }

  [[noreturn]] void serve(const std::function<void()>& prepare) noexcept {
    try {
      prepare();
      Nic nic(on_path(Path::automatic).settings);
      std::vector<std::byte> bytes(kSize);
      const Region target = nic.register_memory(bytes.data(), bytes.size());
      Queue queue = nic.create_queue();
      connect(queue, target.remote());
      link::readable_by(socket_.get(), std::chrono::steady_clock::now() + patience());
    } catch (const std::exception&) {
      ::_exit(1);
    }
    ::_exit(0);
  }

  pid_t child_ = 0;
  base::FileDescriptor socket_;
};

TEST(LocalPeer, ThatIsKilledInMidTransferGivesAnErrorAndLeavesNoMemory) {
  ForkedPeer peer;
  Nic nic(on_path(Path::local).settings);
  std::vector<std::byte> bytes(ForkedPeer::kSize);
  const Region source = nic.register_memory(bytes.data(), bytes.size());
  Queue queue = nic.create_queue({.peer_timeout = 2s});
  const RemoteSpan target = peer.connect(queue);
  const Ticket first = queue.write(target, source.span());
  for (int i = 0; i < 500; ++i) queue.write(target, source.span());
  ASSERT_EQ(queue.wait(first), Status::ok);
  EXPECT_EQ(mapped_rings(), 2U);

  peer.kill();
  queue.write(target, source.span());
  EXPECT_EQ(queue.wait_all(), Status::peer_dead);
  queue = {};
  EXPECT_TRUE(eventually([] { return mapped_rings() == 0; }));
}

constexpr uid_t kOtherUser = 65534;

bool can_change_user() {
  const uid_t self = ::geteuid();
  return self != kOtherUser && ::seteuid(kOtherUser) == 0 && ::seteuid(self) == 0;
}

TEST(LocalPeer, OfAnotherUserGetsNoMemoryAndIsReachedOnRoce) {
  if (!can_change_user()) GTEST_SKIP() << "needs root";
  ForkedPeer peer([] {
    if (::setuid(kOtherUser) != 0) ::_exit(1);
  });
  Nic nic(on_path(Path::automatic).settings);
  Queue queue = nic.create_queue();
  EXPECT_EQ(queue.wait(queue.write(peer.connect(queue), Span())), Status::ok);
  EXPECT_THAT(queue.info().path_reason, HasSubstr("another user"));
  EXPECT_EQ(mapped_rings(), 0U);
}

TEST(LocalPeer, OfAnotherUserIsHungUpOnUnheard) {
  if (!can_change_user()) GTEST_SKIP() << "needs root";
  Nic nic(on_path(Path::local).settings);
  const Queue queue = nic.create_queue();
  const std::string name = "warpverbs/local/1/127.0.0.1:" + std::to_string(nic.info().port);
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  const std::size_t size =
      offsetof(sockaddr_un, sun_path) + 1 + name.copy(&address.sun_path[1], 99);
  const base::FileDescriptor socket(::socket(AF_UNIX, SOCK_SEQPACKET, 0));
  // Unlike `seteuid`, the system call leaves the threads of the NIC as they are.
  const uid_t self = ::geteuid();
  ASSERT_EQ(::syscall(SYS_setresuid, -1, kOtherUser, -1), 0);
  const int result = ::connect(socket.get(), reinterpret_cast<sockaddr*>(&address), size);
  ASSERT_EQ(::syscall(SYS_setresuid, -1, self, -1), 0);
  ASSERT_EQ(result, 0);
  EXPECT_TRUE(link::readable_by(socket.get(), std::chrono::steady_clock::now() + patience()));
}

}  // namespace
}  // namespace wv::test
