// Work, completions and events, where rdma-core's own tests do not look.
#include <endian.h>
#include <sys/epoll.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <numeric>

#include "base/file_descriptor.hpp"
#include "ibverbs/rig.hpp"

namespace wv::test {
namespace {

using Traffic = Verbs;
using Events = Verbs;

TEST_F(Traffic, AnEmptyWriteWithImmediateTakesAReceiveWithNoList) {
  for (const ibv_qp_type type : {IBV_QPT_RC, IBV_QPT_UC}) {
    const auto [from, to] = connect(type);
    ASSERT_EQ(receive(to, {}, 77), 0);
    ibv_send_wr write = work(IBV_WR_RDMA_WRITE_WITH_IMM);
    write.wr.rdma = {};
    write.imm_data = htobe32(0x01020304);
    EXPECT_EQ(run(from, write), IBV_WC_SUCCESS);
    const ibv_wc got = next(received);
    EXPECT_EQ(
        std::tuple(got.status, got.opcode, got.wr_id, got.byte_len, got.imm_data, got.qp_num),
        std::tuple(IBV_WC_SUCCESS, IBV_WC_RECV_RDMA_WITH_IMM, 77U, 0U, write.imm_data, to->qp_num));
  }
}

TEST_F(Traffic, ListsGatherAndScatterAndInlineBytesAreTakenAtOnce) {
  const auto [from, to] = connect();
  std::iota(bytes.begin(), bytes.begin() + 5000, 0);
  ASSERT_EQ(receive(to, {part(10'000, 100), part(10'100, 4900)}), 0);
  EXPECT_EQ(run(from, work(IBV_WR_SEND), {part(0, 1500), part(1500, 3500)}), IBV_WC_SUCCESS);
  EXPECT_EQ(next(received).byte_len, 5000U);
  EXPECT_EQ(std::memcmp(bytes.data(), &bytes[10'000], 5000), 0);

  std::uint64_t word = 42;
  ibv_send_wr send = work(IBV_WR_SEND);
  send.send_flags |= IBV_SEND_INLINE;
  ASSERT_EQ(post(from, send, {{reinterpret_cast<std::uint64_t>(&word), 8, 0}}), 0);
  word = 0;  // It cannot have been taken yet, so it is sent again.
  ASSERT_EQ(receive(to, {part(20'000, 8)}), 0);
  EXPECT_EQ(next(received).status, IBV_WC_SUCCESS);
  std::memcpy(&word, &bytes[20'000], 8);
  EXPECT_EQ(word, 42U);
}

TEST_F(Traffic, PeersNameARegionByItsIova) {
  const std::uint64_t iova = (std::uint64_t{1} << 50) + at(0) % 65536;
  ibv_mr* region = ibv_reg_mr_iova(pd, bytes.data(), 64, iova, kAllRights);
  bytes[100] = 9;
  ibv_send_wr write = work(IBV_WR_RDMA_WRITE);
  write.wr.rdma = {iova + 3, region->rkey};
  EXPECT_EQ(run(connect().from, write, {part(100, 1)}), IBV_WC_SUCCESS);
  EXPECT_EQ(bytes[3], 9);
}

TEST_F(Traffic, ADatagramIsAnsweredThroughItsCompletion) {
  ibv_qp* asking = start(create(IBV_QPT_UD));
  ibv_qp* answering = start(create(IBV_QPT_UD));
  ibv_ah_attr vector = address(gid);
  ibv_ah* there = ibv_create_ah(pd, &vector);
  ASSERT_EQ(receive(answering, {part(0, 100)}), 0);
  ASSERT_EQ(receive(asking, {part(200, 100)}), 0);
  EXPECT_EQ(run(asking, datagram(there, answering->qp_num, kQueueKey + 1), {part(500, 3)}),
            IBV_WC_SUCCESS);
  EXPECT_EQ(run(asking, datagram(there, answering->qp_num), {part(500, 7)}), IBV_WC_SUCCESS);
  ibv_wc question = next(received);
  EXPECT_EQ(question.byte_len, 47U) << "the one with the wrong key is dropped";
  ibv_ah* back = ibv_create_ah_from_wc(pd, &question, reinterpret_cast<ibv_grh*>(bytes.data()), 1);
  ASSERT_NE(back, nullptr);
  EXPECT_EQ(run(answering, datagram(back, question.src_qp)), IBV_WC_SUCCESS);
  EXPECT_EQ(next(received).qp_num, asking->qp_num);
}

TEST_F(Traffic, AGroupsMembersEachGetItsDatagramsUntilTheyLeave) {
  // The last bytes are this process's own, so that tests beside this one are not heard.
  ibv_gid ipv4 = gid;
  ipv4.raw[12] = 239;
  ibv_gid infiniband = gid;
  infiniband.raw[0] = 0xff;
  for (const ibv_gid& group : {ipv4, infiniband}) {
    const auto [first, second] = connect(IBV_QPT_UD);
    for (ibv_qp* member : {first, second}) {
      ASSERT_EQ(ibv_attach_mcast(member, &group, 0), 0);
      for (int i = 0; i < 2; ++i) ASSERT_EQ(receive(member, {part(0, 100)}), 0);
    }
    ibv_ah_attr vector = address(group);
    const ibv_send_wr to_all = datagram(ibv_create_ah(pd, &vector), 0xffffff);
    EXPECT_EQ(run(first, to_all), IBV_WC_SUCCESS);
    EXPECT_EQ(next(received).qp_num, first->qp_num);
    EXPECT_EQ(next(received).qp_num, second->qp_num);
    ASSERT_EQ(ibv_detach_mcast(first, &group, 0), 0);
    EXPECT_EQ(run(first, to_all), IBV_WC_SUCCESS);
    EXPECT_EQ(next(received).qp_num, second->qp_num);
  }
}

TEST_F(Traffic, FailuresHaveTheirStatusesAndFlushWhatFollows) {
  ibv_sge unregistered = part(0, 8);
  ++unregistered.lkey;
  const auto [from, to] = connect();
  ASSERT_EQ(receive(from), 0);
  EXPECT_EQ(run(from, work(IBV_WR_SEND), {unregistered}), IBV_WC_LOC_PROT_ERR);
  EXPECT_EQ(next(received).status, IBV_WC_WR_FLUSH_ERR);
  EXPECT_EQ(state_of(from), IBV_QPS_ERR);
  EXPECT_EQ(run(from, work(IBV_WR_SEND)), IBV_WC_WR_FLUSH_ERR);
  ASSERT_EQ(receive(from), 0);
  EXPECT_EQ(next(received).status, IBV_WC_WR_FLUSH_ERR);

  rnr_retries = 1;
  EXPECT_EQ(run(connect().from, work(IBV_WR_SEND)), IBV_WC_RNR_RETRY_EXC_ERR);
  timeout = retries = 1;
  const Pair broken = connect();
  ASSERT_EQ(ibv_destroy_qp(broken.to), 0);
  EXPECT_EQ(run(broken.from, work(IBV_WR_SEND)), IBV_WC_RETRY_EXC_ERR);
}

TEST_F(Traffic, ADatagramQueuePairSendsAgainAfterASendError) {
  const auto [from, to] = connect(IBV_QPT_UD);
  ibv_ah_attr vector = address(gid);
  const ibv_send_wr send = datagram(ibv_create_ah(pd, &vector), to->qp_num);
  EXPECT_EQ(run(from, send, {{at(0), 8, mr->lkey + 1}}), IBV_WC_LOC_PROT_ERR);
  EXPECT_EQ(state_of(from), IBV_QPS_SQE);
  Change resume = change(from, IBV_QPS_RTS);
  resume.mask = IBV_QP_STATE;
  ASSERT_EQ(resume.apply(from), 0);
  ASSERT_EQ(receive(to, {part(0, 40)}), 0);
  EXPECT_EQ(run(from, send), IBV_WC_SUCCESS);
  EXPECT_EQ(next(received).status, IBV_WC_SUCCESS);
}

ibv_qp_ex* connect_for_batches(const Rig& rig) {
  ibv_qp_init_attr_ex attributes{};
  attributes.send_cq = attributes.recv_cq = rig.sent;
  attributes.cap = {4, 1, 1, 1, 16};
  attributes.qp_type = IBV_QPT_RC;
  attributes.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  attributes.pd = rig.pd;
  attributes.send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE;
  return ibv_qp_to_qp_ex(
      rig.connect(ibv_create_qp_ex(rig.context, &attributes), rig.create(IBV_QPT_RC)).from);
}

TEST_F(Traffic, AResetWaitsForABatchThatNeedsOtherVerbs) {
  ibv_qp_ex* pair = connect_for_batches(*this);
  ibv_wr_start(pair);
  std::atomic<bool> begun = false;
  std::thread resetter([&] {
    begun = true;
    EXPECT_EQ(change(&pair->qp_base, IBV_QPS_RESET).apply(&pair->qp_base), 0);
  });
  EXPECT_TRUE(eventually([&] { return begun.load(); }));
  for (int i = 0; i < 1000; ++i) {
    std::this_thread::yield();
    EXPECT_EQ(state_of(&pair->qp_base), IBV_QPS_RTS);
  }
  ibv_wr_abort(pair);
  resetter.join();
  EXPECT_EQ(state_of(&pair->qp_base), IBV_QPS_RESET);
}

TEST_F(Traffic, ABatchIsPostedWholeOrNotAtAll) {
  ibv_qp_ex* pair = connect_for_batches(*this);
  const auto write = [&](std::uint8_t first, std::uint8_t count) {
    ibv_wr_start(pair);
    for (std::uint8_t value = first; value < first + count; ++value) {
      pair->wr_id = value;
      pair->wr_flags = value + 1 == first + count ? IBV_SEND_SIGNALED : 0;
      ibv_wr_rdma_write(pair, mr->rkey, at(value));
      ibv_wr_set_inline_data(pair, &value, 1);
    }
  };
  write(10, 2);
  ibv_wr_abort(pair);
  write(20, 5);
  EXPECT_EQ(ibv_wr_complete(pair), ENOMEM);
  write(30, 4);
  EXPECT_EQ(ibv_wr_complete(pair), 0);
  EXPECT_EQ(next(sent).wr_id, 33U);
  EXPECT_EQ(std::accumulate(bytes.begin(), bytes.begin() + 40, 0), 30 + 31 + 32 + 33);
}

TEST_F(Traffic, CompletionsSurviveAResizeAndCarryTheTime) {
  ibv_cq_init_attr_ex attributes{};
  attributes.cqe = 2;
  attributes.wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP;
  ibv_cq_ex* queue = ibv_create_cq_ex(context, &attributes);
  ibv_qp_init_attr pair_shape = shape(IBV_QPT_UC);
  pair_shape.send_cq = ibv_cq_ex_to_cq(queue);
  const auto [from, to] = connect(create(pair_shape), create(IBV_QPT_UC));
  const auto clock = [&] {
    ibv_values_ex values{IBV_VALUES_MASK_RAW_CLOCK, {}};
    EXPECT_EQ(ibv_query_rt_values_ex(context, &values), 0);
    return static_cast<std::uint64_t>(values.raw_clock.tv_nsec);
  };
  const std::uint64_t before = clock();
  ibv_send_wr send = work(IBV_WR_SEND);
  for (send.wr_id = 0; send.wr_id < 5; ++send.wr_id) {
    ASSERT_EQ(receive(to), 0);
    ASSERT_EQ(post(from, send), 0);
    ASSERT_EQ(next(received).status, IBV_WC_SUCCESS);
    ASSERT_EQ(ibv_resize_cq(pair_shape.send_cq, static_cast<int>(send.wr_id) + 2), 0);
  }
  ibv_poll_cq_attr none{};
  for (std::uint64_t id = 0; id < 5; ++id) {
    ASSERT_EQ(id == 0 ? ibv_start_poll(queue, &none) : ibv_next_poll(queue), 0);
    EXPECT_EQ(queue->wr_id, id);
    // The lane may have read its clock just before the first post.
    EXPECT_GT(ibv_wc_read_completion_ts(queue), id == 0 ? 0 : before);
    EXPECT_LT(ibv_wc_read_completion_ts(queue), clock());
  }
  EXPECT_EQ(ibv_next_poll(queue), ENOENT);
  ibv_end_poll(queue);
}

TEST_F(Traffic, ThreadsShareAQueuePairAndItsCompletions) {
  constexpr std::uint64_t kThreads = 4;
  constexpr std::uint64_t kEach = 500;
  ibv_qp* pair = connect().from;
  std::atomic<std::uint64_t> completed = 0;
  const auto collect = [&] {
    ibv_wc completion{};
    if (ibv_poll_cq(sent, 1, &completion) == 1 && completion.status == IBV_WC_SUCCESS) ++completed;
  };
  ibv_send_wr add = work(IBV_WR_ATOMIC_FETCH_AND_ADD);
  add.wr.atomic = {at(0), 1, 0, mr->rkey};
  std::atomic<std::uint64_t> posted = 0;
  {
    std::vector<std::jthread> threads;
    for (std::uint64_t t = 0; t < kThreads; ++t) {
      threads.emplace_back([&] {
        for (std::uint64_t i = 0; i < kEach; ++i, ++posted) {
          eventually([&] {
            collect();
            return posted < completed + 100 && post(pair, add, {part(8, 8)}) == 0;
          });
        }
      });
    }
  }
  EXPECT_TRUE(eventually([&] { return collect(), completed == kThreads * kEach; }));
  std::uint64_t sum = 0;
  std::memcpy(&sum, bytes.data(), sizeof sum);
  EXPECT_EQ(sum, kThreads * kEach);
}

TEST_F(Traffic, WorkGoesOnWhenThePollerLeaves) {
  ibv_qp* pair = connect().from;
  ibv_wc none{};
  for (int i = 0; i < 1000; ++i) ASSERT_EQ(ibv_poll_cq(sent, 1, &none), 0);
  bytes[0] = 1;
  for (std::size_t word = 1; word <= 3; ++word) {
    ASSERT_EQ(post(pair, work(IBV_WR_RDMA_WRITE, 8 * word), {part(0, 8)}), 0);
  }
  const std::atomic_ref last(*reinterpret_cast<std::uint64_t*>(&bytes[24]));
  EXPECT_TRUE(eventually([&] { return last.load() != 0; }));
}

TEST_F(Events, OnlyASolicitedMessageWakesAQueueArmedForOne) {
  const auto [from, to] = connect();
  for (int i = 0; i < 3; ++i) ASSERT_EQ(receive(to), 0);
  ASSERT_EQ(ibv_req_notify_cq(received, 1), 0);
  ibv_send_wr send = work(IBV_WR_SEND);
  EXPECT_EQ(run(from, send), IBV_WC_SUCCESS);
  EXPECT_EQ(next(received).status, IBV_WC_SUCCESS);
  EXPECT_FALSE(readable(channel->fd));
  send.send_flags |= IBV_SEND_SOLICITED;
  ASSERT_EQ(post(from, send), 0);
  ibv_cq* queue = nullptr;
  void* own = nullptr;
  ASSERT_EQ(ibv_get_cq_event(channel, &queue, &own), 0);
  ibv_ack_cq_events(queue, 1);
  EXPECT_EQ(std::pair(queue, own),
            std::pair(received, static_cast<void*>(static_cast<Rig*>(this))));
  ASSERT_EQ(post(from, send), 0);
  for (int i = 0; i < 2; ++i) EXPECT_EQ(next(received).status, IBV_WC_SUCCESS);
  EXPECT_FALSE(readable(channel->fd)) << "one arming gives one event";
}

TEST_F(Events, EachGivesAnEdgeThoughTheLastIsUnread) {
  const auto [from, to] = connect();
  const base::FileDescriptor edges(epoll_create1(0));
  epoll_event edge{EPOLLIN | EPOLLET, {}};
  ASSERT_EQ(epoll_ctl(edges.get(), EPOLL_CTL_ADD, channel->fd, &edge), 0);
  for (int i = 0; i < 2; ++i) {
    ASSERT_EQ(receive(to), 0);
    ASSERT_EQ(ibv_req_notify_cq(received, 0), 0);
    EXPECT_EQ(run(from, work(IBV_WR_SEND)), IBV_WC_SUCCESS);
    EXPECT_EQ(epoll_wait(edges.get(), &edge, 1, kPatienceMs), 1);
  }
}

TEST_F(Events, AnOverflowFailsTheQueueAndItsQueuePair) {
  ibv_qp_init_attr attributes = shape(IBV_QPT_RC);
  attributes.send_cq = ibv_create_cq(context, 1, nullptr, nullptr, 0);
  ibv_qp* pair = connect(create(attributes), create(IBV_QPT_RC)).from;
  for (int i = 0; i <= attributes.send_cq->cqe; ++i)
    ASSERT_EQ(post(pair, work(IBV_WR_RDMA_WRITE)), 0);
  const ibv_async_event first = next_event();
  EXPECT_EQ(std::pair(first.event_type, first.element.cq),
            std::pair(IBV_EVENT_CQ_ERR, attributes.send_cq));
  EXPECT_EQ(next_event().event_type, IBV_EVENT_QP_FATAL);
  EXPECT_EQ(state_of(pair), IBV_QPS_ERR);
}

TEST_F(Events, AResponderReportsItsFirstRequestAndItsRefusal) {
  ibv_qp* from = create(IBV_QPT_RC);
  ibv_qp* to = start(create(IBV_QPT_RC), from->qp_num, IBV_QPS_RTR);
  start(from, to->qp_num);
  EXPECT_EQ(run(from, work(IBV_WR_RDMA_WRITE, bytes.size()), {part(0, 1)}), IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(next_event().event_type, IBV_EVENT_COMM_EST);
  const ibv_async_event refusal = next_event();
  EXPECT_EQ(std::pair(refusal.event_type, refusal.element.qp),
            std::pair(IBV_EVENT_QP_ACCESS_ERR, to));
}

TEST_F(Events, ADrainedQueueHoldsItsWorkUntilItResumes) {
  ibv_qp* pair = connect().from;
  Change drain = change(pair, IBV_QPS_SQD);
  drain.attributes.en_sqd_async_notify = 1;
  drain.mask |= IBV_QP_EN_SQD_ASYNC_NOTIFY;
  ASSERT_EQ(drain.apply(pair), 0);
  EXPECT_EQ(next_event().event_type, IBV_EVENT_SQ_DRAINED);
  ibv_send_wr held = work(IBV_WR_RDMA_WRITE);
  held.wr_id = 1;
  ASSERT_EQ(post(pair, held), 0);
  ASSERT_EQ(post(connect().from, work(IBV_WR_RDMA_WRITE)), 0);
  EXPECT_EQ(next(sent).wr_id, 0U);
  drain.mask = IBV_QP_STATE | IBV_QP_TIMEOUT;
  EXPECT_EQ(drain.apply(pair), 0);
  drain.attributes.qp_state = IBV_QPS_RTS;
  drain.mask = IBV_QP_STATE;
  ASSERT_EQ(drain.apply(pair), 0);
  EXPECT_EQ(next(sent).wr_id, 1U);
}

TEST_F(Events, ASharedQueueReportsItsLimitAndAQueuePairItsLastReceive) {
  ibv_srq_init_attr size{nullptr, {2, 1, 0}};
  ibv_qp_init_attr attributes = shape(IBV_QPT_RC);
  attributes.srq = ibv_create_srq(pd, &size);
  const auto [from, to] = connect(create(IBV_QPT_RC), create(attributes));
  ibv_recv_wr request{};
  ibv_recv_wr* bad = nullptr;
  for (int i = 0; i < 2; ++i) ASSERT_EQ(ibv_post_srq_recv(attributes.srq, &request, &bad), 0);
  EXPECT_EQ(ibv_post_srq_recv(attributes.srq, &request, &bad), ENOMEM);
  ibv_srq_attr wanted{8, 0, 3};
  ASSERT_EQ(ibv_modify_srq(attributes.srq, &wanted, IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT), 0);
  EXPECT_EQ(ibv_post_srq_recv(attributes.srq, &request, &bad), 0);
  EXPECT_EQ(run(from, work(IBV_WR_SEND)), IBV_WC_SUCCESS);
  const ibv_async_event low = next_event();
  EXPECT_EQ(std::pair(low.event_type, low.element.srq),
            std::pair(IBV_EVENT_SRQ_LIMIT_REACHED, attributes.srq));
  ASSERT_EQ(change(to, IBV_QPS_ERR).apply(to), 0);
  EXPECT_EQ(next_event().event_type, IBV_EVENT_QP_LAST_WQE_REACHED);
}

TEST_F(Events, DestroyingWaitsForThoseTakenAndDropsTheOthers) {
  ibv_qp* pair = start(create(IBV_QPT_UD));
  ASSERT_EQ(change(pair, IBV_QPS_ERR).apply(pair), 0);
  ibv_cq* queue = nullptr;
  void* own = nullptr;
  for (const bool take : {true, false}) {
    ASSERT_EQ(ibv_req_notify_cq(received, 0), 0);
    ASSERT_EQ(receive(pair), 0);
    ASSERT_TRUE(readable(channel->fd, kPatienceMs));
    if (take) ibv_get_cq_event(channel, &queue, &own);
  }
  ASSERT_EQ(ibv_destroy_qp(pair), 0);
  std::atomic<bool> acknowledged = false;
  const std::jthread late([&] {
    eventually([&] { return !readable(channel->fd); });
    EXPECT_NE(ibv_alloc_pd(context), nullptr) << "the wait holds up no other verb";
    acknowledged = true;
    ibv_ack_cq_events(queue, 1);
  });
  EXPECT_EQ(ibv_destroy_cq(received), 0);
  EXPECT_TRUE(acknowledged);
  EXPECT_FALSE(readable(channel->fd));
}

}  // namespace
}  // namespace wv::test
