// AF_XDP: the rules run in the driver, and a socket on each receive queue gets what they steer.
#include <array>
#include <bit>
#include <cstring>
#include <optional>

#include "packets/xdp_program.hpp"
#include "packets/xdp_socket.hpp"

namespace wv::packets {
namespace {

class XdpSource final : public InterfaceSource {
 public:
  XdpSource(const Interface& interface, const PacketPortOptions& options, const Rules& rules)
      : InterfaceSource(interface, options.promiscuous),
        rules_(rules),
        shape_(shape_for(interface, options.source_buffer)),
        program_(rules, interface.most_receive_queues, shape_.in_pieces) {
    const bool in_driver = program_.attach(interface);
    shape_.must_copy = !in_driver;
    for (std::uint32_t queue = 0; queue < interface.receive_queues; ++queue) {
      descriptors.push_back(sockets_.emplace_back(interface, queue, shape_).socket.get());
      program_.add_socket(queue, descriptors.back());
    }
    program_.set_open(true);
    info.source = PacketSource::xdp;
    info.detail = fmt::format("takes the packets that match a rule from the host, {}",
                              in_driver ? "in the driver" : "in generic mode");
  }

  std::span<const Packet> next() override {
    give_back();
    for (std::size_t tried = 0; tried < sockets_.size(); ++tried) {
      if (++turn_ == sockets_.size()) turn_ = 0;
      if (const std::size_t count = read(sockets_[turn_]); count != 0) {
        seen_ += count;
        return std::span(packets_).first(count);
      }
    }
    return {};
  }

  void stop() override {
    program_.set_open(false);
    program_.detach();
  }

  /// What the program steered and no socket got was dropped, whatever the reason.
  void finish() override {
    PacketCounters last;
    count(last);
    const std::uint64_t steered = steered_among(last.rule_matches);
    last.dropped_by_source = steered - std::min(steered, seen_);
    last_ = std::move(last);
    descriptors.clear();
    sockets_.clear();  // The queues are free for another port.
  }

  void count(PacketCounters& counters) override {
    if (last_) {
      counters.rule_matches = last_->rule_matches;
      counters.unmatched = last_->unmatched;
      counters.dropped_by_source = last_->dropped_by_source;
      return;
    }
    counters.rule_matches = program_.matches();
    counters.unmatched = counters.rule_matches.back();
    counters.rule_matches.pop_back();
    // A queue that the interface has started to use since has no socket.
    counters.dropped_by_source = steered_among(program_.matches(sockets_.size()));
    for (const XdpSocket& socket : sockets_) {
      xdp_statistics statistics{};
      get_option(socket.socket.get(), SOL_XDP, XDP_STATISTICS, statistics);
      counters.dropped_by_source += statistics.rx_dropped + statistics.rx_ring_full;
    }
  }

 private:
  std::uint64_t steered_among(const std::vector<std::uint64_t>& matches) const {
    std::uint64_t steered = 0;
    for (std::uint32_t i = 0; i < rules_.size(); ++i) {
      if (rules_.all()[i].queues != 0) steered += matches[i];
    }
    return steered;
  }

  static XdpSocket::Shape shape_for(const Interface& interface, std::uint64_t bytes) {
    constexpr std::uint32_t kLeastBuffers = 1024;  // A driver may keep that many for its own ring.
    constexpr std::uint32_t kLongestInOnePage = 3000;
    const std::uint32_t size =
        interface.longest_frame() <= 2048 - XDP_PACKET_HEADROOM ? 2048 : 4096;
    const auto buffers = static_cast<std::uint32_t>(bytes / interface.receive_queues / size);
    return {.buffers = std::max(kLeastBuffers, std::bit_floor(buffers)),
            .buffer_size = size,
            .in_pieces = interface.longest_frame() > kLongestInOnePage};
  }

  /// Linux hands over all the pieces of a packet together.
  std::size_t read(const XdpSocket& from) {
    const std::uint32_t first = from.packets.consumed();
    const std::uint32_t ready = from.packets.produced() - first;
    if (ready == 0) return 0;
    const std::uint64_t now = wall_clock();
    std::size_t count = 0;
    std::uint32_t used = 0;
    while (held_ < ready && count < kBurst && used < kMaxPacketSize / 2) {
      const xdp_desc* piece = &from.packets[first + held_++];
      const std::byte* data = from.buffers.get() + piece->addr;
      std::uint32_t length = piece->len;
      __builtin_prefetch(data);
      if ((piece->options & kXdpContinues) != 0) {
        std::byte* whole = joined_.get() + used;
        for (length = 0;; piece = &from.packets[first + held_++]) {
          const std::uint32_t size = std::min(piece->len, kMaxPacketSize - used - length);
          std::memcpy(whole + length, from.buffers.get() + piece->addr, size);
          length += size;
          if ((piece->options & kXdpContinues) == 0 || held_ == ready) break;
        }
        data = whole;
        used += length;
      }
      packets_[count++] = {data, length, length, now};
    }
    return count;
  }

  void give_back() {
    if (held_ == 0) return;
    XdpSocket& to = sockets_[turn_];
    const std::uint32_t first = to.packets.consumed();
    // Every buffer is in one ring or the other, so the fill ring is exactly one lap ahead.
    for (std::uint32_t i = first; i != first + held_; ++i) {
      to.spare[i] = to.packets[i].addr & ~std::uint64_t{shape_.buffer_size - 1};
    }
    to.packets.consume_to(first + held_);
    to.spare.produce_to(first + held_ + shape_.buffers);
    held_ = 0;
  }

  const Rules& rules_;
  XdpSocket::Shape shape_;
  std::vector<XdpSocket> sockets_;
  XdpProgram program_;
  const Mapping joined_ = map_memory(kMaxPacketSize);
  std::array<Packet, kBurst> packets_;
  std::size_t turn_ = 0;
  std::uint32_t held_ = 0;  ///< Buffers of `sockets_[turn_]` that the last packets are in.
  std::uint64_t seen_ = 0;
  std::optional<PacketCounters> last_;
};

}  // namespace

std::unique_ptr<Source> open_xdp(const Interface& interface, const PacketPortOptions& options,
                                 const Rules& rules) {
  return std::make_unique<XdpSource>(interface, options, rules);
}

}  // namespace wv::packets
