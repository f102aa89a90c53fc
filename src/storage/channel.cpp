#include "storage/channel.hpp"

#include "nic/network.hpp"

namespace wv::storage {
namespace {

constexpr std::uint32_t kChannelSends = 2 * Channel::kReceives;  // Data, and a response.

}  // namespace

void Protocol::ring() {
  const std::lock_guard lock(ringing_);
  if (channel_ != nullptr) channel_->progress_.ring(*channel_);
}

Channel::Channel(nic::Progress& progress, const nic::LaneResources& lane, std::uint32_t number,
                 std::shared_ptr<Protocol> protocol, std::function<void()> on_failure)
    : Endpoint(number),
      progress_(progress),
      lane_(lane),
      protocol_(std::move(protocol)),
      on_failure_(std::move(on_failure)),
      completions_(kChannelSends + kReceives),
      pair_({kChannelSends, kReceives}, regions_, lane.jobs, completions_, completions_) {
  pair_.initialize({});
  protocol_->start(*this);
  const std::lock_guard lock(protocol_->ringing_);
  protocol_->channel_ = this;
}

void Channel::silence() {
  const std::lock_guard lock(protocol_->ringing_);
  protocol_->channel_ = nullptr;
}

void Channel::establish(const Terms& terms) {
  constexpr std::uint8_t kOwnTimeout = 10;      // 4 ms.
  constexpr std::uint8_t kForeignTimeout = 14;  // 67 ms.
  peer_is_warpverbs_ = terms.peer_buffer != 0;
  route_ = lane_.link.open_route(terms.peer, terms.peer_queue);
  transport::Network network = nic::standard_network(lane_.settings);
  if (terms.selective) network.pool = &lane_.early_packets;
  const std::uint64_t theirs = peer_is_warpverbs_ ? terms.peer_buffer : nic::kStockReceiveBuffer;
  pair_.ready_to_receive({.peer_queue = terms.peer_queue,
                          .first_psn = wire::Psn(terms.receive_psn),
                          .mtu = terms.mtu,
                          .max_reads = transport::kMaxReads,
                          .network = std::move(network)});
  pair_.ready_to_send(
      {.first_psn = wire::Psn(terms.send_psn),
       .timeout = peer_is_warpverbs_ ? kOwnTimeout : kForeignTimeout,
       .max_reads = std::clamp(terms.reads, 1U, kReads),
       .window = nic::window_for(std::min(theirs, lane_.link.receive_buffer()), terms.mtu),
       .patience = transport::Patience{lane_.settings.peer_timeout, lane_.settings.timeout}});
}

void Channel::post(const transport::SendRequest& request) {
  if (pair_.post_send(request) != Status::ok) fail(Status::queue_stuck);
}

void Channel::post(const transport::ReceiveRequest& request) {
  if (pair_.post_receive(request) != Status::ok) fail(Status::queue_stuck);
}

void Channel::receive(const link::Arrival& arrival, Time now) {
  const wire::Opcode opcode = arrival.packet.headers.opcode;
  if (!arrival.intact || (peer_is_warpverbs_ && arrival.ip_id >= link::kMaxBatchPackets)) {
    ++lane_.counters.icrc_errors;
  } else if (arrival.source.ip != route_.peer().ip ||
             (wire::service_of(opcode) != wire::Service::reliable &&
              opcode != wire::Opcode::congestion_notification)) {
    ++lane_.counters.stranger_packets;
  } else {
    pair_.receive(arrival.packet, now, {.marked = arrival.marked});
  }
}

bool Channel::advance(Time now) {
  if (ended_) return false;
  const bool posted = protocol_->advance(*this, now);
  return pair_.transmit(*this, now) != 0 || posted;
}

bool Channel::report() {
  if (ended_) return false;
  bool news = false;
  for (transport::Completion completion; completions_.poll(completion); news = true) {
    if (completion.status == Status::ok) protocol_->complete(*this, completion);
  }
  if (pair_.state() != transport::State::error) return news;
  ended_ = true;
  protocol_->end(pair_.failure());
  on_failure_();
  return true;
}

}  // namespace wv::storage
