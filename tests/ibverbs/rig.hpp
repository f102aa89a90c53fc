// An open device and queue pairs on it, through nothing but the verbs.
#pragma once

#include <gtest/gtest.h>
#include <infiniband/verbs.h>
#include <poll.h>

#include <chrono>
#include <cstdint>
#include <thread>
#include <vector>

#undef ibv_reg_mr  // The macro mixes enumerations, which C++20 deprecates.

namespace wv::test {

inline constexpr unsigned kAllRights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                                       IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
inline constexpr std::uint32_t kQueueKey = 0x1234;
inline constexpr int kPatienceMs = 20'000;

/// The `errno` of a verb that makes something, or zero if it did.
inline int error_of(const void* made) { return made == nullptr ? errno : 0; }

template <class Condition>
bool eventually(Condition condition) {
  const auto limit = std::chrono::steady_clock::now() + std::chrono::milliseconds(kPatienceMs);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > limit) return false;
    std::this_thread::yield();
  }
  return true;
}

inline bool readable(int descriptor, int milliseconds = 0) {
  pollfd wanted{descriptor, POLLIN, 0};
  return ::poll(&wanted, 1, milliseconds) == 1;
}

/// Closing the device ends all that a test has made.
struct Rig {
  struct Pair {
    ibv_qp* from;
    ibv_qp* to;
  };
  struct Change {
    ibv_qp_attr attributes;
    int mask;
    int apply(ibv_qp* pair) { return ibv_modify_qp(pair, &attributes, mask); }
  };

  static ibv_context* open() {
    ibv_device** list = ibv_get_device_list(nullptr);
    ibv_context* context = ibv_open_device(list[0]);
    ibv_free_device_list(list);
    return context;
  }

  Rig() { ibv_query_gid(context, 1, 1, &gid); }
  Rig(const Rig&) = delete;
  Rig& operator=(const Rig&) = delete;
  ~Rig() { ibv_close_device(context); }

  ibv_qp_init_attr shape(ibv_qp_type type) const {
    return {nullptr, sent, received, nullptr, {64, 64, 2, 2, 64}, type, 0};
  }
  ibv_qp* create(ibv_qp_init_attr attributes) const { return ibv_create_qp(pd, &attributes); }
  ibv_qp* create(ibv_qp_type type) const { return create(shape(type)); }

  static ibv_ah_attr address(const ibv_gid& to) { return {{to, 0, 1, 64, 0}, 0, 0, 0, 0, 1, 1}; }

