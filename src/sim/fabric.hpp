#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "sim/agenda.hpp"
#include "sim/model.hpp"
#include "wire/packet.hpp"

namespace wv::sim {

/// What a packet takes of a link: IPv4, UDP, and Ethernet with its preamble and gap.
inline std::uint32_t wire_size(wire::Opcode opcode, std::size_t payload) {
  constexpr std::size_t kEthernet = 8 + 14 + 4 + 12;
  return static_cast<std::uint32_t>(kEthernet + wire::kIpv4HeaderSize + wire::kUdpHeaderSize +
                                    wire::packet_size(opcode, payload));
}

/// The headroom with which a port never drops, unless the model sets another.
std::uint64_t headroom_of(const FabricModel& model);

struct Frame {
  std::uint32_t destination = 0;  ///< A NIC.
  std::uint32_t entropy = 0;      ///< What ECMP makes of its addresses and ports.
  std::uint32_t size = 0;         ///< On the wire.
  bool urgent = false;            ///< In the class that goes first and is never paused.
  bool markable = false;
  bool marked = false;
  std::uint8_t rail = 0;
  std::uint32_t end = 0;  ///< Whom it is for, in the edge's own terms.
  wire::Headers headers{};
  std::span<const std::byte> payload{};
};

struct FabricCounters {
  std::uint64_t pauses = 0;  ///< Times that a switch stopped a neighbour.
  std::uint64_t drops = 0;   ///< For want of buffer.
  std::uint64_t random_losses = 0;
  std::uint64_t marks = 0;
  std::uint64_t spine_bytes = 0;
};

/// Links and store-and-forward switches, from one NIC's egress queue to another NIC.
class Fabric {
 public:
  /// The NICs' side. Neither call is made from within `send`.
  class Edge {
   public:
    virtual void deliver(const Frame& frame) = 0;
    /// The NIC's egress queue may have become shorter.
    virtual void on_departure(std::uint32_t nic) = 0;

   protected:
    ~Edge() = default;
  };

  Fabric(const FabricModel& model, Agenda& agenda, Edge& edge);

  void send(std::uint32_t nic, const Frame& frame);
  /// Takes any event but a deadline.
  void handle(const Event& event);

  /// The NIC pauses its leaf from now on, as one does whose host has stalled.
  void pause_from(std::uint32_t nic, Instant length);

  std::uint32_t frames_waiting(std::uint32_t nic) const { return ports_[nic].data.frames; }
  bool paused(std::uint32_t nic) const { return ports_[nic].paused; }

  const FabricCounters& counters() const { return counters_; }
  /// The most bytes in any egress queue of a switch since the last call.
  std::uint64_t take_deepest_queue();
  /// The highest mean of any such queue over the time since the last call.
  double take_mean_queue();

 private:
  static constexpr std::uint32_t kNone = UINT32_MAX;

  struct Slot {
    std::uint32_t next = kNone;
    std::uint32_t ingress = 0;  ///< The port that it last reached, or is on its way to.
    Frame frame;
  };
  struct Line {
    std::uint32_t head = kNone;
    std::uint32_t tail = kNone;
    std::uint32_t frames = 0;
  };
  /// In order: the NICs', those that face them, the leaves' uplinks, those that face them.
  struct Port {
    std::uint32_t peer = 0;
    std::uint32_t owner = kNone;  ///< A leaf, a spine after them, or none for a NIC.
    double picoseconds_per_byte = 0;
    // As an egress.
    Line urgent;
    Line data;
    std::uint64_t depth = 0;
    double depth_integral = 0;
    Instant depth_changed{};
    Instant busy_until{};
    bool awaits_free = false;
    bool paused = false;
    // As an ingress.
    bool pausing = false;
    std::uint64_t in_shared = 0;
    std::uint64_t in_headroom = 0;
  };

  void connect(std::uint32_t lower, std::uint32_t upper, std::uint32_t owner, double rate);
  std::uint32_t route(std::uint32_t owner, const Frame& frame) const;
  void arrive(std::uint32_t slot);
  void enqueue(std::uint32_t port, std::uint32_t slot);
  void serve(std::uint32_t port);
  Instant occupy(Port& port, std::uint32_t size);
  void set_depth(Port& port, std::uint64_t depth);
  void mark(Frame& frame, std::uint64_t depth);

  std::uint64_t threshold(const Port& ingress) const;
  bool admit(Port& ingress, std::uint32_t size);
  void release(Port& ingress, std::uint32_t size);
  void set_pausing(Port& ingress, bool pausing);

  FabricModel model_;
  Agenda& agenda_;
  Edge& edge_;
  Dice dice_;
  std::uint32_t nics_;
  std::uint32_t leaves_;
  std::uint32_t uplinks_;
  std::uint64_t headroom_;
  std::vector<Port> ports_;
  std::vector<std::uint32_t> leaf_of_;      ///< By NIC.
  std::vector<std::uint64_t> free_buffer_;  ///< By switch.
  std::vector<Slot> slots_;
  std::vector<std::uint32_t> free_slots_;
  FabricCounters counters_;
  std::uint64_t deepest_ = 0;
  Instant mean_since_{};
};

}  // namespace wv::sim
