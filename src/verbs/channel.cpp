#include "verbs/channel.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/fail.hpp"
#include "transport/attributes.hpp"
#include "warpverbs/detail/copy.hpp"
#include "warpverbs/limits.hpp"

namespace wv::verbs {
namespace {

/// Soft-RoCE takes 7 for no limit.
constexpr std::uint8_t kRetries = 6;
constexpr std::uint8_t kRnrTimer = 8;  // 0.16 ms.
constexpr std::uint8_t kHopLimit = 64;
/// Longer requests do not share a completion, which would make their neighbours' late.
constexpr std::uint64_t kLongestQuiet = 4096;

std::uint8_t timeout_code(Duration patience) {
  std::uint8_t code = 14;
  while (code < 31 && (kRetries + 1) * transport::timeout_duration(code) < patience) ++code;
  return code;
}

ibv_ah_attr route_to(const Port& port, const RoceEndpoint& peer) {
  ibv_ah_attr route{};
  route.port_num = port.number;
  route.dlid = peer.lid;
  route.sl = port.service_level;
  if (!port.needs_gid) return route;
  const base::IpAddress gid = base::IpAddress::parse(peer.ip).value_or(base::IpAddress());
  route.is_global = 1;
  std::memcpy(&route.grh.dgid, gid.bytes.data(), gid.bytes.size());
  route.grh.sgid_index = port.gid_index;
  route.grh.traffic_class = port.traffic_class;
  route.grh.hop_limit = kHopLimit;
  return route;
}

}  // namespace

Status status_of(ibv_wc_status status) {
  switch (status) {
    case IBV_WC_SUCCESS:
      return Status::ok;
    case IBV_WC_WR_FLUSH_ERR:
      return Status::flushed;
    case IBV_WC_LOC_PROT_ERR:
      return Status::local_access_error;
    case IBV_WC_LOC_LEN_ERR:
      return Status::too_large;
    case IBV_WC_BAD_RESP_ERR:
      return Status::bad_response;
    case IBV_WC_REM_INV_REQ_ERR:
      return Status::remote_invalid_request;
    case IBV_WC_REM_ACCESS_ERR:
      return Status::remote_access_error;
    case IBV_WC_REM_OP_ERR:
      return Status::remote_operation_error;
    case IBV_WC_RETRY_EXC_ERR:
      return Status::peer_dead;
    case IBV_WC_RNR_RETRY_EXC_ERR:
      return Status::peer_slow;
    default:
      return Status::device_error;
  }
}

ibv_send_wr remote_request(ibv_wr_opcode opcode, std::uint64_t address, std::uint32_t key) {
  ibv_send_wr request{};
  request.opcode = opcode;
  if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
    request.wr.atomic = {address, 0, 0, key};
  } else {
    request.wr.rdma = {address, key};
  }
  return request;
}

Channel::Channel(const Site& site, std::uint32_t sends, std::uint32_t receives,
                 std::uint32_t segments)
    : site_(site) {
  const Library& library = site.device.library();
  ibv_qp* made = nullptr;
  // No call tells how many inline bytes a device takes.
  for (const std::uint32_t inline_bytes : {128, 32, 0}) {
    ibv_qp_init_attr wanted{};
    wanted.send_cq = wanted.recv_cq = site.completions;
    wanted.cap = {sends, receives, segments, segments, inline_bytes};
    wanted.qp_type = IBV_QPT_RC;
    max_inline_ = inline_bytes;
    made = library.create_qp(site.domain.handle.get(), &wanted);
    if (made != nullptr) break;
  }
  handle_ = site.device.own(made, library.destroy_qp, "make a queue pair");

  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_INIT;
  attributes.port_num = site.device.port().number;
  attributes.qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
  if (site.device.has_atomics()) attributes.qp_access_flags |= IBV_ACCESS_REMOTE_ATOMIC;
  modify(attributes, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS, "set a queue pair up");
}

void Channel::modify(ibv_qp_attr& attributes, int mask, const std::string& doing) {
  const Device& device = site_.device;
  if (const int error =
          device.library().modify_qp(handle_.get(), &attributes, mask | IBV_QP_STATE)) {
    device.fail(doing, error);
  }
}

