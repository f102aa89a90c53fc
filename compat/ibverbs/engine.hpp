#pragma once

#include "ibverbs/pacer.hpp"
#include "ibverbs/queue_pair.hpp"
#include "nic/endpoint.hpp"
#include "nic/sample.hpp"
#include "transport/queue_pair.hpp"

namespace wv::ibverbs {

/// A queue pair as the lane sees it: it feeds the transport from the rings, and turns what comes
/// out into completions and events. Calls need the lane's lock.
class Engine final : public nic::Endpoint, private wire::PacketSink {
 public:
  Engine(const nic::LaneResources& lane, QueuePair& pair);

  transport::QueuePair& transport() { return transport_; }
  /// For a datagram queue pair, any route from the socket that it is to use.
  /// A DSCP other than zero takes the place of the settings'.
  void set_route(const link::Route& route, std::uint32_t dscp = 0);
  /// Forgets all work, and the completions that nobody has polled. Needs both rings' locks too.
  void reset();
  /// The same for good: it reports nothing more.
  void close();
  /// Hands the transport what has been posted. Returns whether there was anything.
  bool submit();
  nic::QueueSample sample() const;

  void receive(const link::Arrival& arrival, Time now) override;
  std::uint32_t receive_train(const link::Arrival& first, Time now) override;
  bool advance(Time now) override;
  bool report() override;
  bool idle() const override { return transport_.idle() && pacer_.deadline() == kNever; }
  Time deadline() const override { return std::min(transport_.deadline(), pacer_.deadline()); }
  bool may_have_jobs() const override { return transport_.may_have_jobs(); }
  void fail(Status cause) override { transport_.fail(cause); }

 private:
  bool send(const wire::Headers& headers, std::span<const std::byte> payload,
            Payload kind) override {
    pacer_.count(payload.size());
    return lane_.link.send(route_, headers, payload, kind);
  }
  Taken send_train(const wire::Headers& first, std::span<const wire::Car> cars) override {
    return lane_.link.send_train(route_, first, cars);
  }
  void aim(std::uint64_t destination) override;
  bool holds_packets() override { return lane_.link.is_paused(route_, pause_mark_); }
  bool submit_receives();
  bool deliver_send(const transport::Completion& completion);
  bool deliver_receive(const transport::Completion& completion);
  void forget_completions();
  void publish_state();

  const nic::LaneResources lane_;
  QueuePair& pair_;
  const std::uint32_t scope_;
  transport::CompletionQueue completions_;
  transport::QueuePair transport_;
  transport::State published_ = transport::State::reset;
  link::Route route_;
  std::optional<std::uint64_t> pause_mark_;
  Pacer pacer_;
  Time now_{};
  bool closed_ = false;
};

}  // namespace wv::ibverbs