  /// The usual way into a state.
  Change change(const ibv_qp* pair, ibv_qp_state state, std::uint32_t peer = 0) const {
    ibv_qp_attr all{};
    all.qp_state = state;
    all.path_mtu = IBV_MTU_1024;
    all.qkey = kQueueKey;
    all.dest_qp_num = peer;
    all.qp_access_flags = kAllRights;
    all.ah_attr = address(gid);
    all.max_rd_atomic = all.max_dest_rd_atomic = 4;
    all.min_rnr_timer = all.port_num = 1;
    all.timeout = timeout;
    all.retry_cnt = retries;
    all.rnr_retry = rnr_retries;
    const bool datagram = pair->qp_type == IBV_QPT_UD;
    const bool reliable = pair->qp_type == IBV_QPT_RC;
    int mask = IBV_QP_STATE;
    if (state == IBV_QPS_INIT) {
      mask |= IBV_QP_PKEY_INDEX | IBV_QP_PORT | (datagram ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
    } else if (state == IBV_QPS_RTR && !datagram) {
      mask |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
      if (reliable) mask |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    } else if (state == IBV_QPS_RTS) {
      mask |= IBV_QP_SQ_PSN;
      if (reliable)
        mask |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
    }
    return {all, mask};
  }

  ibv_qp* start(ibv_qp* pair, std::uint32_t peer = 0, ibv_qp_state last = IBV_QPS_RTS) const {
    for (int state = IBV_QPS_INIT; state <= last; ++state) {
      EXPECT_EQ(change(pair, static_cast<ibv_qp_state>(state), peer).apply(pair), 0);
    }
    return pair;
  }
  Pair connect(ibv_qp* from, ibv_qp* to) const {
    return {start(from, to->qp_num), start(to, from->qp_num)};
  }
  Pair connect(ibv_qp_type type = IBV_QPT_RC) const { return connect(create(type), create(type)); }

  static ibv_qp_state state_of(ibv_qp* pair) {
    ibv_qp_attr attributes{};
    ibv_qp_init_attr made{};
    EXPECT_EQ(ibv_query_qp(pair, &attributes, IBV_QP_STATE, &made), 0);
    return attributes.qp_state;
  }

  std::uint64_t at(std::size_t offset) const {
    return reinterpret_cast<std::uint64_t>(bytes.data()) + offset;
  }
  ibv_sge part(std::size_t offset, std::uint32_t size) const {
    return {at(offset), size, mr->lkey};
  }

  /// Signalled, and aimed at `offset` if it has a target.
  ibv_send_wr work(ibv_wr_opcode opcode, std::size_t offset = 0) const {
    ibv_send_wr request{};
    request.opcode = opcode;
    request.send_flags = IBV_SEND_SIGNALED;
    request.wr.rdma = {at(offset), mr->rkey};
    return request;
  }
  ibv_send_wr datagram(ibv_ah* handle, std::uint32_t to, std::uint32_t key = kQueueKey) const {
    ibv_send_wr request = work(IBV_WR_SEND);
    request.wr.ud = {handle, to, key};
    return request;
  }
  static int post(ibv_qp* pair, ibv_send_wr request, std::vector<ibv_sge> list = {}) {
    request.sg_list = list.data();
    request.num_sge = static_cast<int>(list.size());
    ibv_send_wr* bad = nullptr;
    const int code = ibv_post_send(pair, &request, &bad);
    EXPECT_EQ(bad, code == 0 ? nullptr : &request);
    return code;
  }
  static int receive(ibv_qp* pair, std::vector<ibv_sge> list = {}, std::uint64_t id = 0) {
    ibv_recv_wr request{id, nullptr, list.data(), static_cast<int>(list.size())};
    ibv_recv_wr* bad = nullptr;
    return ibv_post_recv(pair, &request, &bad);
  }

  static ibv_wc next(ibv_cq* queue) {
    ibv_wc completion{};
    completion.status = IBV_WC_GENERAL_ERR;
    EXPECT_TRUE(eventually([&] { return ibv_poll_cq(queue, 1, &completion) != 0; }));
    return completion;
  }
  /// Posts, and waits for the completion.
  ibv_wc_status run(ibv_qp* pair, const ibv_send_wr& request,
                    std::vector<ibv_sge> list = {}) const {
    EXPECT_EQ(post(pair, request, std::move(list)), 0);
    return next(sent).status;
  }
  ibv_async_event next_event() const {
    ibv_async_event event{{}, IBV_EVENT_DEVICE_FATAL};
    if (readable(context->async_fd, kPatienceMs) && ibv_get_async_event(context, &event) == 0) {
      ibv_ack_async_event(&event);
    }
    return event;
  }

  std::vector<std::uint8_t> bytes = std::vector<std::uint8_t>(1 << 18);
  ibv_context* context = open();
  ibv_gid gid{};
  ibv_pd* pd = ibv_alloc_pd(context);
  ibv_mr* mr = ibv_reg_mr(pd, bytes.data(), bytes.size(), kAllRights | IBV_ACCESS_MW_BIND);
  ibv_comp_channel* channel = ibv_create_comp_channel(context);
  ibv_cq* sent = ibv_create_cq(context, 256, nullptr, nullptr, 0);
  ibv_cq* received = ibv_create_cq(context, 256, this, channel, 0);
  std::uint8_t timeout = 20;
  std::uint8_t retries = 7;
  std::uint8_t rnr_retries = 7;
};

struct Verbs : testing::Test, Rig {};

}  // namespace wv::test
