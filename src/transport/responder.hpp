#pragma once

#include <cstdint>
#include <optional>

#include "transport/context.hpp"
#include "transport/gap_reporter.hpp"
#include "transport/receive_queue.hpp"
#include "transport/retirer.hpp"
#include "wire/routing_header.hpp"
#include "wire/train.hpp"

namespace wv::transport {

/// Checks each request and begins it. A packet that fails a check touches no memory.
class Responder {
 public:
  Responder(Context& context, ReceiveQueue& receives, Retirer& retirer)
      : context_(context), receives_(receives), retirer_(retirer), reporter_(context) {}

  /// Call once the receive attributes are set.
  void start() { expected_ = context_.receive.first_psn; }

  // One for each service.
  void receive(const wire::Packet& packet, Time now);
  void receive_unreliable(wire::Packet packet);
  void receive_datagram(const wire::Packet& packet, const wire::RoutingHeader& routing);

  /// Executes the leading packets of a train, if they are in order and good. Returns how many.
  std::uint32_t receive_train(const wire::Packet& first, const wire::Train& train);

  wire::Psn expected() const { return expected_; }

  bool has_gaps_to_report() const { return reporter_.has_due(); }
  void report_gaps(Turn& turn) { reporter_.transmit(turn, early_, expected_); }
  void drop_early_packets() { early_.clear(); }

 private:
  enum class Verdict : std::uint8_t {
    accepted,
    not_ready,
    invalid,
    denied,
    receive_too_small,
    bad_receive,
    bad_invalidate,
  };

  /// The send or write whose packets are arriving.
  struct Message {
    wire::Family family;
    std::uint64_t address = 0;
    std::uint32_t key = 0;
    std::uint32_t length = 0;
    std::uint64_t received = 0;
  };

  void on_duplicate(const wire::Packet& packet, Time now);
  void on_gap(const wire::Packet& packet);
  bool accept(const wire::Packet& packet, Time now);
  void accept_early(Time now);
  Verdict execute(const wire::Packet& packet);
  bool follows_in_order(const wire::OpcodeTraits& traits) const;
  bool has_right_length(const wire::Packet& packet) const;
  std::uint32_t locate_train(const wire::Packet& first, const wire::Train& train,
                             std::span<std::uint64_t> targets, bool& on_gpu) const;
  Verdict take_data(const wire::Packet& packet);
  Verdict place_send(const wire::Packet& packet, const Message& message);
  Verdict place_and_invalidate(const wire::Packet& packet, const Message& message);
  Verdict place_datagram(const wire::Packet& packet, const wire::RoutingHeader& routing);
  Verdict place_with_signal(const wire::Packet& packet, memory::Location at);
  Verdict place_word(const wire::Packet& packet, memory::Location at);
  Verdict place_write(const wire::Packet& packet, const Message& message);
  Verdict place(const Pieces& pieces, std::span<const std::byte> payload);
  Verdict begin_read(const wire::Headers& request);
  Verdict begin_atomic(const wire::Headers& request);
  Verdict begin_atomic_write(const wire::Packet& packet);
  void answer_not_ready(Time now);
  void deny(const wire::OpcodeTraits& traits);
  void refuse(Verdict verdict);
  void drop(Verdict verdict);

  Context& context_;
  ReceiveQueue& receives_;
  Retirer& retirer_;
  wire::Psn expected_;
  std::optional<Message> message_;
  std::uint32_t rnr_naks_in_a_row_ = 0;
  bool nak_outstanding_ = false;
  bool refused_ = false;
  EarlyPackets early_;
  GapReporter reporter_;
};

}  // namespace wv::transport
