// The endpoint on libibverbs and the first RDMA device. It shares no code with warpverbs.
#include <arpa/inet.h>
#include <infiniband/verbs.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>
#include <system_error>

#include "interop/endpoint.hpp"

namespace wv::interop {
namespace {

constexpr std::uint8_t kPort = 1;
constexpr int kDepth = 128;
constexpr std::uint8_t kMaxReads = 16;
constexpr std::uint32_t kFirstPsn = 0xffffc0;  // So that the sequence numbers wrap.
constexpr unsigned kRemoteAccess =
    IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;

template <class Object>
using Owned = std::unique_ptr<Object, int (*)(Object*)>;

// As libibverbs expects, although some of its enumerations have no zero.
template <class Attributes>
Attributes zeroed() {
  Attributes attributes;
  std::memset(&attributes, 0, sizeof attributes);
  return attributes;
}

void check(int error, const char* call) {
  if (error != 0) throw std::system_error(error, std::generic_category(), call);
}

template <class Object>
Owned<Object> own(Object* object, int (*release)(Object*)) {
  if (object == nullptr) throw std::system_error(errno, std::generic_category(), "libibverbs");
  return {object, release};
}

Owned<ibv_context> open_device() {
  const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list(ibv_get_device_list(nullptr),
                                                                  ibv_free_device_list);
  require(list && *list != nullptr, "no RDMA device");
  return own(ibv_open_device(*list), ibv_close_device);
}

ibv_gid gid_of(const std::string& ip) {
  ibv_gid gid{};
  const std::string text = ip.find(':') == std::string::npos ? "::ffff:" + ip : ip;
  require(inet_pton(AF_INET6, text.c_str(), gid.raw) == 1, "bad address " + ip);
  return gid;
}

ibv_wr_opcode opcode_for(const Request& request) {
  if (request.kind == Kind::send) return request.immediate ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND;
  if (request.kind == Kind::write)
    return request.immediate ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_RDMA_WRITE;
  if (request.kind == Kind::read) return IBV_WR_RDMA_READ;
  return request.kind == Kind::fetch_add ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_ATOMIC_CMP_AND_SWP;
}

ibv_wc next_completion(ibv_cq& queue) {
  ibv_wc completion{};
  await("a completion", [&] { return ibv_poll_cq(&queue, 1, &completion) == 1; });
  return completion;
}

class VerbsEndpoint final : public Endpoint {
 public:
  VerbsEndpoint(std::string ip, std::uint32_t mtu, std::span<std::byte> memory)
      : ip_(std::move(ip)),
        mtu_(mtu),
        memory_(memory),
        region_(register_memory(memory)),
        scratch_region_(register_memory(std::as_writable_bytes(std::span(&scratch_, 1)))) {
    auto init = zeroed<ibv_qp_attr>();
    init.qp_state = IBV_QPS_INIT;
    init.port_num = kPort;
    init.qp_access_flags = kRemoteAccess;
    modify(init, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  }

  Card card() const override {
    return {ip_,
            queue_->qp_num,
            kFirstPsn,
            kMaxReads,
            reinterpret_cast<std::uint64_t>(memory_.data()),
            region_->rkey};
  }

  void connect(const Card& peer) override {
    peer_ = peer;
    auto to = zeroed<ibv_qp_attr>();
    to.qp_state = IBV_QPS_RTR;
    to.path_mtu = static_cast<ibv_mtu>(IBV_MTU_256 + std::countr_zero(mtu_ / 256));
    to.dest_qp_num = peer.queue_number;
    to.rq_psn = peer.first_psn;
    to.max_dest_rd_atomic = kMaxReads;
    to.min_rnr_timer = 14;  // 1.28 ms.
    to.ah_attr.is_global = 1;
    to.ah_attr.port_num = kPort;
    to.ah_attr.grh.dgid = gid_of(peer.ip);
    to.ah_attr.grh.sgid_index = own_gid_index();
    to.ah_attr.grh.hop_limit = 64;
    modify(to, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                   IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    to.qp_state = IBV_QPS_RTS;
    to.timeout = 14;  // 67 ms.
    to.retry_cnt = 7;
    to.rnr_retry = 7;
    to.sq_psn = kFirstPsn;
    to.max_rd_atomic =
        static_cast<std::uint8_t>(std::min<std::uint32_t>(peer.max_reads, kMaxReads));
    modify(to, IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                   IBV_QP_MAX_QP_RD_ATOMIC);
  }

  void post(const Request& request) override {
    submit(request, entries_of(request.local));
    if (const auto& notice = request.notice) {
      // An inline write takes its value at once; an add puts the old one where nobody looks.
      const auto* word = notice->add ? &scratch_ : &notice->value;
      submit({.kind = notice->add ? Kind::fetch_add : Kind::write,
              .remote = {{notice->offset, 8}},
              .operand = notice->value,
              .is_inline = !notice->add},
             {{reinterpret_cast<std::uint64_t>(word), 8, scratch_region_->lkey}});
    }
  }

  void post_receive(const Segments& segments) override {
    std::vector<ibv_sge> entries = entries_of(segments);
    ibv_recv_wr work{0, nullptr, entries.data(), static_cast<int>(entries.size())};
    ibv_recv_wr* refused = nullptr;
    check(ibv_post_recv(queue_.get(), &work, &refused), "ibv_post_recv");
  }

  bool complete() override {
    for (; outstanding_ > 0; --outstanding_) {
      const ibv_wc_status status = next_completion(*sent_).status;
      if (status == IBV_WC_REM_ACCESS_ERR) return false;
      require(status == IBV_WC_SUCCESS, ibv_wc_status_str(status));
    }
    return true;
  }

  Receipt next_receipt() override {
    const ibv_wc completion = next_completion(*received_);
    require(completion.status == IBV_WC_SUCCESS, ibv_wc_status_str(completion.status));
    const bool has_immediate = (completion.wc_flags & IBV_WC_WITH_IMM) != 0;
    return {completion.byte_len,
            has_immediate ? std::optional(ntohl(completion.imm_data)) : std::nullopt,
            completion.opcode == IBV_WC_RECV_RDMA_WITH_IMM};
  }

  void await_word(std::uint64_t offset, std::uint64_t value) override {
    const std::atomic_ref word(*reinterpret_cast<std::uint64_t*>(&memory_[offset]));
    await("a signal", [&] { return word.load() == value; });
  }

 private:
  Owned<ibv_mr> register_memory(std::span<std::byte> bytes) const {
    return own(ibv_reg_mr_iova2(domain_.get(), bytes.data(), bytes.size(),
                                reinterpret_cast<std::uint64_t>(bytes.data()),
                                IBV_ACCESS_LOCAL_WRITE | kRemoteAccess),
               ibv_dereg_mr);
  }

  Owned<ibv_cq> create_completion_queue() const {
    return own(ibv_create_cq(device_.get(), kDepth, nullptr, nullptr, 0), ibv_destroy_cq);
  }

  Owned<ibv_qp> create_queue() const {
    auto attributes = zeroed<ibv_qp_init_attr>();
    attributes.send_cq = sent_.get();
    attributes.recv_cq = received_.get();
    attributes.cap = {.max_send_wr = kDepth,
                      .max_recv_wr = kDepth,
                      .max_send_sge = 4,
                      .max_recv_sge = 4,
                      .max_inline_data = 256};
    attributes.qp_type = IBV_QPT_RC;
    attributes.sq_sig_all = 1;
    return own(ibv_create_qp(domain_.get(), &attributes), ibv_destroy_qp);
  }

  void modify(ibv_qp_attr& attributes, int mask) {
    check(ibv_modify_qp(queue_.get(), &attributes, IBV_QP_STATE | mask), "ibv_modify_qp");
  }

  std::uint8_t own_gid_index() const {
    const ibv_gid wanted = gid_of(ip_);
    for (std::uint8_t index = 0; index < 16; ++index) {
      ibv_gid gid{};
      if (ibv_query_gid(device_.get(), kPort, index, &gid) != 0) continue;
      if (std::memcmp(gid.raw, wanted.raw, sizeof gid.raw) == 0) return index;
    }
    throw std::runtime_error("the device has no GID for " + ip_);
  }

  std::vector<ibv_sge> entries_of(const Segments& segments) const {
    std::vector<ibv_sge> entries;
    for (const Segment& each : segments) {
      if (each.size == 0) continue;  // To some devices, a length of zero means 2 GiB.
      entries.push_back({reinterpret_cast<std::uint64_t>(&memory_[each.offset]),
                         static_cast<std::uint32_t>(each.size), region_->lkey});
    }
    return entries;
  }

  void submit(const Request& request, std::vector<ibv_sge> entries) {
    ibv_send_wr work{};
    work.opcode = opcode_for(request);
    work.sg_list = entries.data();
    work.num_sge = static_cast<int>(entries.size());
    if (request.is_inline) work.send_flags = IBV_SEND_INLINE;
    work.imm_data = htonl(request.immediate.value_or(0));
    const std::uint64_t address = peer_.memory + request.remote.front().offset;
    const std::uint32_t key = request.bad_key ? peer_.key ^ 1 : peer_.key;
    if (request.kind == Kind::fetch_add) {
      work.wr.atomic = {address, request.operand, 0, key};
    } else if (request.kind == Kind::compare_swap) {
      work.wr.atomic = {address, request.compare, request.operand, key};
    } else {
      work.wr.rdma = {address, key};
    }
    ibv_send_wr* refused = nullptr;
    check(ibv_post_send(queue_.get(), &work, &refused), "ibv_post_send");
    ++outstanding_;
  }

  std::string ip_;
  std::uint32_t mtu_;
  std::span<std::byte> memory_;
  std::uint64_t scratch_ = 0;
  Owned<ibv_context> device_ = open_device();
  Owned<ibv_pd> domain_ = own(ibv_alloc_pd(device_.get()), ibv_dealloc_pd);
  Owned<ibv_mr> region_;
  Owned<ibv_mr> scratch_region_;
  Owned<ibv_cq> sent_ = create_completion_queue();
  Owned<ibv_cq> received_ = create_completion_queue();
  Owned<ibv_qp> queue_ = create_queue();
  Card peer_;
  int outstanding_ = 0;
};

}  // namespace

std::unique_ptr<Endpoint> open_endpoint(const std::string& ip, std::uint32_t mtu,
                                        std::span<std::byte> memory) {
  return std::make_unique<VerbsEndpoint>(ip, mtu, memory);
}

}  // namespace wv::interop
