#include "nic/probe.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

namespace wv::nic {
namespace {

/// A size counts as too large once this many rounds have come back without it.
constexpr std::uint32_t kRoundsToSettle = 8;
constexpr std::uint32_t kDamagedToGiveUp = 8;

// The payload: "wvp1", kind, log2 of the MTU, port, round, token, IP address, then zeros.
// An echo has more before the zeros: flags, the number of rails, and the address and port of each
// after the first.
constexpr std::array<char, 4> kMagic = {'w', 'v', 'p', '1'};
constexpr std::size_t kMessageSize = 32;
constexpr std::uint32_t kSelectiveFlag = 1;
constexpr std::size_t kRailSize = 18;
constexpr std::size_t kAbilitiesSize = 2 + (kMaxRails - 1) * kRailSize;
static_assert(kMessageSize + kAbilitiesSize <= wire::kMinMtu);
/// This makes a probe as long as the longest data packet of its MTU.
constexpr std::size_t kProbeExtra = 12;

void put(std::span<std::byte> to, std::uint32_t value) {
  for (std::size_t i = to.size(); i-- > 0; value >>= 8) to[i] = static_cast<std::byte>(value);
}

std::uint32_t get(std::span<const std::byte> from) {
  std::uint32_t value = 0;
  for (const std::byte byte : from) value = value << 8 | static_cast<std::uint32_t>(byte);
  return value;
}

}  // namespace

std::optional<Prober::Message> Prober::parse(std::span<const std::byte> payload) {
  if (payload.size() < kMessageSize || std::memcmp(payload.data(), kMagic.data(), 4) != 0) {
    return std::nullopt;
  }
  const std::uint32_t mtu_bits = get(payload.subspan(5, 1));
  if (mtu_bits < 8 || mtu_bits > 12) return std::nullopt;
  Message message{.kind = static_cast<Kind>(payload[4]),
                  .mtu = 1U << mtu_bits,
                  .round = get(payload.subspan(8, 4)),
                  .token = get(payload.subspan(12, 4)),
                  .source = {}};
  message.source.port = static_cast<std::uint16_t>(get(payload.subspan(6, 2)));
  std::memcpy(message.source.ip.bytes.data(), payload.data() + 16, 16);
  return message;
}

void Prober::send(const link::Route& route, std::uint32_t queue, std::uint32_t token,
                  Message message) {
  if (message.kind != Kind::damaged) message.source = link_.local();
  std::array<std::byte, wire::kMaxMtu + kProbeExtra> bytes{};
  const std::span<std::byte> payload(bytes);
  std::memcpy(bytes.data(), kMagic.data(), 4);
  bytes[4] = static_cast<std::byte>(message.kind);
  bytes[5] = static_cast<std::byte>(std::countr_zero(message.mtu));
  put(payload.subspan(6, 2), message.source.port);
  put(payload.subspan(8, 4), message.round);
  put(payload.subspan(12, 4), self_.token);
  std::memcpy(bytes.data() + 16, message.source.ip.bytes.data(), 16);
  if (message.kind == Kind::echo) put_abilities(payload.subspan(kMessageSize));

  const bool full = message.kind == Kind::probe || message.kind == Kind::echo;
  link_.send(route,
             {.opcode = wire::Opcode::datagram_send_only,
              .destination_queue = queue,
              .key = token,
              .source_queue = self_.number},
             payload.first(full ? message.mtu + kProbeExtra : kMessageSize),
             wire::PacketSink::Payload::fleeting);
  link_.flush();  // In a batch, a packet that is too long would take a shorter one with it.
}

void Prober::put_abilities(std::span<std::byte> to) const {
  put(to.first(1), selective_ ? kSelectiveFlag : 0);
  put(to.subspan(1, 1), rails_.size());
  for (std::uint32_t rail = 1; rail < rails_.size(); ++rail) {
    const std::span<std::byte> place = to.subspan(2 + (rail - 1) * kRailSize, kRailSize);
    std::memcpy(place.data(), rails_[rail].local().ip.bytes.data(), 16);
    put(place.last(2), rails_[rail].local().port);
  }
}

void Prober::note_abilities(std::span<const std::byte> from) {
  if (from.size() < kAbilitiesSize) return;
  shared_.selective = selective_ && (get(from.first(1)) & kSelectiveFlag) != 0;
  shared_.rails = shared_.selective ? std::clamp(get(from.subspan(1, 1)), 1U, rails_.size()) : 1;
  for (std::uint32_t rail = 1; rail < shared_.rails; ++rail) {
    const std::span<const std::byte> place = from.subspan(2 + (rail - 1) * kRailSize, kRailSize);
    base::SocketAddress& address = shared_.addresses.at(rail);
    std::memcpy(address.ip.bytes.data(), place.data(), 16);
    address.port = static_cast<std::uint16_t>(get(place.last(2)));
  }
}

bool Prober::receive(const link::Arrival& arrival) {
  if (arrival.packet.headers.key != self_.token) return false;
  const std::optional<Message> message = parse(arrival.packet.payload);
  if (!message) return false;
  const bool intact = arrival.intact && arrival.ip_id < link::kMaxBatchPackets;
  if (message->kind == Kind::damaged) {
    // It came back through the same translation, so its own ICRC is broken too.
    if (message->token == peer_token_) note_damage(message->source, true);
  } else if (message->kind == Kind::probe && !intact) {
    note_damage(arrival.source, false);
    send(link_.return_route(arrival.source), arrival.packet.headers.source_queue, message->token,
         {.kind = Kind::damaged, .mtu = message->mtu, .source = arrival.source});
  } else if (!intact) {
    note_damage(arrival.source, false);
  } else if (message->kind == Kind::probe || message->kind == Kind::propose) {
    answer(arrival, *message);
  } else if (message->token == peer_token_) {
    if (message->kind == Kind::echo) note_abilities(arrival.packet.payload.subspan(kMessageSize));
    note_answer(*message);
  }
  return true;
}

void Prober::answer(const link::Arrival& arrival, const Message& message) {
  Message reply = message;
  if (connected_ && message.token != peer_token_) {
    reply.kind = Kind::taken;
  } else if (message.kind == Kind::probe) {
    reply.kind = Kind::echo;
  } else {
    reply.kind = Kind::agree;
    reply.mtu = decide(message.token, message.mtu);
  }
  // To the port that data will go to, so that the way back is tried as well.
  send(link_.return_route({arrival.source.ip, message.source.port}),
       arrival.packet.headers.source_queue, message.token, reply);
}

void Prober::note_answer(const Message& message) {
  if (message.kind == Kind::taken) {
    peer_taken_ = true;
  } else if (message.kind == Kind::agree) {
    decide(peer_token_, message.mtu);
  } else if (message.kind == Kind::echo && message.mtu <= largest_) {
    best_ = std::max(best_, message.mtu);
    // The smallest goes last, so its echo closes a round.
    if (message.mtu != wire::kMinMtu && best_ != largest_) return;
    if (message.round <= last_answered_round_) return;
    last_answered_round_ = message.round;
  }
  ++answers_;
}

void Prober::note_damage(const base::SocketAddress& seen, bool by_peer) {
  ++damaged_;
  damage_source_ = seen.ip;
  damage_seen_by_peer_ = by_peer;
}

/// Under loss the two ends may find different sizes. The end with the lower token decides, and the
/// first size that it learns of stands.
std::uint32_t Prober::decide(std::uint32_t proposer, std::uint32_t mtu) {
  if (agreed_with_ != proposer) {
    agreed_with_ = proposer;
    agreed_ = mtu;
  }
  return agreed_;
}

void Prober::begin(const link::Route& route, const Address& peer, std::uint32_t largest_mtu) {
  // Before a first attempt, the peer's own probes may already have shown damage.
  if (peer_token_ != 0) damaged_ = 0;
  route_ = route;
  peer_queue_ = peer.roce().queue_number;
  peer_token_ = peer.extension().token;
  largest_ = largest_mtu;
  best_ = answers_ = 0;
  last_answered_round_ = round_;
  peer_taken_ = false;
  shared_ = {};
}

bool Prober::settled() const {
  return best_ != 0 && (best_ == largest_ || answers_ >= kRoundsToSettle);
}

void Prober::send_round() {
  ++round_;
  if (!settled()) {
    for (std::uint32_t mtu = largest_; mtu >= wire::kMinMtu; mtu /= 2) {
      if (mtu <= best_ && mtu != wire::kMinMtu) continue;
      send(route_, peer_queue_, peer_token_, {.mtu = mtu, .round = round_, .source = {}});
    }
  } else if (self_.token <= peer_token_) {
    decide(peer_token_, best_);
  } else {
    send(route_, peer_queue_, peer_token_, {.kind = Kind::propose, .mtu = best_, .source = {}});
  }
}

std::optional<std::uint32_t> Prober::result() const {
  if (best_ == 0 || agreed_with_ != peer_token_) return std::nullopt;
  return agreed_;
}

bool Prober::path_rewrites_packets() const { return best_ == 0 && damaged_ >= kDamagedToGiveUp; }

std::string Prober::damage() const {
  const base::IpAddress& sender = damage_seen_by_peer_ ? link_.local().ip : route_.peer().ip;
  if (sender == damage_source_) return "a port or the destination address is rewritten on the way";
  return fmt::format("packets from {} arrive as from {}", sender.to_string(),
                     damage_source_.to_string());
}

}  // namespace wv::nic
