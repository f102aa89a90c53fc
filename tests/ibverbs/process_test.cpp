// The device and its process: forks, exit, idleness, addresses and cancelled threads.
#include <arpa/inet.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/wait.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstring>
#include <functional>

#include "base/file_descriptor.hpp"
#include "ibverbs/private.h"
#include "ibverbs/rig.hpp"

namespace wv::test {
namespace {

using Process = Verbs;

// ThreadSanitizer cannot follow a fork that starts threads.
#ifndef WARPVERBS_TEST_THREAD_SANITIZER

/// Runs in a fork, and talks to its parent. Its failed expectations become its exit status.
class Child {
 public:
  explicit Child(const std::function<void(Child&)>& body) {
    std::array<int, 2> ends{};
    socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data());
    std::fflush(nullptr);
    pid_ = fork();
    line_ = base::FileDescriptor(ends[pid_ == 0 ? 0 : 1]);
    close(ends[pid_ == 0 ? 1 : 0]);
    if (pid_ != 0) return;
    body(*this);
    std::fflush(nullptr);
    _exit(testing::Test::HasFailure() ? 1 : 0);
  }

  template <class T>
  T swap(T mine) {
    EXPECT_EQ(send(line_.get(), &mine, sizeof mine, MSG_NOSIGNAL), ssize_t{sizeof mine});
    EXPECT_TRUE(readable(line_.get(), kPatienceMs) && recv(line_.get(), &mine, sizeof mine, 0) > 0);
    return mine;
  }

  bool succeeds() const {
    int status = -1;
    return waitpid(pid_, &status, 0) == pid_ && status == 0;
  }

