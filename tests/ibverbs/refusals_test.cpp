// What the verbs refuse. `Refuses` holds for libibverbs on Soft-RoCE too; `Lacks` is ours alone.
#include <fcntl.h>
#include <sys/mman.h>

#include "ibverbs/rig.hpp"

namespace wv::test {
namespace {

using Refuses = Verbs;
using Lacks = Verbs;

TEST_F(Refuses, DestroyingWhatIsInUse) {
  ibv_srq_init_attr size{nullptr, {4, 1, 0}};
  ibv_srq* shared = ibv_create_srq(pd, &size);
  ibv_qp_init_attr attributes = shape(IBV_QPT_UD);
  attributes.srq = shared;
  ibv_qp* pair = create(attributes);
  ibv_ah_attr vector = address(gid);
  ibv_ah* handle = ibv_create_ah(pd, &vector);
  EXPECT_EQ(ibv_destroy_srq(shared), EBUSY);
  EXPECT_EQ(ibv_destroy_cq(sent), EBUSY);
  EXPECT_EQ(ibv_destroy_cq(received), EBUSY);
  EXPECT_EQ(ibv_destroy_comp_channel(channel), EBUSY);
  EXPECT_EQ(ibv_destroy_qp(pair), 0);
  EXPECT_EQ(ibv_destroy_cq(sent), 0);
  EXPECT_EQ(ibv_destroy_cq(received), 0);
  EXPECT_EQ(ibv_destroy_comp_channel(channel), 0);

  EXPECT_EQ(ibv_dereg_mr(mr), 0);
  EXPECT_EQ(ibv_dealloc_pd(pd), EBUSY);
  EXPECT_EQ(ibv_destroy_srq(shared), 0);
  EXPECT_EQ(ibv_dealloc_pd(pd), EBUSY);
  EXPECT_EQ(ibv_destroy_ah(handle), 0);
  EXPECT_EQ(ibv_dealloc_pd(pd), 0);
}

TEST_F(Refuses, WrongHandles) {
  ibv_qp* pair = create(IBV_QPT_RC);
  for (std::uint32_t* handle : {&pd->handle, &mr->handle, &sent->handle, &pair->handle})
    *handle += 1000;
  EXPECT_EQ(ibv_dealloc_pd(pd), ENOENT);
  EXPECT_EQ(ibv_dereg_mr(mr), ENOENT);
  EXPECT_EQ(ibv_destroy_cq(sent), ENOENT);
  EXPECT_EQ(ibv_destroy_qp(pair), ENOENT);
  EXPECT_EQ(error_of(ibv_reg_mr(pd, bytes.data(), 8, 0)), ENOENT);
  EXPECT_EQ(error_of(create(IBV_QPT_RC)), ENOENT);
  EXPECT_EQ(ibv_resize_cq(sent, 8), ENOENT);
  EXPECT_EQ(change(pair, IBV_QPS_INIT).apply(pair), ENOENT);
}

TEST_F(Refuses, MemoryThatIsNotThere) {
  const auto page = static_cast<std::size_t>(getpagesize());
  auto* pages =
      static_cast<char*>(mmap(nullptr, 3 * page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  munmap(pages + page, page);
  EXPECT_EQ(error_of(ibv_reg_mr(pd, pages, 3 * page, 0)), EFAULT);
  EXPECT_EQ(error_of(ibv_reg_mr(pd, nullptr, page, 0)), EFAULT);
  EXPECT_EQ(error_of(ibv_reg_mr(pd, pages, page, IBV_ACCESS_LOCAL_WRITE)), EFAULT);
  EXPECT_EQ(error_of(ibv_reg_mr(pd, pages, page, IBV_ACCESS_MW_BIND)), EFAULT);
  EXPECT_EQ(error_of(ibv_reg_mr(pd, pages, ~std::size_t{0}, 0)), EINVAL);
  EXPECT_EQ(error_of(ibv_reg_mr(pd, pages, page, IBV_ACCESS_REMOTE_READ)), 0);
  munmap(pages, page);
  munmap(pages + 2 * page, page);
}

TEST_F(Refuses, BadRegistrations) {
  EXPECT_EQ(error_of(ibv_reg_mr(pd, bytes.data(), 8, IBV_ACCESS_REMOTE_WRITE)), EINVAL);
  EXPECT_EQ(error_of(ibv_reg_mr(pd, bytes.data(), 8, 1 << 15)), EINVAL);
  EXPECT_EQ(error_of(ibv_reg_mr_iova(pd, bytes.data(), 8, at(1), 0)), EINVAL);
  EXPECT_EQ(ibv_rereg_mr(mr, 1 << 5, nullptr, nullptr, 0, 0), IBV_REREG_MR_ERR_INPUT);
  EXPECT_EQ(
      ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, IBV_ACCESS_REMOTE_WRITE),
      IBV_REREG_MR_ERR_CMD);
}

TEST_F(Refuses, SizesPastTheDevices) {
  ibv_device_attr device{};
  ASSERT_EQ(ibv_query_device(context, &device), 0);
  EXPECT_EQ(error_of(ibv_create_cq(context, 0, nullptr, nullptr, 0)), EINVAL);
  EXPECT_EQ(error_of(ibv_create_cq(context, 1, nullptr, nullptr, -1)), EINVAL);
  EXPECT_EQ(ibv_resize_cq(sent, device.max_cqe + 1), EINVAL);
  for (const auto field :
       {&ibv_qp_cap::max_send_wr, &ibv_qp_cap::max_recv_wr, &ibv_qp_cap::max_send_sge,
        &ibv_qp_cap::max_recv_sge, &ibv_qp_cap::max_inline_data}) {
    ibv_qp_init_attr attributes = shape(IBV_QPT_RC);
    attributes.cap.*field = device.max_qp_wr + 1;
    EXPECT_EQ(error_of(create(attributes)), EINVAL);
  }
  ibv_srq_init_attr size{nullptr, {0, 1, 0}};
  EXPECT_EQ(error_of(ibv_create_srq(pd, &size)), EINVAL);
  size.attr = {1, static_cast<std::uint32_t>(device.max_srq_sge + 1), 0};
  EXPECT_EQ(error_of(ibv_create_srq(pd, &size)), EINVAL);
  size.attr = {4, 1, 0};
  ibv_srq_attr limit{0, 0, 1000};
  EXPECT_EQ(ibv_modify_srq(ibv_create_srq(pd, &size), &limit, IBV_SRQ_LIMIT), EINVAL);
}

TEST_F(Refuses, ChangesOfStateThatTheSpecificationLacks) {
  for (const ibv_qp_type type : {IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD}) {
    ibv_qp* pair = create(type);
    for (const ibv_qp_state to :
         {IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPS_SQD, IBV_QPS_SQE, IBV_QPS_UNKNOWN}) {
      EXPECT_EQ(change(pair, to).apply(pair), EINVAL) << type << " to " << to;
    }
    start(pair, pair->qp_num);
    for (const ibv_qp_state to : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_SQE}) {
      EXPECT_EQ(change(pair, to).apply(pair), EINVAL) << type << " to " << to;
    }
    EXPECT_EQ(change(pair, IBV_QPS_ERR).apply(pair), 0);
    EXPECT_EQ(change(pair, IBV_QPS_INIT).apply(pair), EINVAL);
    EXPECT_EQ(change(pair, IBV_QPS_RESET).apply(pair), 0);
    EXPECT_EQ(state_of(start(pair, pair->qp_num)), IBV_QPS_RTS);
  }
}

TEST_F(Refuses, MasksWithTooLittleOrTooMuch) {
  for (const ibv_qp_type type : {IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD}) {
    ibv_qp* pair = create(type);
    for (const ibv_qp_state to : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
      Change right = change(pair, to, pair->qp_num);
      for (int bit = IBV_QP_CUR_STATE; bit <= IBV_QP_DEST_QPN; bit *= 2) {
        if ((right.mask & bit) == 0) continue;
        EXPECT_EQ((Change{right.attributes, right.mask & ~bit}.apply(pair)), EINVAL) << bit;
      }
      const int foreign = type == IBV_QPT_UD ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY;
      EXPECT_EQ((Change{right.attributes, right.mask | foreign}.apply(pair)), EINVAL);
      ASSERT_EQ(right.apply(pair), 0);
    }
  }
}

TEST_F(Refuses, AttributesOutOfRange) {
  ibv_qp* pair = create(IBV_QPT_RC);
  const auto with = [&](ibv_qp_state state, auto spoil) {
    Change spoilt = change(pair, state, pair->qp_num);
    spoil(spoilt.attributes);
    return spoilt.apply(pair);
  };
  const auto nothing = [](ibv_qp_attr&) {};
  EXPECT_EQ(with(IBV_QPS_INIT, [](ibv_qp_attr& all) { all.port_num = 2; }), EINVAL);
  ASSERT_EQ(with(IBV_QPS_INIT, nothing), 0);
  EXPECT_EQ(with(IBV_QPS_RTR, [](ibv_qp_attr& all) { all.ah_attr.is_global = 0; }), EINVAL);
  EXPECT_EQ(with(IBV_QPS_RTR, [](ibv_qp_attr& all) { all.ah_attr.port_num = 0; }), EINVAL);
  EXPECT_EQ(with(IBV_QPS_RTR, [](ibv_qp_attr& all) { all.ah_attr.grh.sgid_index = 3; }), ENODATA);
  EXPECT_EQ(with(IBV_QPS_RTR, [](ibv_qp_attr& all) { all.ah_attr.grh.dgid = {}; }), EINVAL);
  EXPECT_EQ(with(IBV_QPS_RTR, [](ibv_qp_attr& all) { all.path_mtu = ibv_mtu(6); }), EINVAL);
  ASSERT_EQ(with(IBV_QPS_RTR, nothing), 0);
  EXPECT_EQ(with(IBV_QPS_RTS, [](ibv_qp_attr& all) { all.timeout = 32; }), EINVAL);
  EXPECT_EQ(with(IBV_QPS_RTS, [](ibv_qp_attr& all) { all.max_rd_atomic = 200; }), EINVAL);
  EXPECT_EQ(state_of(pair), IBV_QPS_RTR);
}

TEST_F(Refuses, EntriesThatTheTablesLack) {
  ibv_port_attr port{};
  EXPECT_EQ(ibv_query_port(context, 0, &port), EINVAL);
  ASSERT_EQ(ibv_query_port(context, 1, &port), 0);
  EXPECT_EQ(ibv_query_gid(context, 1, port.gid_tbl_len, &gid), -1);
  EXPECT_EQ(ibv_query_gid(context, 2, 0, &gid), -1);
  __be16 key = 0;
  EXPECT_EQ(ibv_query_pkey(context, 1, port.pkey_tbl_len, &key), -1);
  EXPECT_EQ(ibv_get_pkey_index(context, 1, 0x1234), -1);
  EXPECT_EQ(ibv_get_pkey_index(context, 1, 0xffff), 0);
}

TEST_F(Refuses, BadPosts) {
  ibv_qp_init_attr attributes = shape(IBV_QPT_RC);
  ibv_qp* pair = ibv_create_qp(pd, &attributes);
  ibv_qp* peer = create(IBV_QPT_RC);
  connect(pair, peer);
  const ibv_qp_cap& most = attributes.cap;
  EXPECT_EQ(post(pair, work(IBV_WR_SEND), {most.max_send_sge + 1, part(0, 1)}), EINVAL);
  EXPECT_EQ(receive(pair, {most.max_recv_sge + 1, part(0, 1)}), EINVAL);
  ibv_send_wr inlined = work(IBV_WR_SEND);
  inlined.send_flags |= IBV_SEND_INLINE;
  EXPECT_EQ(post(pair, inlined, {part(0, most.max_inline_data + 1)}), EINVAL);
  // The peer has no receive, so none of these finishes.
  for (std::uint32_t i = 0; i < most.max_send_wr; ++i) ASSERT_EQ(post(pair, work(IBV_WR_SEND)), 0);
  EXPECT_EQ(post(pair, work(IBV_WR_SEND)), ENOMEM);
}

TEST_F(Refuses, GroupsThatAreNone) {
  const ibv_gid group{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 239, 1, 2, 3}};
  ibv_qp* pair = start(create(IBV_QPT_UD));
  EXPECT_EQ(ibv_attach_mcast(create(IBV_QPT_RC), &group, 0), EINVAL);
  EXPECT_EQ(ibv_attach_mcast(pair, &gid, 0), EINVAL);
  EXPECT_EQ(ibv_detach_mcast(pair, &group, 0), EINVAL);
  ASSERT_EQ(ibv_attach_mcast(pair, &group, 0), 0);
  EXPECT_EQ(ibv_destroy_qp(pair), EBUSY);
  EXPECT_EQ(ibv_detach_mcast(pair, &group, 0), 0);
  EXPECT_EQ(ibv_destroy_qp(pair), 0);
}

TEST_F(Refuses, ToBlockOnADescriptorThatMayNot) {
  fcntl(context->async_fd, F_SETFL, O_NONBLOCK);
  fcntl(channel->fd, F_SETFL, O_NONBLOCK);
  ibv_async_event event{};
  EXPECT_EQ(ibv_get_async_event(context, &event), -1);
  EXPECT_EQ(errno, EAGAIN);
  ibv_cq* queue = nullptr;
  void* own = nullptr;
  EXPECT_EQ(ibv_get_cq_event(channel, &queue, &own), -1);
  EXPECT_EQ(errno, EAGAIN);
}

TEST_F(Lacks, WorkThatTheStateOrServiceForbids) {
  ibv_qp* early = create(IBV_QPT_RC);
  EXPECT_EQ(receive(early), EINVAL);
  EXPECT_EQ(post(start(early, early->qp_num, IBV_QPS_RTR), work(IBV_WR_SEND)), EINVAL);
  EXPECT_EQ(post(connect(IBV_QPT_UC).from, work(IBV_WR_RDMA_READ)), EINVAL);
  EXPECT_EQ(post(connect().from, work(IBV_WR_TSO)), EINVAL);
  ibv_qp* unconnected = start(create(IBV_QPT_UD));
  EXPECT_EQ(post(unconnected, work(IBV_WR_RDMA_WRITE)), EINVAL);
  EXPECT_EQ(post(unconnected, datagram(nullptr, 1)), EINVAL);
}

TEST_F(Lacks, WhatItDoesNotClaim) {
  ibv_device_attr_ex device{};
  ASSERT_EQ(ibv_query_device_ex(context, nullptr, &device), 0);
  EXPECT_EQ(device.odp_caps.general_caps, 0U);
  EXPECT_EQ(error_of(ibv_reg_mr(pd, bytes.data(), 8, IBV_ACCESS_ON_DEMAND)), EOPNOTSUPP);
  EXPECT_EQ(device.orig_attr.device_cap_flags & (IBV_DEVICE_XRC | IBV_DEVICE_AUTO_PATH_MIG), 0U);
  EXPECT_EQ(error_of(create(IBV_QPT_XRC_SEND)), EOPNOTSUPP);
  ibv_qp* pair = connect().from;
  EXPECT_EQ((Change{{}, IBV_QP_ALT_PATH}.apply(pair)), EOPNOTSUPP);
  EXPECT_EQ(error_of(create(IBV_QPT_RAW_PACKET)), EOPNOTSUPP);
  EXPECT_EQ(error_of(ibv_reg_dmabuf_mr(pd, 0, 0, 0, -1, 0)), EOPNOTSUPP);
  EXPECT_EQ(error_of(ibv_import_device(context->cmd_fd)), EOPNOTSUPP);
}

TEST_F(Lacks, ObjectsSharedBetweenContexts) {
  const Rig other;
  EXPECT_EQ(error_of(create(other.shape(IBV_QPT_RC))), EINVAL);
}

TEST_F(Lacks, ARouteFromLoopbackToAnotherHost) {
  ibv_ah_attr vector = address({{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 203, 0, 113, 9}});
  EXPECT_EQ(error_of(ibv_create_ah(pd, &vector)), ENETUNREACH);
}

TEST_F(Lacks, AWayToFreeWhatOthersStandOn) {
  ibv_alloc_dm_attr size{64, 0, 0};
  ibv_dm* memory = ibv_alloc_dm(context, &size);
  ibv_mr* region = ibv_reg_dm_mr(pd, memory, 0, 64, IBV_ACCESS_ZERO_BASED);
  EXPECT_EQ(ibv_free_dm(memory), EBUSY);
  EXPECT_EQ(ibv_dereg_mr(region), 0);
  EXPECT_EQ(ibv_free_dm(memory), 0);

  ibv_td_init_attr none{};
  ibv_parent_domain_init_attr parts{
      ibv_alloc_pd(context), ibv_alloc_td(context, &none), 0, nullptr, nullptr, nullptr};
  ibv_pd* parent = ibv_alloc_parent_domain(context, &parts);
  EXPECT_EQ(ibv_dealloc_pd(parts.pd), EBUSY);
  EXPECT_EQ(ibv_dealloc_td(parts.td), EBUSY);
  EXPECT_EQ(ibv_dealloc_pd(parent), 0);
  EXPECT_EQ(ibv_dealloc_td(parts.td), 0);

  ibv_mw* window = ibv_alloc_mw(pd, IBV_MW_TYPE_1);
  ibv_mw_bind binding{0, IBV_SEND_SIGNALED, {mr, at(0), 8, IBV_ACCESS_REMOTE_READ}};
  ASSERT_EQ(ibv_bind_mw(connect().from, window, &binding), 0);
  ASSERT_EQ(next(sent).status, IBV_WC_SUCCESS);
  EXPECT_EQ(ibv_dereg_mr(mr), EBUSY);
  EXPECT_EQ(ibv_dealloc_mw(window), 0);
  EXPECT_EQ(ibv_dereg_mr(mr), 0);
}

}  // namespace
}  // namespace wv::test
