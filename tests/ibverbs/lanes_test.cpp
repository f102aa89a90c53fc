// The device on a machine with many cores, where it has several lanes.
#include <algorithm>
#include <numeric>
#include <set>

#include "ibverbs/adapter.hpp"
#include "ibverbs/engine.hpp"
#include "ibverbs/rig.hpp"
#include "support/many_cores.hpp"

namespace wv::test {
namespace {

/// The cores come first, since the device starts with the process's first context.
class Lanes : public testing::Test, ManyCores, public Rig {
 protected:
  void SetUp() override {
    if (ibverbs::Adapter::get().lanes() < 4)
      GTEST_SKIP() << "the device has started with few lanes";
  }

  static std::uint32_t lane_of(const ibv_qp* pair) {
    return ibverbs::Adapter::get().lane_of(pair->qp_num);
  }

  static std::uint64_t packets_received_by(ibv_qp* native) {
    const ibverbs::QueuePair& pair = ibverbs::QueuePair::of(native);
    const nic::Progress::Hold lane(pair.progress);
    return pair.engine->sample().counters.packets_received;
  }

  ibv_cq* new_queue() const { return ibv_create_cq(context, 256, nullptr, nullptr, 0); }
  ibv_qp* create_on(ibv_cq* sends, ibv_cq* receives, ibv_qp_type type = IBV_QPT_RC) const {
    ibv_qp_init_attr attributes = shape(type);
    attributes.send_cq = sends;
    attributes.recv_cq = receives;
    return create(attributes);
  }
  ibv_qp* create_apart(ibv_qp_type type = IBV_QPT_RC) const {
    ibv_cq* queue = new_queue();
    return create_on(queue, queue, type);
  }
};

TEST_F(Lanes, ConnectionsFollowTheirCompletionQueuesAndTheOthersStayOnTheFirst) {
  std::set<std::uint32_t> lanes;
  for (int i = 0; i < 4; ++i) {
    const ibv_qp* pair = create_apart();
    lanes.insert(lane_of(pair));
    EXPECT_EQ(lane_of(create_on(new_queue(), pair->send_cq)), lane_of(pair));
    EXPECT_EQ(lane_of(create_apart(i % 2 == 0 ? IBV_QPT_UD : IBV_QPT_UC)), 0U);
  }
  EXPECT_EQ(lanes.size(), 4U);
}

TEST_F(Lanes, ConnectionsThatOverflowTheFirstLeaveRoomForDatagrams) {
  ibv_qp_init_attr small = shape(IBV_QPT_UD);
  small.cap = {1, 1, 1, 1, 0};
  ASSERT_NE(create(small), nullptr);
  small.qp_type = IBV_QPT_RC;
  for (int made = 0; lane_of(create(small)) == 0; ++made) ASSERT_LT(made, 4096);
  small.qp_type = IBV_QPT_UD;
  for (int made = 0; made < 1000; ++made) ASSERT_NE(create(small), nullptr) << made;
}

TEST_F(Lanes, ThatTakeTurnsSendAHeldAcknowledgementBeforeAQueuePairEnds) {
  ASSERT_NE(ibv_alloc_mw(pd, IBV_MW_TYPE_1), nullptr);
  const Pair busy = connect(create_apart(), create_apart());
  for (int round = 0; round < 10; ++round) {
    const Pair pair = connect(create_apart(), create_apart());
    ASSERT_EQ(post(busy.from, work(IBV_WR_RDMA_WRITE, 100'000), {part(4096, 90'000)}), 0);
    // Having sent a request, the target holds its acknowledgement for the next.
    ASSERT_EQ(post(pair.to, work(IBV_WR_RDMA_WRITE, 64), {part(0, 8)}), 0);
    ASSERT_EQ(next(pair.to->send_cq).status, IBV_WC_SUCCESS);
    const std::uint64_t before = packets_received_by(pair.to);
    ASSERT_EQ(post(pair.from, work(IBV_WR_RDMA_WRITE, 128), {part(0, 8)}), 0);
    ASSERT_TRUE(eventually([&] { return packets_received_by(pair.to) != before; }));
    ASSERT_EQ(ibv_destroy_qp(pair.to), 0);
    // And one that is only unread completes its request before a flush.
    ASSERT_EQ(change(pair.from, IBV_QPS_ERR).apply(pair.from), 0);
    EXPECT_EQ(next(pair.from->send_cq).status, IBV_WC_SUCCESS);
    ASSERT_EQ(next(busy.from->send_cq).status, IBV_WC_SUCCESS);
  }
}

TEST_F(Lanes, FillOneCompletionQueueTogether) {
  constexpr std::uint32_t kLength = 20'000;
  constexpr std::size_t kPairs = 3;
  constexpr std::size_t kEach = 40;
  std::iota(bytes.begin(), bytes.begin() + kLength + kEach, 1);
  ibv_cq* shared = new_queue();
  std::vector<Pair> pairs;
  std::set<std::uint32_t> lanes;
  const std::array apart{create_apart(), create_apart(), create_apart()};
  for (std::size_t i = kPairs; i-- > 0;) {
    pairs.push_back(connect(create_on(shared, apart.at(i)->send_cq), create_apart()));
    lanes.insert(lane_of(pairs.back().from));
  }
  EXPECT_GT(lanes.size(), 1U);
  for (std::size_t i = 0; i < kEach * kPairs; ++i) {
    ibv_send_wr request = work(IBV_WR_RDMA_WRITE, (2 + i % kPairs) * kLength);
    request.wr_id = i;
    ASSERT_EQ(post(pairs[i % kPairs].from, request, {part(i / kPairs, kLength)}), 0);
  }
  std::array<std::size_t, kPairs> done{};
  for (std::size_t i = 0; i < kEach * kPairs; ++i) {
    const ibv_wc completion = next(shared);
    ASSERT_EQ(completion.status, IBV_WC_SUCCESS);
    ASSERT_EQ(completion.wr_id / kPairs, done.at(completion.wr_id % kPairs)++);
  }
  ASSERT_EQ(ibv_resize_cq(shared, 512), 0);
  for (std::size_t i = 0; i < kPairs; ++i) {
    EXPECT_TRUE(
        std::equal(&bytes[kEach - 1], &bytes[kEach - 1 + kLength], &bytes[(2 + i) * kLength]));
  }
}

TEST_F(Lanes, AWindowThatOneBindsAndUnbindsOpensAndClosesOnAnother) {
  const Pair owner = connect(create_apart(), create_apart());
  const Pair user = connect(create_apart(), create_apart());
  ASSERT_NE(lane_of(owner.from), lane_of(user.to));
  ibv_mw* window = ibv_alloc_mw(pd, IBV_MW_TYPE_1);
  ibv_send_wr write = work(IBV_WR_RDMA_WRITE, 64);
  for (const std::uint64_t size : {64, 0}) {
    ibv_mw_bind binding{0, IBV_SEND_SIGNALED, {mr, at(64), size, IBV_ACCESS_REMOTE_WRITE}};
    ASSERT_EQ(ibv_bind_mw(owner.from, window, &binding), 0);
    ASSERT_EQ(next(owner.from->send_cq).status, IBV_WC_SUCCESS);
    if (size != 0) write.wr.rdma.rkey = window->rkey;
    ASSERT_EQ(post(user.from, write, {part(0, 64)}), 0);
    EXPECT_EQ(next(user.from->send_cq).status, size != 0 ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR);
  }
}

}  // namespace
}  // namespace wv::test