 private:
  pid_t pid_;
  base::FileDescriptor line_;
};

/// Leaves the peer's GID in the rig.
ibv_qp* connect_over(Child& line, Rig& rig) {
  ibv_qp* pair = rig.create(IBV_QPT_RC);
  rig.gid = line.swap(rig.gid);
  rig.start(pair, line.swap(pair->qp_num));
  EXPECT_EQ(Rig::receive(pair, {rig.part(0, 1)}), 0);
  line.swap(0);
  return pair;
}

void greet(Child& line, Rig& rig) {
  rig.bytes[1] = 5;
  EXPECT_EQ(rig.run(connect_over(line, rig), rig.work(IBV_WR_SEND), {rig.part(1, 1)}),
            IBV_WC_SUCCESS);
  EXPECT_EQ(Rig::next(rig.received).status, IBV_WC_SUCCESS);
  EXPECT_EQ(rig.bytes[0], 5);
  line.swap(0);
}

void use_address(const char* address) {
  setenv("WARPVERBS_ADDRESS", address, 1);  // NOLINT(concurrency-mt-unsafe): just after a fork.
}

TEST_F(Process, AChildGetsItsOwnNicAndLeavesTheParentsAlone) {
  const auto [from, to] = connect();
  ASSERT_EQ(receive(to, {part(8, 1)}), 0);
  Child child([this, pair = from](Child& parent) {
    ibv_wc none{};
    EXPECT_EQ(post(pair, work(IBV_WR_SEND)), EIO);
    EXPECT_EQ(ibv_poll_cq(sent, 1, &none), -EIO);
    EXPECT_EQ(error_of(create(IBV_QPT_RC)), EIO);
    EXPECT_EQ(ibv_destroy_qp(pair), 0);
    EXPECT_EQ(ibv_close_device(context), 0);
    Rig own;
    EXPECT_NE(std::memcmp(&own.gid, &gid, sizeof gid), 0);
    greet(parent, own);
  });
  bytes[9] = 7;  // Now the parent's pages are copies.
  EXPECT_EQ(run(from, work(IBV_WR_SEND), {part(9, 1)}), IBV_WC_SUCCESS);
  EXPECT_EQ(next(received).status, IBV_WC_SUCCESS);
  EXPECT_EQ(bytes[8], 7);
  greet(child, *this);
  EXPECT_TRUE(child.succeeds());
}

TEST_F(Process, SeveralShareAnAddressAndReachEachOthersQueuePair1) {
  std::array<char, INET_ADDRSTRLEN> address{};
  gid.raw[13] ^= 0x80;  // Like the private one, it is no other test's.
  inet_ntop(AF_INET, &gid.raw[12], address.data(), address.size());
  const auto talk = [](Child& line, std::uint32_t offset) {
    Rig rig;
    ibv_qp_init_attr shape = rig.shape(IBV_QPT_UD);
    ibv_qp* management = rig.start(wv_create_management_qp(rig.pd, &shape));
    EXPECT_EQ(error_of(wv_create_management_qp(rig.pd, &shape)), EBUSY);
    EXPECT_EQ(management->qp_num, offset << 19 | 1);
    EXPECT_EQ(Rig::receive(management, {rig.part(100, 40)}), 0);
    const std::uint32_t peer = wv_management_qp_number(line.swap(rig.create(IBV_QPT_RC)->qp_num));
    ibv_ah_attr vector = Rig::address(rig.gid);
    EXPECT_EQ(rig.run(management, rig.datagram(ibv_create_ah(rig.pd, &vector), peer, 0x80010000)),
              IBV_WC_SUCCESS);
    EXPECT_EQ(Rig::next(rig.received).src_qp, peer);
    greet(line, rig);
  };
  const Child first([&](Child&) {
    use_address(address.data());
    const Rig takes_the_standard_port;
    Child second([&](Child& line) { talk(line, 1); });
    talk(second, 0);
    EXPECT_TRUE(second.succeeds());
  });
  EXPECT_TRUE(first.succeeds());
}

TEST_F(Process, AWriteIsAcknowledgedThoughItsTargetExitsAtOnce) {
  const auto write_to_peer = [](Child& line, Rig& rig) {
    ibv_qp* pair = rig.create(IBV_QPT_RC);
    rig.gid = line.swap(rig.gid);
    rig.start(pair, line.swap(pair->qp_num));
    ibv_send_wr write = rig.work(IBV_WR_RDMA_WRITE);
    write.wr.rdma = line.swap(write.wr.rdma);
    rig.bytes[8] = 1;
    return [&rig, pair, write] { return rig.run(pair, write, {rig.part(8, 8)}); };
  };
  const auto wait_for_peer = [](Rig& rig) {
    const std::atomic_ref word(*reinterpret_cast<std::uint64_t*>(rig.bytes.data()));
    ibv_wc none{};
    EXPECT_TRUE(eventually([&] { return ibv_poll_cq(rig.received, 1, &none) + word.load() != 0; }));
  };
  Child child([&](Child& parent) {
    Rig own;
    // Having just written, it holds the acknowledgement back for another write to ride on.
    EXPECT_EQ(write_to_peer(parent, own)(), IBV_WC_SUCCESS);
    wait_for_peer(own);
    std::exit(HasFailure() ? 1 : 0);  // NOLINT(concurrency-mt-unsafe)
  });
  timeout = 17;
  const auto write = write_to_peer(child, *this);
  wait_for_peer(*this);
  EXPECT_EQ(write(), IBV_WC_SUCCESS);
  EXPECT_TRUE(child.succeeds());
}

TEST_F(Process, AnExitFromASignalHandlerEndsAProgramThatPolls) {
  for (int i = 0; i < 5; ++i) {
    const Child child([](Child&) {
      const Rig own;
      // NOLINTNEXTLINE(concurrency-mt-unsafe, bugprone-signal-handler): many programs do it.
      std::signal(SIGVTALRM, [](int) { std::exit(0); });
      alarm(kPatienceMs / 1000);
      ibv_req_notify_cq(own.received, 0);  // Then polling never yields, and is mostly in the lane.
      const itimerval soon{{}, {0, 2000}};
      setitimer(ITIMER_VIRTUAL, &soon, nullptr);
      for (ibv_wc none{};;) ibv_poll_cq(own.received, 1, &none);
    });
    EXPECT_TRUE(child.succeeds());
  }
}

TEST_F(Process, UnreliableSendsWaitForAPeerOnThisHostToCatchUp) {
  // A socket that takes one packet a turn stands for the peer, and so is always behind.
  gid.raw[13] ^= 0x80;
  const base::FileDescriptor peer(socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK, 0));
  sockaddr_in name{AF_INET, htons(4791), {}, {}};
  std::memcpy(&name.sin_addr, &gid.raw[12], 4);
  const int as_the_nic_asks = 4 << 20;
  setsockopt(peer.get(), SOL_SOCKET, SO_RCVBUF, &as_the_nic_asks, sizeof as_the_nic_asks);
  ASSERT_EQ(bind(peer.get(), reinterpret_cast<sockaddr*>(&name), sizeof name), 0);
  ibv_qp* pair = start(create(IBV_QPT_UC), 0x11);
  constexpr int kMessages = 60;
  for (int i = 0; i < kMessages; ++i)
    ASSERT_EQ(post(pair, work(IBV_WR_SEND), {part(0, 1 << 18)}), 0);
  int packets = 0;
  EXPECT_TRUE(eventually([&] {
    ibv_wc none{};
    ibv_poll_cq(received, 1, &none);
    if (recv(peer.get(), &none, 1, 0) == 1) ++packets;
    return packets == kMessages * 256;
  })) << packets;
}

