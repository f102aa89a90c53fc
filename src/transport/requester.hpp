#pragma once

#include <cstdint>
#include <optional>

#include "transport/context.hpp"
#include "transport/pieces.hpp"
#include "transport/scoreboard.hpp"
#include "transport/send_queue.hpp"
#include "transport/turn.hpp"

namespace wv::transport {

/// Turns queued requests into packets. The completer tells it what the peer has, and sends it back.
class Requester {
 public:
  Requester(Context& context, SendQueue& queue)
      : context_(context),
        queue_(queue),
        prefetch_(context.jobs),
        repair_prefetch_(context.jobs),
        scoreboard_(context.rails) {}

  /// Sends what was lost, and then what is ready, as far as the rails' windows and rates allow.
  void transmit(Turn& turn, Position acknowledged);

  /// Continues from `cursor`, which is the first packet that is not acknowledged.
  void seek(Cursor cursor);

  /// A response for `position` was accepted.
  void on_response(const Work& work, Position position);

  Position next() const { return next_.position; }
  Position sent() const { return sent_; }  ///< One past the furthest packet ever sent.
  /// One past the latest packet that asked for an acknowledgement.
  Position requested() const { return requested_; }
  /// Whether the last packet left it to the next one to ask for an acknowledgement.
  bool owes_ack_request() const { return requested_ != next() && next() == sent_; }
  bool waits_for_gpu() const;

  // Selective repeat.
  bool keeps_score() const { return scoreboard_.active(); }
  /// Starts the scoreboard, if it is not running, with all that is in flight.
  Scoreboard& keep_score(Cursor acknowledged);
  /// Needs `keeps_score`.
  void on_progress(Position acknowledged, Time now);
  /// Repeats the few packets whose answers will show what was lost.
  void probe(Cursor acknowledged, bool every_rail);
  /// Whether the next packet to be repeated has yet to come from the GPU.
  bool waits_to_repair() const;
  bool has_repairs() const { return !repairs_.empty(); }

 private:
  struct Repair {
    static constexpr std::uint32_t kAnyRail = ~0U;
    Position position = 0;
    std::uint32_t rail = kAnyRail;
    bool probes = false;  ///< It is not known to be lost, and keeps its place on the scoreboard.
    bool fetched = false;
  };
  static constexpr std::uint32_t kMostRepairs = 32;
  static constexpr std::uint32_t kMostProbes = 2 * kMaxRails + 1;

  bool has_work() const;
  bool ready(Position acknowledged, Position limit) const;
  std::uint32_t room_on(std::uint32_t rail) const;
  std::optional<std::uint32_t> choose_rail(Turn& turn, std::uint32_t packets) const;
  void send_on_rails(Turn& turn, Position acknowledged);
  void send_run(Turn& turn, Position acknowledged, Position limit);
  void prefetch(Position limit);
  bool fetch(Prefetch& into, Work& work, Position position);
  void warm_ahead() const;
  std::uint32_t packets_per_read(const Work& work) const;
  Position request_start(const Work& work, Position position) const;
  Position request_end(const Work& work, Position position) const;
  void advance(const Work& work, Position to);
  void on_ack_request(Position position, Time now);
  bool resolve(Pieces& pieces, Work& work, Position position) const;
  void send_data(Turn& turn, Work& work, Position acknowledged, Position limit);
  void send_packet(Turn& turn, const Work& work, Position position, bool ack_request,
                   const Pieces& pieces, std::span<const std::byte> fetched) const;
  void adapt(Turn& turn, const SendRequest& request, wire::Headers& headers) const;
  void send_query(Turn& turn, const Work& work, Position position) const;
  std::uint32_t payload_size(const Work& work, Position position) const;

  std::uint32_t packets_per_ack(std::uint32_t payload) const;

  // In trains.cpp.
  std::uint32_t gather_train(std::span<wire::Car> cars, wire::Opcode opcode,
                             std::uint32_t size) const;
  bool send_train(Turn& turn, Position limit);

  void forget_fetched();
  void send_tests(Turn& turn, Position acknowledged);
  bool is_needed(const Repair& repair, Position acknowledged) const;
  void prepare_repairs(Position acknowledged);
  bool send_repairs(Turn& turn, Position acknowledged);
  bool send_repair(Turn& turn, const Repair& repair, Position acknowledged);
  bool drop(const Repair& repair);

  Context& context_;
  SendQueue& queue_;
  Prefetch prefetch_;
  Cursor next_;
  Cursor fetch_;  ///< Runs ahead of `next_`.
  Position sent_ = 0;
  Position requested_ = 0;
  Position fresh_ = 0;  ///< No packet from here has been sent twice.
  std::uint32_t reads_in_flight_ = 0;
  std::uint32_t rail_ = 0;
  Position run_end_ = 0;  ///< Until here, packets keep to `rail_`.

  Prefetch repair_prefetch_;
  base::Ring<Repair> repairs_{kMostRepairs + kMostProbes};
  std::size_t prepared_ = 0;  ///< Repairs whose payload, if it needs fetching, is on its way.
  RailSet tests_ = 0;
  Scoreboard scoreboard_;
};

}  // namespace wv::transport
