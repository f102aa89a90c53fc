// How two warpverbs queues try a path and agree on its MTU, its rails and its recovery. A probe is
// a standard datagram send whose queue key is the token from the receiver's address.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "link/rail_links.hpp"
#include "warpverbs/address.hpp"
#include "warpverbs/limits.hpp"

namespace wv::nic {

/// What a queue knows of itself before it is connected.
struct Identity {
  std::uint32_t number = 0;
  std::uint32_t first_psn = 0;
  std::uint32_t token = 0;
};

/// What an end can do beyond standard RoCE. Every echo of a probe tells it, and each end then uses
/// what both have.
struct Abilities {
  bool selective = false;
  std::uint32_t rails = 1;                                 ///< Several need `selective`.
  std::array<base::SocketAddress, kMaxRails> addresses{};  ///< The first is known, and not sent.
};

/// One queue's side of the exchange. It answers from the moment that the queue exists, so the two
/// ends may connect in any order, even from one thread. It belongs to the lane.
class Prober {
 public:
  Prober(link::RailLinks& rails, const Identity& self, Recovery recovery)
      : rails_(rails), link_(rails[0]), self_(self), selective_(recovery == Recovery::selective) {}

  /// False for a datagram that is no probe for this queue.
  bool receive(const link::Arrival& arrival);

  /// Starts again, towards this peer, for packets of up to `largest_mtu`.
  void begin(const link::Route& route, const Address& peer, std::uint32_t largest_mtu);

  /// Sends the next round of probes, or the proposal once they have settled.
  void send_round();

  /// The MTU that both ends will use, once it is known.
  std::optional<std::uint32_t> result() const;

  /// What both ends can do, with the peer's addresses. Known along with the `result`.
  const Abilities& shared() const { return shared_; }

  /// Changes whenever the latest round has been answered, so that the next can follow at once.
  std::uint32_t answers() const { return answers_; }

  /// Probes keep arriving with a broken ICRC, and none whole.
  bool path_rewrites_packets() const;
  /// What the addresses looked like on arrival, for the message.
  std::string damage() const;
  bool peer_is_taken() const { return peer_taken_; }
  bool heard_peer() const { return best_ != 0; }

  /// From now on any other queue that asks is told that this one is taken.
  void finish() { connected_ = true; }

 private:
  enum class Kind : std::uint8_t { probe = 1, echo, damaged, propose, agree, taken };
  struct Message {
    Kind kind = Kind::probe;
    std::uint32_t mtu = 0;
    std::uint32_t round = 0;
    std::uint32_t token = 0;     ///< The sender's.
    base::SocketAddress source;  ///< The sender's own port; in `damaged`, what it saw instead.
  };

  static std::optional<Message> parse(std::span<const std::byte> payload);
  void send(const link::Route& route, std::uint32_t queue, std::uint32_t token, Message message);
  void answer(const link::Arrival& arrival, const Message& message);
  void put_abilities(std::span<std::byte> to) const;
  void note_abilities(std::span<const std::byte> from);
  void note_answer(const Message& message);
  void note_damage(const base::SocketAddress& seen, bool by_peer);
  std::uint32_t decide(std::uint32_t proposer, std::uint32_t mtu);
  bool settled() const;

  link::RailLinks& rails_;
  link::UdpLink& link_;
  Identity self_;
  bool selective_;
  Abilities shared_;
  link::Route route_;
  std::uint32_t peer_queue_ = 0;
  std::uint32_t peer_token_ = 0;
  std::uint32_t largest_ = 0;
  std::uint32_t best_ = 0;
  std::uint32_t round_ = 0;
  std::uint32_t answers_ = 0;
  std::uint32_t last_answered_round_ = 0;
  std::uint32_t agreed_ = 0;
  std::uint32_t agreed_with_ = 0;  ///< A token.
  std::uint32_t damaged_ = 0;
  base::IpAddress damage_source_;
  bool damage_seen_by_peer_ = false;
  bool peer_taken_ = false;
  bool connected_ = false;
};

}  // namespace wv::nic
