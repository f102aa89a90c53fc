#include "verbs/mock_fabric.hpp"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "base/ip_address.hpp"
#include "warpverbs/detail/copy.hpp"

namespace wv::test::mock {
namespace {

using detail::at_address;

void complete(ibv_cq* to, const ibv_wc& completion) {
  auto& queue = static_cast<CompletionQueue&>(*to);
  if (std::ssize(queue.entries) == queue.cqe) std::abort();
  queue.entries.push_back(completion);
  if (!std::exchange(queue.armed, false)) return;
  void* event = to;  // The channel's count of users holds the other end of its pipe.
  if (::write(queue.channel->refcnt, static_cast<void*>(&event), sizeof event) < 0) std::abort();
}

ibv_wc ended(const Request& request, ibv_wc_status status) {
  ibv_wc completion{};
  completion.wr_id = request.send.wr_id;
  completion.status = status;
  return completion;
}

/// Short runs of words are what others poll.
void write_out(std::uint64_t address, const std::vector<std::byte>& bytes) {
  if (bytes.size() > 32 || (address | bytes.size()) % 8 != 0) {
    std::ranges::copy(bytes, at_address(address));
    return;
  }
  for (std::size_t at = 0; at < bytes.size(); at += 8) {
    std::uint64_t word = 0;
    std::memcpy(&word, &bytes[at], 8);
    std::atomic_ref(*at_address<std::uint64_t>(address + at)).store(word);
  }
}

std::uint64_t size_of(const Request& request) {
  std::uint64_t size = 0;
  for (const ibv_sge& segment : request.segments) size += segment.length;
  return size;
}

bool uses_receive(ibv_wr_opcode opcode) {
  return opcode >= IBV_WR_RDMA_WRITE_WITH_IMM && opcode <= IBV_WR_SEND_WITH_IMM;
}

}  // namespace

void Fabric::settle() {
  for (const Held& write : std::exchange(held_, {})) write_out(write.address, write.bytes);
}

void Fabric::order_after_writes(std::uint64_t address, std::uint64_t size) {
  const auto overlaps = [&](const Held& write) {
    return write.address < address + size && address < write.address + write.bytes.size();
  };
  if (std::ranges::any_of(held_, overlaps)) settle();
}

void Fabric::store(const Region& region, std::uint64_t address, Bytes bytes) {
  const bool is_word = bytes.size() == 8 && address % 8 == 0;
  if (region.on_gpu && !is_word) return held_.push_back({address, std::move(bytes)});
  if (region.on_gpu && host.gpu_orders_writes) settle();
  order_after_writes(address, bytes.size());
  write_out(address, bytes);
}

const Region* Fabric::find(const QueuePair& pair, std::uint32_t key, std::uint64_t address,
                           std::uint64_t size, int access) const {
  const auto found = regions.find(key);
  if (found == regions.end()) return nullptr;
  const Region& region = found->second;
  const std::uint64_t offset = address - reinterpret_cast<std::uint64_t>(region.addr);
  const bool fits = offset <= region.length && size <= region.length - offset;
  return fits && region.pd == pair.pd && (region.access & access) == access ? &region : nullptr;
}

bool Fabric::gather(const QueuePair& pair, const Request& request, Bytes& bytes) {
  for (const auto& [address, size, key] : request.segments) {
    if (find(pair, key, address, size, 0) == nullptr) return false;
    order_after_writes(address, size);
    bytes.insert(bytes.end(), at_address(address), at_address(address + size));
  }
  return true;
}

bool Fabric::scatter(const QueuePair& pair, const Request& request, const Bytes& bytes) {
  auto from = bytes.begin();
  for (const auto& [address, room, key] : request.segments) {
    const Region* region = find(pair, key, address, room, IBV_ACCESS_LOCAL_WRITE);
    if (region == nullptr) return false;
    const auto end = from + std::min<std::ptrdiff_t>(room, bytes.end() - from);
    store(*region, address, {std::exchange(from, end), end});
  }
  return true;
}

QueuePair* Fabric::peer_of(const QueuePair& pair) {
  const auto found = pairs.find(pair.route.dest_qp_num);
  if (found == pairs.end()) return nullptr;
  QueuePair& peer = found->second;
  if (peer.state != IBV_QPS_RTR && peer.state != IBV_QPS_RTS) return nullptr;
  const ibv_ah_attr& route = pair.route.ah_attr;
  const auto is_target = [&route](const MockGid& gid) {
    const auto bytes = base::IpAddress::parse(gid.address).value_or(base::IpAddress()).bytes;
    return std::memcmp(bytes.data(), &route.grh.dgid, bytes.size()) == 0;
  };
  const bool by_gid = route.is_global != 0 ? std::ranges::any_of(peer.port->gids, is_target)
                                           : pair.port->lid != 0 && !pair.port->requires_gid;
  const bool arrives =
      by_gid && route.dlid == peer.port->lid && pair.port->fabric == peer.port->fabric;
  const bool agrees = peer.route.dest_qp_num == pair.qp_num &&
                      peer.route.rq_psn == pair.route.sq_psn &&
                      peer.route.path_mtu == pair.route.path_mtu;
  return arrives && agrees ? &peer : nullptr;
}

ibv_wc_status Fabric::deliver(QueuePair& peer, const ibv_send_wr& send, const Bytes& bytes) {
  const bool writes = send.opcode <= IBV_WR_RDMA_WRITE_WITH_IMM;
  if (writes && !bytes.empty()) {
    const auto [address, key] = send.wr.rdma;
    const Region* region = find(peer, key - 1, address, bytes.size(), IBV_ACCESS_REMOTE_WRITE);
    if (region == nullptr) return IBV_WC_REM_ACCESS_ERR;
    store(*region, address, bytes);
  }
  if (!uses_receive(send.opcode)) return IBV_WC_SUCCESS;
  const Request receive = peer.receives.front();
  peer.receives.pop_front();
  const bool too_long = !writes && bytes.size() > size_of(receive);
  const bool placed = writes || (!too_long && scatter(peer, receive, bytes));
  const ibv_wc_status fault = too_long ? IBV_WC_LOC_LEN_ERR : IBV_WC_LOC_PROT_ERR;
  ibv_wc completion = ended(receive, placed ? IBV_WC_SUCCESS : fault);
  completion.opcode = writes ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV;
  completion.byte_len = static_cast<std::uint32_t>(bytes.size());
  completion.imm_data = send.imm_data;
  completion.wc_flags = send.opcode == IBV_WR_SEND ? 0 : IBV_WC_WITH_IMM;
  complete(peer.recv_cq, completion);
  if (placed) return IBV_WC_SUCCESS;
  return too_long ? IBV_WC_REM_INV_REQ_ERR : IBV_WC_REM_OP_ERR;
}

ibv_wc_status Fabric::fetch(QueuePair& pair, QueuePair& peer, const Request& request) {
  const ibv_send_wr& send = request.send;
  const bool reads = send.opcode == IBV_WR_RDMA_READ;
  const std::uint64_t address = reads ? send.wr.rdma.remote_addr : send.wr.atomic.remote_addr;
  Bytes bytes(size_of(request));
  if (bytes.empty()) return IBV_WC_SUCCESS;
  const Region* region =
      find(peer, (reads ? send.wr.rdma.rkey : send.wr.atomic.rkey) - 1, address, bytes.size(),
           reads ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_ATOMIC);
  if (region == nullptr) return IBV_WC_REM_ACCESS_ERR;
  const bool flushes = region->on_gpu && reads && &pair == &peer;
  record.flushes += flushes ? 1 : 0;
  if (flushes || (region->on_gpu && !reads && host.gpu_orders_writes)) settle();
  order_after_writes(address, bytes.size());
  if (reads) {
    std::copy_n(at_address(address), bytes.size(), bytes.begin());
  } else {
    const std::atomic_ref word(*at_address<std::uint64_t>(address));
    std::uint64_t old = send.wr.atomic.compare_add;
    if (send.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
      old = word.fetch_add(old);
    } else {
      word.compare_exchange_strong(old, send.wr.atomic.swap);
    }
    std::memcpy(bytes.data(), &old, sizeof old);
  }
  return scatter(pair, request, bytes) ? IBV_WC_SUCCESS : IBV_WC_LOC_PROT_ERR;
}

void Fabric::run(QueuePair& pair) {
  if (pair.state == IBV_QPS_ERR) return fail(pair);
  while (!pair.sends.empty()) {
    QueuePair* peer = peer_of(pair);
    const Request request = pair.sends.front();
    if (peer == nullptr || (uses_receive(request.send.opcode) && peer->receives.empty())) return;
    pair.sends.pop_front();
    ibv_wc_status status = IBV_WC_LOC_PROT_ERR;
    if (request.send.opcode >= IBV_WR_RDMA_READ) {
      status = fetch(pair, *peer, request);
    } else if (Bytes bytes; gather(pair, request, bytes)) {
      status = deliver(*peer, request.send, bytes);
    }
    if (status != IBV_WC_SUCCESS) {
      // The receives go first, which is the harder order to find the cause in.
      for (const Request& receive : std::exchange(pair.receives, {})) {
        complete(pair.recv_cq, ended(receive, IBV_WC_WR_FLUSH_ERR));
      }
      complete(pair.send_cq, ended(request, status));
      fail(pair);
      if (status != IBV_WC_LOC_PROT_ERR) fail(*peer);
    } else if ((request.send.send_flags & IBV_SEND_SIGNALED) != 0) {
      complete(pair.send_cq, ended(request, status));
      pair.unreported = 0;
    } else {
      ++pair.unreported;
    }
  }
}

void Fabric::fail(QueuePair& pair) {
  pair.state = IBV_QPS_ERR;
  for (std::deque<Request>* requests : {&pair.receives, &pair.sends}) {
    for (const Request& request : std::exchange(*requests, {})) {
      complete(pair.send_cq, ended(request, IBV_WC_WR_FLUSH_ERR));
    }
  }
}

}  // namespace wv::test::mock
