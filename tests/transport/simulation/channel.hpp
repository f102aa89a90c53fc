#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "transport/network.hpp"
#include "transport/simulation/random.hpp"
#include "wire/icrc.hpp"
#include "wire/packet.hpp"

namespace wv::test {

struct Faults {
  double drop = 0;
  double duplicate = 0;
  double reorder = 0;
  double corrupt = 0;
  Duration latency{};
  Duration longest_delay{};  ///< Of a packet that is reordered, or a duplicate.
  double mark = 0;
  double crowd = 0;  ///< The chance that the sink has little room, or none.
  Duration skew{};   ///< What each rail adds to the latency of the one before.
};

struct Datagram {
  std::vector<std::byte> bytes;
  transport::Origin origin;
};

/// One direction of a faulty network. Like the real sink it reads a stable payload only when it is
/// flushed, so a buffer that is reused too early shows.
class Channel final : public wire::PacketSink {
 public:
  Channel(Random& random, const Faults& faults, const wire::Icrc& icrc)
      : random_(random), faults_(faults), icrc_(icrc) {}

  bool send(const wire::Headers& headers, std::span<const std::byte> payload,
            Payload kind) override {
    Queued& queued = queued_.emplace_back(Queued{headers, payload, {}, rail_});
    if (kind == Payload::fleeting) {
      queued.copy.assign(payload.begin(), payload.end());
      queued.payload = queued.copy;
    }
    return queued_.size() % 15 == 0;
  }

  void use_rail(std::uint32_t rail) override { rail_ = rail; }
  std::uint32_t room(std::uint32_t /*rail*/) override {
    const std::uint32_t room = random_.chance(faults_.crowd) ? random_.below(4) : ~0U;
    refused_ |= room == 0;
    return room;
  }
  bool take_refusal() { return std::exchange(refused_, false); }

  void flush(Time now) {
    for (const Queued& queued : queued_) {
      const wire::Headers& headers = queued.headers;
      // Keys and addresses differ from run to run, so they stay out of the trace.
      for (const std::uint64_t word :
           {static_cast<std::uint64_t>(now.time_since_epoch().count()), queued.payload.size(),
            static_cast<std::uint64_t>(headers.opcode), std::uint64_t{headers.psn.value()}}) {
        trace_ = Random(trace_ ^ word).next();
      }
      if ((cut_ >> queued.rail & 1) != 0 || random_.chance(faults_.drop)) continue;
      std::vector<std::byte> bytes = encode(queued);
      const Time arrival = now + faults_.latency + queued.rail * faults_.skew;
      const transport::Origin origin{queued.rail, random_.chance(faults_.mark)};
      if (random_.chance(faults_.duplicate))
        in_flight_.emplace(arrival + delay(), Datagram{bytes, origin});
      if (random_.chance(faults_.corrupt)) {
        const std::uint32_t bit = random_.below(bytes.size() * 8);
        bytes[bit / 8] ^= std::byte{1} << bit % 8;
      }
      in_flight_.emplace(random_.chance(faults_.reorder) ? arrival + delay() : arrival,
                         Datagram{std::move(bytes), origin});
    }
    queued_.clear();
  }

  /// Drops everything on these rails from now on.
  void cut(std::uint32_t rails = ~0U) { cut_ = rails; }

  Time next_arrival() const { return in_flight_.empty() ? kNever : in_flight_.begin()->first; }
  Datagram take() { return std::move(in_flight_.extract(in_flight_.begin()).mapped()); }

  /// Nothing unless the bytes are an intact packet.
  std::optional<wire::Packet> decode(std::span<const std::byte> bytes) const {
    const std::optional<std::uint16_t> id = icrc_.verify(bytes, 0);
    return id && *id < kIds ? wire::parse(bytes) : std::nullopt;
  }

  /// A digest of what was sent, and when.
  std::uint64_t trace() const { return trace_; }

 private:
  static constexpr std::uint16_t kIds = 64;

  struct Queued {
    wire::Headers headers;
    std::span<const std::byte> payload;
    std::vector<std::byte> copy;
    std::uint32_t rail;
  };

  std::vector<std::byte> encode(const Queued& queued) {
    std::vector<std::byte> bytes(wire::packet_size(queued.headers.opcode, queued.payload.size()));
    const std::size_t start = wire::encode_headers(queued.headers, queued.payload.size(), bytes);
    std::ranges::copy(queued.payload, bytes.data() + start);
    const auto id = static_cast<std::uint16_t>(random_.below(kIds));
    wire::store_icrc(&bytes[bytes.size() - wire::kIcrcSize],
                     icrc_.compute({bytes.data(), start}, queued.payload, id));
    return bytes;
  }

  Duration delay() {
    return random_.up_to(random_.chance(0.2) ? faults_.longest_delay : faults_.latency * 2);
  }

  Random& random_;
  Faults faults_;
  wire::Icrc icrc_;
  std::vector<Queued> queued_;
  std::multimap<Time, Datagram> in_flight_;
  std::uint64_t trace_ = 0;
  std::uint32_t rail_ = 0;
  std::uint32_t cut_ = 0;
  bool refused_ = false;
};

}  // namespace wv::test