TEST_F(Process, AnAddressThatTheHostLacksFailsTheOpen) {
  const Child child([](Child&) {
    use_address("203.0.113.9");
    EXPECT_EQ(error_of(Rig::open()), ENODEV);
  });
  EXPECT_TRUE(child.succeeds());
}

// ThreadSanitizer also has a thread of its own, which never rests.
TEST_F(Process, WakesForNothingWhileIdle) {
  const auto [from, to] = connect();
  ASSERT_EQ(receive(to), 0);
  ASSERT_EQ(run(from, work(IBV_WR_RDMA_WRITE)), IBV_WC_SUCCESS);
  const auto usage = [] {
    rusage all{};
    getrusage(RUSAGE_SELF, &all);
    return std::pair(all.ru_nvcsw + all.ru_nivcsw, std::clock());
  };
  EXPECT_TRUE(eventually([&] {
    const auto [switches, time] = usage();
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    return usage().first - switches <= 1 && usage().second - time < CLOCKS_PER_SEC / 1000;
  }));
}

TEST_F(Process, MostlySleepsWhileASendWaitsForItsReceive) {
  const auto [from, to] = connect();
  ASSERT_EQ(post(from, work(IBV_WR_SEND)), 0);
  EXPECT_TRUE(eventually([] {
    const std::clock_t time = std::clock();
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    return std::clock() - time < CLOCKS_PER_SEC / 40;
  }));
  ASSERT_EQ(receive(to), 0);
  EXPECT_EQ(next(sent).status, IBV_WC_SUCCESS);
}

#endif

TEST_F(Process, AThreadIsCancelledOnlyWhereItWaitsForAnEvent) {
  pthread_t thread{};
  const auto body = [](void* argument) -> void* {
    Rig& rig = *static_cast<Rig*>(argument);
    pthread_cancel(pthread_self());
    ibv_wc none{};
    ibv_poll_cq(rig.sent, 1, &none);
    ibv_dereg_mr(ibv_reg_mr(rig.pd, rig.bytes.data(), 1, 0));
    rig.bytes[0] = 1;
    ibv_async_event event;
    ibv_get_async_event(rig.context, &event);
    return nullptr;
  };
  ASSERT_EQ(pthread_create(&thread, nullptr, body, static_cast<Rig*>(this)), 0);
  void* result = nullptr;
  pthread_join(thread, &result);
  EXPECT_EQ(result, PTHREAD_CANCELED);  // NOLINT(performance-no-int-to-ptr)
  EXPECT_EQ(bytes[0], 1);
  EXPECT_EQ(run(connect().from, work(IBV_WR_RDMA_WRITE)), IBV_WC_SUCCESS);
}

TEST_F(Process, ClosingTheDeviceTakesItsMemoryFromPeers) {
  timeout = 14;
  retries = 0;
  ibv_qp* pair = create(IBV_QPT_RC);
  ibv_send_wr write{};
  {
    const Rig gone;
    ibv_qp* peer = gone.start(gone.create(IBV_QPT_RC), pair->qp_num);
    start(pair, peer->qp_num);
    write = gone.work(IBV_WR_RDMA_WRITE);
  }
  EXPECT_EQ(run(pair, write, {part(0, 8)}), IBV_WC_RETRY_EXC_ERR);
}

TEST(Helpers, NameAndConvert) {
  EXPECT_STREQ(ibv_wc_status_str(IBV_WC_RNR_RETRY_EXC_ERR), "RNR retry counter exceeded");
  EXPECT_STREQ(ibv_event_type_str(IBV_EVENT_QP_LAST_WQE_REACHED), "last WQE reached");
  EXPECT_STREQ(ibv_port_state_str(IBV_PORT_ACTIVE), "active");
  EXPECT_STREQ(ibv_node_type_str(IBV_NODE_UNKNOWN), "unknown");
  EXPECT_EQ(ibv_rate_to_mult(IBV_RATE_40_GBPS), 16);
  EXPECT_EQ(ibv_rate_to_mbps(IBV_RATE_100_GBPS), 103125);
  EXPECT_EQ(ibv_rate_to_mbps(IBV_RATE_MAX), -1);
  EXPECT_EQ(mult_to_ibv_rate(2), IBV_RATE_5_GBPS);
  EXPECT_EQ(mbps_to_ibv_rate(425000), IBV_RATE_400_GBPS);
  EXPECT_EQ(mbps_to_ibv_rate(1), IBV_RATE_MAX);
}

}  // namespace
}  // namespace wv::test
