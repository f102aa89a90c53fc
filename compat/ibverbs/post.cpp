// Posting work: lists of requests, and the `ibv_wr_` calls.
#include "ibverbs/adapter.hpp"
#include "ibverbs/batch.hpp"
#include "ibverbs/engine.hpp"
#include "nic/progress.hpp"

namespace wv::ibverbs {

using transport::Segment;
using transport::Verb;

void Batch::finish(std::uint64_t end) {
  if (pair_.inherited()) return;
  const bool any = end != pair_.sends.end();
  const bool was_empty = pair_.sends.empty();
  pair_.sends.publish(end, std::memory_order_release);
  pair_.sends.posting.unlock();
  if (!any) return;
  // A lone request leaves at once. One behind others waits for the next poll, and so for company.
  if (!was_empty) return pair_.progress.ring(*pair_.engine);
  const NoCancel no_cancel;
  pair_.progress.send(*pair_.engine);
}

void Batch::add(const ibv_send_wr& work) {
  const auto next = [&](Verb verb) -> Batch& { return begin(verb, work.wr_id, work.send_flags); };
  const auto& [address_there, key] = work.wr.rdma;
  const auto& atomic = work.wr.atomic;
  switch (work.opcode) {
    case IBV_WR_RDMA_WRITE:
      next(Verb::write).remote(key, address_there);
      break;
    case IBV_WR_RDMA_WRITE_WITH_IMM:
      next(Verb::write).remote(key, address_there).immediate(work.imm_data);
      break;
    case IBV_WR_SEND:
      next(Verb::send);
      break;
    case IBV_WR_SEND_WITH_IMM:
      next(Verb::send).immediate(work.imm_data);
      break;
    case IBV_WR_SEND_WITH_INV:
      next(Verb::send).invalidate(work.invalidate_rkey);
      break;
    case IBV_WR_RDMA_READ:
      next(Verb::read).remote(key, address_there);
      break;
    case IBV_WR_ATOMIC_CMP_AND_SWP:
      next(Verb::compare_swap)
          .remote(atomic.rkey, atomic.remote_addr, atomic.swap, atomic.compare_add);
      break;
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
      next(Verb::fetch_add).remote(atomic.rkey, atomic.remote_addr, atomic.compare_add);
      break;
    case IBV_WR_LOCAL_INV:
      return next(Verb::invalidate).invalidate(work.invalidate_rkey);
    case IBV_WR_BIND_MW:
      return next(Verb::bind)
          .bind(work.bind_mw.mw, IBV_MW_TYPE_2, work.bind_mw.rkey, work.bind_mw.bind_info);
    default:
      check(false);
      return;
  }
  if (pair_.service == wire::Service::datagram) {
    address(work.wr.ud.ah, work.wr.ud.remote_qpn, work.wr.ud.remote_qkey);
  }
  if (!check(work.num_sge >= 0)) return;
  if ((work.send_flags & IBV_SEND_INLINE) != 0 && request().verb <= Verb::write) {
    copy(work.sg_list, work.num_sge);
  } else {
    list(work.sg_list, work.num_sge);
  }
}

namespace {

int post_sends(ibv_qp* native, ibv_send_wr* work, ibv_send_wr** bad) {
  QueuePair& pair = QueuePair::of(native);
  Batch batch(pair);
  batch.start();
  std::uint64_t end = pair.batch.end;
  for (; work != nullptr; work = work->next, ++end) {
    batch.add(*work);
    if (batch.error() != 0) break;
  }
  const int code = batch.error();
  batch.finish(end);
  if (code != 0 && bad != nullptr) *bad = work;
  return code;
}

int bind_type_1(ibv_qp* native, ibv_mw* window, ibv_mw_bind* binding) {
  const std::uint32_t key = ibv_inc_rkey(window->rkey);
  Batch batch(QueuePair::of(native));
  batch.start();
  batch.begin(Verb::bind, binding->wr_id, binding->send_flags)
      .bind(window, IBV_MW_TYPE_1, key, binding->bind_info);
  const int code = batch.complete();
  if (code == 0) window->rkey = key;
  return code;
}

int post_receives(ibv_qp* native, ibv_recv_wr* work, ibv_recv_wr** bad) {
  QueuePair& pair = QueuePair::of(native);
  ReceiveRing& ring = pair.receives;
  const auto result = [&](int code) {
    if (code != 0 && bad != nullptr) *bad = work;
    return code;
  };
  if (pair.inherited()) return result(EIO);
  const std::lock_guard lock(ring.posting);
  if (pair.state == IBV_QPS_RESET || pair.shared_receives.get() != nullptr) return result(EINVAL);
  int code = 0;
  std::uint64_t end = ring.end();
  for (; work != nullptr; work = work->next, ++end) {
    if (!ring.has_room_for(end)) code = ENOMEM;
    if (static_cast<std::uint32_t>(work->num_sge) > pair.capacity.max_recv_sge) code = EINVAL;
    if (code != 0) break;
    ring[end] = {work->wr_id,
                 copy_list(work->sg_list, work->num_sge, ReceiveRing::room_of<Segment>(ring[end]))};
  }
  // Either this sees the error, or the lane sees these as it enters that state.
  ring.publish(end, std::memory_order_seq_cst);
  if (pair.state == IBV_QPS_ERR) pair.progress.ring(*pair.engine);
  return result(code);
}

}  // namespace

void add_post_verbs(verbs_context& table) {
  table.context.ops.post_send = post_sends;
  table.context.ops.post_recv = post_receives;
  table.context.ops.bind_mw = bind_type_1;
}

void add_builders(ibv_qp_ex& pair) {
  using Pair = ibv_qp_ex*;
  using Key = std::uint32_t;
  using Word = std::uint64_t;
  pair.wr_start = [](Pair on) { Batch(on).start(); };
  pair.wr_complete = [](Pair on) { return Batch(on).complete(); };
  pair.wr_abort = [](Pair on) { Batch(on).abort(); };

  pair.wr_send = [](Pair on) { Batch(on).begin(Verb::send); };
  pair.wr_send_imm = [](Pair on, __be32 data) { Batch(on).begin(Verb::send).immediate(data); };
  pair.wr_send_inv = [](Pair on, Key key) { Batch(on).begin(Verb::send).invalidate(key); };
  pair.wr_rdma_read = [](Pair on, Key key, Word at) {
    Batch(on).begin(Verb::read).remote(key, at);
  };
  pair.wr_rdma_write = [](Pair on, Key key, Word at) {
    Batch(on).begin(Verb::write).remote(key, at);
  };
  pair.wr_rdma_write_imm = [](Pair on, Key key, Word at, __be32 data) {
    Batch(on).begin(Verb::write).remote(key, at).immediate(data);
  };
  pair.wr_atomic_cmp_swp = [](Pair on, Key key, Word at, Word compare, Word swap) {
    Batch(on).begin(Verb::compare_swap).remote(key, at, swap, compare);
  };
  pair.wr_atomic_fetch_add = [](Pair on, Key key, Word at, Word add) {
    Batch(on).begin(Verb::fetch_add).remote(key, at, add);
  };
#if WARPVERBS_HAVE_ATOMIC_WRITE
  pair.wr_atomic_write = [](Pair on, Key key, Word at, const void* bytes) {
    Word value = 0;
    std::memcpy(&value, bytes, sizeof value);
    Batch(on).begin(Verb::atomic_write).remote(key, at, value);
  };
#endif
  pair.wr_local_inv = [](Pair on, Key key) { Batch(on).begin(Verb::invalidate).invalidate(key); };
  pair.wr_bind_mw = [](Pair on, ibv_mw* window, Key key, const ibv_mw_bind_info* info) {
    Batch(on).begin(Verb::bind).bind(window, IBV_MW_TYPE_2, key, *info);
  };
  pair.wr_send_tso = [](Pair on, void*, std::uint16_t, std::uint16_t) {
    Batch(on).check(false, EOPNOTSUPP);
  };
  pair.wr_set_xrc_srqn = [](Pair on, Key) { Batch(on).check(false, EOPNOTSUPP); };

  pair.wr_set_ud_addr = [](Pair on, ibv_ah* handle, std::uint32_t number, Key key) {
    Batch(on).address(handle, number, key);
  };
  pair.wr_set_sge = [](Pair on, Key key, Word at, std::uint32_t size) {
    const ibv_sge entry{at, size, key};
    Batch(on).list(&entry, 1);
  };
  pair.wr_set_sge_list = [](Pair on, std::size_t count, const ibv_sge* list) {
    Batch(on).list(list, count);
  };
  pair.wr_set_inline_data = [](Pair on, void* bytes, std::size_t size) {
    const ibv_data_buf entry{bytes, size};
    Batch(on).copy(&entry, 1);
  };
  pair.wr_set_inline_data_list = [](Pair on, std::size_t count, const ibv_data_buf* list) {
    Batch(on).copy(list, count);
  };
}

}  // namespace wv::ibverbs
