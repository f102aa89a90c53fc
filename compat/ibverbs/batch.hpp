#pragma once

#include <endian.h>

#include <cstring>

#include "ibverbs/addressing.hpp"
#include "ibverbs/queue_pair.hpp"
#include "memory/window_table.hpp"

namespace wv::ibverbs {

/// Builds requests in the send ring. The first error sticks, and what follows it does nothing.
class Batch {
 public:
  using Segment = transport::Segment;
  using Verb = transport::Verb;

  explicit Batch(QueuePair& pair) : pair_(pair), batch_(pair.batch) {}
  explicit Batch(ibv_qp_ex* pair) : Batch(as<QueuePair>(pair)) {}

  void start() {
    if (pair_.inherited()) {
      batch_ = {.error = EIO};
      return;
    }
    pair_.sends.posting.lock();
    const bool can_send = pair_.state.load(std::memory_order_relaxed) >= IBV_QPS_RTS;
    batch_ = {.end = pair_.sends.end(), .error = can_send ? 0 : EINVAL};
  }

  /// Posts the requests before `end`, and ends the batch.
  void finish(std::uint64_t end);
  /// Posts all, or none and returns why.
  int complete() {
    const int code = error();
    finish(code == 0 ? batch_.end : pair_.sends.end());
    return code;
  }
  void abort() { finish(pair_.sends.end()); }

  int error() {
    if (batch_.last != nullptr && pair_.service == wire::Service::datagram) {
      check(batch_.last->peer.port != 0);
    }
    return batch_.error;
  }
  bool check(bool condition, int code = EINVAL) {
    if (!condition && batch_.error == 0) batch_.error = code;
    return batch_.error == 0;
  }

  Batch& begin(Verb verb, std::uint64_t id, unsigned flags) {
    if (error() != 0 || !check(transport::supports(pair_.service, verb)) ||
        !check(pair_.sends.has_room_for(batch_.end), ENOMEM)) {
      return *this;
    }
    batch_.last = &pair_.sends[batch_.end];
    *batch_.last = {{.id = batch_.end++,
                     .verb = verb,
                     .signalled = pair_.signals_all || (flags & IBV_SEND_SIGNALED) != 0,
                     .fence = (flags & IBV_SEND_FENCE) != 0,
                     .solicited = (flags & IBV_SEND_SOLICITED) != 0},
                    id,
                    {}};
    return *this;
  }
  Batch& begin(Verb verb) { return begin(verb, pair_.wr_id, pair_.wr_flags); }

  Batch& remote(std::uint32_t key, std::uint64_t address, std::uint64_t operand = 0,
                std::uint64_t compare = 0) {
    if (!is_open()) return *this;
    request().remote_key = key;
    request().remote_address = address;
    request().operand = operand;
    request().compare = compare;
    return *this;
  }

  void immediate(__be32 data) {
    if (!is_open()) return;
    request().has_immediate = true;
    request().immediate = be32toh(data);
  }

  void invalidate(std::uint32_t key) {
    if (!is_open()) return;
    request().invalidates = request().verb == Verb::send;
    request().immediate = key;
    check(!request().invalidates || pair_.service == wire::Service::reliable);
  }

  void bind(const ibv_mw* window, ibv_mw_type type, std::uint32_t key,
            const ibv_mw_bind_info& info) {
    if (!is_open() || !check(window != nullptr && window->type == type) ||
        !check(info.mr != nullptr || info.length == 0)) {
      return;
    }
    static_assert(sizeof(memory::Binding) <= kLeastInline);
    request().binding = std::construct_at(
        room<memory::Binding>(),
        memory::Binding{window->rkey, static_cast<std::uint8_t>(key),
                        rights_in(info.mw_access_flags),
                        (info.mw_access_flags & IBV_ACCESS_ZERO_BASED) != 0,
                        info.mr != nullptr ? info.mr->lkey : 0, info.addr, info.length});
  }

  void address(ibv_ah* handle, std::uint32_t number, std::uint32_t key) {
    if (!is_open() || !check(handle != nullptr && pair_.service == wire::Service::datagram)) return;
    batch_.last->peer = {as<AddressHandle>(handle).peer, udp_port_of(number)};
    request().remote_address = request().id;
    request().remote_queue = number & kNumberMask;
    request().remote_key = key;
  }

  void list(const ibv_sge* entries, std::size_t count) {
    if (!is_open() || !check(count <= pair_.capacity.max_send_sge) || !has_buffers()) return;
    request().local = copy_list(entries, count, room<Segment>());
  }

  /// Takes a list of `ibv_sge` or of `ibv_data_buf`.
  template <class Entry>
  void copy(const Entry* entries, std::size_t count) {
    if (!is_open() || !check(request().verb <= Verb::write)) return;
    auto* const bytes = reinterpret_cast<std::byte*>(room<Segment>() + 1);
    std::uint32_t size = 0;
    for (const Entry& entry : std::span(entries, count)) {
      if (!check(entry.length <= pair_.capacity.max_inline_data - size)) return;
      const void* from = reinterpret_cast<void*>(entry.addr);  // NOLINT(*-no-int-to-ptr)
      if (entry.length != 0) std::memcpy(bytes + size, from, entry.length);
      size += entry.length;
    }
    *room<Segment>() = {reinterpret_cast<std::uint64_t>(bytes), size, 0};
    request().local = {{room<Segment>(), 1}, true};
  }

  void add(const ibv_send_wr& work);

 private:
  bool is_open() { return check(batch_.last != nullptr); }
  bool has_buffers() const { return request().verb < Verb::atomic_write; }
  transport::SendRequest& request() const { return batch_.last->request; }
  template <class T>
  T* room() const {
    return SendRing::room_of<T>(*batch_.last);
  }

  QueuePair& pair_;
  QueuePair::Batch& batch_;
};

}  // namespace wv::ibverbs
