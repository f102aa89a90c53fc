#include "ibverbs/engine.hpp"

#include <endian.h>

#include "ibverbs/adapter.hpp"

namespace wv::ibverbs {
namespace {

using transport::Completion;
using transport::Verb;

ibv_wc_status status_of(const Completion& completion) {
  switch (completion.status) {
    case Status::ok:
      return IBV_WC_SUCCESS;
    case Status::flushed:
      return IBV_WC_WR_FLUSH_ERR;
    case Status::peer_dead:
      return IBV_WC_RETRY_EXC_ERR;
    case Status::peer_slow:
      return IBV_WC_RNR_RETRY_EXC_ERR;
    case Status::remote_access_error:
      return IBV_WC_REM_ACCESS_ERR;
    case Status::remote_invalid_request:
      return IBV_WC_REM_INV_REQ_ERR;
    case Status::remote_operation_error:
      return IBV_WC_REM_OP_ERR;
    case Status::bad_response:
      return IBV_WC_BAD_RESP_ERR;
    case Status::local_access_error:
      return IBV_WC_LOC_PROT_ERR;
    case Status::too_large:
    case Status::receive_too_small:
      return IBV_WC_LOC_LEN_ERR;
    case Status::invalid_argument:
      return completion.verb == Verb::bind ? IBV_WC_MW_BIND_ERR : IBV_WC_LOC_QP_OP_ERR;
    default:
      return IBV_WC_GENERAL_ERR;
  }
}

ibv_wc_opcode opcode_of(Verb verb) {
  constexpr int kAtomicWrite = 9;  // Older headers lack it.
  constexpr std::array<int, 8> kByVerb{IBV_WC_SEND,      IBV_WC_RDMA_WRITE, IBV_WC_RDMA_READ,
                                       IBV_WC_FETCH_ADD, IBV_WC_COMP_SWAP,  kAtomicWrite,
                                       IBV_WC_BIND_MW,   IBV_WC_LOCAL_INV};
  return static_cast<ibv_wc_opcode>(kByVerb[static_cast<std::size_t>(verb)]);
}

ibv_wc common_part(const Completion& completion, std::uint32_t number) {
  ibv_wc entry{};
  entry.status = status_of(completion);
  entry.vendor_err = static_cast<std::uint32_t>(completion.status);
  entry.byte_len = completion.size;
  entry.qp_num = number;
  return entry;
}

}  // namespace

Engine::Engine(const nic::LaneResources& lane, QueuePair& pair)
    : Endpoint(pair.number),
      lane_(lane),
      pair_(pair),
      scope_(pair.adapter().interface_index()),
      completions_(pair.capacity.max_send_wr + (pair.shared_receives.get() != nullptr
                                                    ? kMostWorkRequests
                                                    : pair.capacity.max_recv_wr)),
      transport_(
          {pair.capacity.max_send_wr, pair.capacity.max_recv_wr}, lane.regions, lane.jobs,
          completions_, completions_,
          {pair.service, pair.number,
           pair.shared_receives.get() != nullptr ? &pair.shared_receives->receives() : nullptr,
           &pair.adapter().windows, /*prompt=*/true}),
      pacer_(pair.adapter().backlog, lane.link.receive_buffer()) {}

void Engine::set_route(const link::Route& route, std::uint32_t dscp) {
  Settings settings = lane_.settings;
  if (dscp != 0) settings.dscp = dscp;
  // Only a reliable connection slows down for a mark.
  if (pair_.service != wire::Service::reliable)
    settings.congestion_control = CongestionControl::off;
  route_ = route.in_class(link::data_class(settings));
}

void Engine::reset() {
  transport_.reset();
  for (Completion completion; completions_.poll(completion);) {
  }
  for (transport::Event event{}; transport_.take_event(event);) {
  }
  pair_.sends.discard();
  pair_.receives.discard();
  forget_completions();
  route_ = {};
  publish_state();
}

void Engine::close() {
  closed_ = true;
  forget_completions();
}

void Engine::forget_completions() {
  pair_.send_completions->forget_queue_pair(number());
  pair_.receive_completions->forget_queue_pair(number());
}

void Engine::aim(std::uint64_t destination) {
  const base::SocketAddress& peer = pair_.sends[destination].peer;
  if (peer != route_.peer())
    route_ = {route_.descriptor(), route_.source(), peer, scope_, route_.traffic_class()};
}

bool Engine::submit_receives() {
  return pair_.receives.take_all(
      [this](const transport::ReceiveRequest& request) { transport_.post_receive(request); });
}

bool Engine::submit() {
  const bool sends =
      pair_.sends.take_all([this](const PostedSend& send) { transport_.post_send(send.request); });
  return submit_receives() || sends;
}

nic::QueueSample Engine::sample() const {
  using transport::State;
  const State state = transport_.state();
  const bool ready = state >= State::ready_to_receive;
  const bool datagram = pair_.service == wire::Service::datagram;
  const bool has_peer = !datagram && route_.peer().port != 0;
  const Status status = state == State::error        ? transport_.failure()
                        : state == State::send_error ? Status::flushed
                        : ready                      ? Status::ok
                                                     : Status::not_connected;
  return {.number = number(),
          .name = datagram                                   ? "UD"
                  : pair_.service == wire::Service::reliable ? "RC"
                                                             : "UC",
          .path = to_string(Path::roce),
          .status = to_string(status),
          .peer = has_peer ? route_.peer().to_string() : "",
          .mtu = has_peer ? 128U << pair_.settled.path_mtu : 0,
          .counters = transport_.counters()};
}

void Engine::receive(const link::Arrival& arrival, Time now) {
  submit_receives();  // Posting one rings no bell.
  if (!arrival.intact) {
    ++lane_.counters.icrc_errors;
  } else if (pair_.service == wire::Service::datagram) {
    transport_.receive_datagram(
        arrival.packet,
        wire::routing_header({arrival.source.ip, lane_.link.destination(), arrival.ip_id},
                             arrival.packet));
  } else if (arrival.source.ip != route_.peer().ip) {
    ++lane_.counters.stranger_packets;
  } else {
    pause_mark_.reset();
    transport_.receive(arrival.packet, now, {.marked = arrival.marked});
  }
}

std::uint32_t Engine::receive_train(const link::Arrival& first, Time /*now*/) {
  if (first.source.ip != route_.peer().ip) return 0;
  pause_mark_.reset();
  return transport_.receive_train(first.packet, first.train, {.marked = first.marked});
}

bool Engine::advance(Time now) {
  now_ = now;
  const bool submitted = submit();
  if (pair_.service != wire::Service::reliable && pacer_.should_wait(route_, now)) return submitted;
  return transport_.transmit(*this, now) != 0 || submitted;
}

// In both, the entry is retired first: whoever sees the completion may post in its place.

bool Engine::deliver_send(const Completion& completion) {
  ibv_wc entry = common_part(completion, number());
  entry.wr_id = pair_.sends[completion.id].wr_id;
  entry.opcode = opcode_of(completion.verb);
  pair_.sends.retire_before(completion.id + 1);
  return pair_.send_completions->push(entry, now_, false);
}

bool Engine::deliver_receive(const Completion& completion) {
  ibv_wc entry = common_part(completion, number());
  entry.wr_id = completion.id;
  entry.opcode = completion.was_write ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV;
  if (completion.has_immediate) {
    entry.wc_flags = IBV_WC_WITH_IMM;
    entry.imm_data = htobe32(completion.immediate);
  } else if (completion.invalidated) {
    entry.wc_flags = IBV_WC_WITH_INV;
    entry.invalidated_rkey = completion.immediate;
  }
  if (pair_.service == wire::Service::datagram) {
    entry.wc_flags |= IBV_WC_GRH;
    // Ethernet has no service level. ConnectX puts the IP version here, and UCX 1.13 relies on it.
    entry.sl = pair_.adapter().ip().is_v4() ? 2 : 1;
    entry.src_qp = completion.source_queue;
  } else {
    entry.src_qp = pair_.settled.dest_qp_num;
  }
  if (pair_.shared_receives.get() == nullptr) {
    pair_.receives.retire_before(pair_.receives.retired() + 1);
  }
  return pair_.receive_completions->push(entry, now_, completion.solicited);
}

void Engine::publish_state() {
  if (published_ == transport_.state()) return;
  published_ = transport_.state();
  static_assert(static_cast<int>(transport::State::draining) == IBV_QPS_SQD &&
                static_cast<int>(transport::State::error) == IBV_QPS_ERR);
  pair_.state.store(static_cast<ibv_qp_state>(published_));
  submit_receives();  // Their posters may not have seen the error, and so not have rung.
}

bool Engine::report() {
  if (closed_) return false;
  publish_state();
  bool news = false;
  for (Completion completion; completions_.poll(completion); news = true) {
    if (completion.is_receive ? deliver_receive(completion) : deliver_send(completion)) continue;
    transport_.fail(Status::completion_overflow);
    publish_state();
  }
  const std::uint64_t finished =
      pair_.sends.taken() - (pair_.capacity.max_send_wr - transport_.send_room());
  if (finished != pair_.sends.retired()) pair_.sends.retire_before(finished);

  for (transport::Event event{}; transport_.take_event(event); news = true) {
    pair_.owner().events.raise(event == transport::Event::shared_limit
                                   ? pair_.shared_receives->limit_event
                                   : pair_.events[static_cast<std::size_t>(event)]);
  }
  return news;
}

}  // namespace wv::ibverbs