void Channel::connect(const RoceEndpoint& peer, Duration patience) {
  const Device& device = site_.device;
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_RTR;
  attributes.ah_attr = route_to(device.port(), peer);
  attributes.path_mtu = static_cast<ibv_mtu>(std::countr_zero(peer.mtu / 128));
  attributes.dest_qp_num = peer.queue_number;
  attributes.rq_psn = peer.first_psn;
  attributes.max_dest_rd_atomic = static_cast<std::uint8_t>(device.max_reads());
  attributes.min_rnr_timer = kRnrTimer;
  modify(attributes,
         IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
             IBV_QP_MIN_RNR_TIMER,
         fmt::format("find a route from {} to {}", device.port().gid.to_string(), peer.ip));

  attributes.qp_state = IBV_QPS_RTS;
  attributes.sq_psn = site_.first_psn;
  attributes.timeout = timeout_code(patience);
  attributes.retry_cnt = kRetries;
  attributes.rnr_retry = transport::kRetryForEver;
  attributes.max_rd_atomic = static_cast<std::uint8_t>(std::min<std::uint32_t>(
      peer.max_reads, std::clamp(device.limits().max_qp_init_rd_atom, 1, 128)));
  modify(attributes,
         IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
             IBV_QP_MAX_QP_RD_ATOMIC,
         "make a queue pair ready to send");
}

void Channel::close() {
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_ERR;
  site_.device.library().modify_qp(handle_.get(), &attributes, IBV_QP_STATE);
}

bool Channel::post(ibv_send_wr& first) {
  ibv_send_wr* refused = nullptr;
  return ibv_post_send(handle_.get(), &first, &refused) == 0;
}

bool Channel::post_receive(Work work, std::uint64_t count, std::span<const ibv_sge> segments) {
  ibv_recv_wr request{work_id(site_.connection, work, count), nullptr,
                      const_cast<ibv_sge*>(segments.data()),  // NOLINT(*-const-cast): only read.
                      static_cast<int>(segments.size())};
  ibv_recv_wr* refused = nullptr;
  return ibv_post_recv(handle_.get(), &request, &refused) == 0;
}

Poster::Poster(Channel& channel, Work work, std::size_t scratch)
    : channel_(channel),
      work_(work),
      scratch_(channel.site().device, channel.site().domain, scratch, IBV_ACCESS_LOCAL_WRITE) {}

bool Poster::has_room(std::size_t bytes) const {
  // A loan is rounded up, and one that would wrap skips the rest of the ring.
  return failure_ == Status::ok && added_ - completed_ + 2 <= kDepth && chained_ + 2 <= kBatch &&
         segments_used_ + kMaxSegments + 1 <= segments_.size() &&
         lent_ - returned_ + 2 * (bytes + 16) <= scratch_.bytes().size();
}

ibv_sge Poster::lend(std::size_t size) {
  const std::size_t length = scratch_.bytes().size();
  if (const std::size_t left = length - lent_ % length; size > left) lent_ += left;
  const ibv_sge segment = scratch_.segment(lent_ % length, size);
  lent_ += (size + 7) / 8 * 8;
  return segment;
}

std::uint64_t Poster::add(const ibv_send_wr& request, std::span<const ibv_sge> segments) {
  ibv_send_wr& added = chain_[chained_] = request;
  added.wr_id = work_id(channel_.site().connection, work_, ++added_);
  added.sg_list = &segments_[segments_used_];
  added.num_sge = static_cast<int>(segments.size());
  std::uint64_t size = 0;
  for (const ibv_sge& segment : segments) size += (segments_[segments_used_++] = segment).length;
  if (size > kLongestQuiet) added.send_flags |= IBV_SEND_SIGNALED;
  if (chained_ != 0) {
    ibv_send_wr& before = chain_[chained_ - 1];
    before.next = &added;
    before.send_flags |= added.send_flags & IBV_SEND_SIGNALED;
  }
  ++chained_;
  lent_after_[added_ % kDepth] = lent_;
  return added_;
}

std::uint64_t Poster::add_copy(ibv_send_wr request, std::span<const std::byte> bytes) {
  if (bytes.empty()) return add(request, {});
  const ibv_sge copy = lend(bytes.size());
  std::memcpy(detail::at_address(copy.addr), bytes.data(), bytes.size());
  if (bytes.size() <= channel_.max_inline()) request.send_flags |= IBV_SEND_INLINE;
  return add(request, {&copy, 1});
}

bool Poster::ring() {
  if (chained_ == 0) return false;
  chain_[chained_ - 1].send_flags |= IBV_SEND_SIGNALED;
  chained_ = segments_used_ = 0;
  if (!channel_.post(chain_[0]) && failure_ == Status::ok) failure_ = Status::device_error;
  return true;
}

void Poster::on_completion(const ibv_wc& completion) {
  if (failure_ != Status::ok) return;
  failure_ = status_of(completion.status);
  if (failure_ == Status::flushed) return;  // Which says nothing of the requests before it.
  const std::uint64_t number =
      completed_ + static_cast<std::uint32_t>(completion.wr_id - completed_);
  completed_ = failure_ == Status::ok ? number : number - 1;
  returned_ = lent_after_[completed_ % kDepth];
}

}  // namespace wv::verbs
