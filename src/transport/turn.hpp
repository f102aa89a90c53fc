#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "transport/context.hpp"
#include "wire/packet.hpp"

namespace wv::transport {

/// One role's turn at the sink. It ends after a few batches, so that other queues get theirs.
///
/// Data goes only where the sink has room and the pacer allows. Short packets that keep the
/// protocol moving are held to neither.
class Turn {
 public:
  Turn(Context& context, wire::PacketSink& sink, Time now)
      : context_(context), sink_(sink), now_(now), peer_queue_(context.receive.peer_queue) {}

  Time now() const { return now_; }
  bool over() const { return over_; }
  std::uint32_t packets() const { return packets_; }

  /// Whether `send` may follow, on this rail.
  bool admit(std::uint32_t rail) { return (rail == rail_ && has_room(0)) || begin_burst(rail); }
  /// Whether the rail takes another packet after one with this much payload.
  bool admits_more_after(std::size_t payload) const {
    return room_ > 1 && has_room(payload + kFraming);
  }
  /// After `admit`: how many packets with this much payload it takes for certain.
  std::uint32_t room_for(std::size_t payload) const {
    const double paced =
        (allowance_ - static_cast<double>(burst_bytes_)) / static_cast<double>(payload + kFraming);
    return static_cast<std::uint32_t>(std::clamp<double>(paced, 0, room_));
  }
  /// Whether any data was held back, and when the pacer will let some go.
  bool throttled() const { return throttled_; }
  Time resume_at() const { return resume_at_; }
  /// Whether packets that were sent have yet to leave this host.
  bool sink_holds_packets() { return sink_.holds_packets(); }

  /// Where the next datagram goes.
  void aim(std::uint64_t destination, std::uint32_t queue) {
    sink_.aim(destination);
    peer_queue_ = queue;
  }

  void send(wire::Headers& headers, std::span<const std::byte> payload = {},
            wire::PacketSink::Payload kind = wire::PacketSink::Payload::stable) {
    --room_;
    burst_bytes_ += payload.size() + kFraming;
    put(headers, payload, kind);
  }

  /// As `PacketSink::send_train`. Returns how many have gone.
  std::uint32_t send_train(wire::Headers& first, std::span<const wire::Car> cars) {
    first.destination_queue = peer_queue_;
    const auto [packets, filled_batch] = sink_.send_train(first, cars);
    room_ -= packets;
    burst_bytes_ += std::uint64_t{packets} * (first.length + kFraming);
    count(packets, first.length, filled_batch);
    return packets;
  }

  void send_control(std::uint32_t rail, wire::Headers& headers,
                    std::span<const std::byte> payload = {}) {
    end_burst();
    if (context_.rails.several()) sink_.use_rail(rail);
    put(headers, payload, wire::PacketSink::Payload::stable);
  }

  /// Call it after the last `send`, so that the pacer counts them.
  void end_burst() {
    if (burst_bytes_ != 0) {
      Rail& rail = context_.rails[rail_];
      rail.pacer.on_sent(burst_bytes_, rail.round_trip.smoothed(), now_);
    }
    burst_bytes_ = 0;
    rail_ = kNoRail;
  }

  /// What a write adds to its payload on Ethernet with IPv4, preamble and gap included.
  static constexpr std::uint32_t kFraming = 98;

 private:
  static constexpr std::uint32_t kUsual = 48;
  static constexpr std::uint32_t kMost = 128;
  static constexpr std::uint32_t kNoRail = ~0U;

  bool has_room(std::uint64_t after) const {
    return room_ != 0 && static_cast<double>(burst_bytes_ + after) <= allowance_;
  }

  bool begin_burst(std::uint32_t rail) {
    end_burst();
    Pacer& pacer = context_.rails[rail].pacer;
    room_ = sink_.room(rail);
    allowance_ = pacer.allowance(now_);
    if (room_ == 0 || allowance_ < 0) {
      throttled_ = true;
      if (room_ != 0) resume_at_ = std::min(resume_at_, pacer.next_turn());
      return false;
    }
    if (context_.rails.several()) sink_.use_rail(rail);
    rail_ = rail;
    return true;
  }

  void put(wire::Headers& headers, std::span<const std::byte> payload,
           wire::PacketSink::Payload kind) {
    headers.destination_queue = peer_queue_;
    count(1, payload.size(), sink_.send(headers, payload, kind));
  }

  void count(std::uint32_t packets, std::uint64_t payload, bool filled_batch) {
    context_.counters.packets_sent += packets;
    context_.counters.bytes_sent += packets * payload;
    packets_ += packets;
    over_ = packets_ >= (filled_batch ? kUsual : kMost);
  }

  Context& context_;
  wire::PacketSink& sink_;
  Time now_;
  Time resume_at_ = kNever;
  double allowance_ = 0;
  std::uint64_t burst_bytes_ = 0;
  std::uint32_t room_ = 0;
  std::uint32_t rail_ = kNoRail;
  std::uint32_t peer_queue_;
  std::uint32_t packets_ = 0;
  bool over_ = false;
  bool throttled_ = false;
};

}  // namespace wv::transport
