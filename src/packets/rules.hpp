// A port's rules, compiled by libpcap and run by its interpreter.
#pragma once

#include <pcap/pcap.h>

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "warpverbs/packet_port.hpp"

namespace wv::packets {

using PcapHandle = std::unique_ptr<pcap_t, decltype(&pcap_close)>;

/// For compiling filters and writing files. `link` is one of libpcap's `DLT_` numbers.
PcapHandle pcap_without_source(int link);

class Rules {
 public:
  struct Rule : PacketRule {
    std::vector<bpf_insn> program;  ///< Empty if it matches everything. It jumps only forward.
  };

  /// Checks the limits. No rules means one that takes everything to queue 0.
  explicit Rules(std::span<const PacketRule> rules);

  /// For the packets that `handle` gives. Throws `Error` for a bad filter.
  void compile(pcap_t* handle);

  std::span<const Rule> all() const { return rules_; }
  std::uint32_t size() const { return static_cast<std::uint32_t>(rules_.size()); }
  std::uint32_t queues() const { return queues_; }

  /// The first rule that matches, or `size()`.
  std::uint32_t match(const Packet& packet) const;
  /// The same for a packet that the rules are known to send to a queue, which takes less work.
  std::uint32_t match_steered(const Packet& packet) const;

 private:
  std::vector<Rule> rules_;
  std::uint32_t queues_ = 1;
  std::uint32_t last_steering_ = 0;
};

}  // namespace wv::packets
