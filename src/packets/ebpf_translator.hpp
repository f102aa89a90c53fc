// Turns a port's rules, which libpcap has compiled to classic BPF, into one XDP program.
#pragma once

#include <cstdint>
#include <vector>

#include "packets/linux_bpf.hpp"
#include "packets/rules.hpp"

namespace wv::packets {

/// An element of the program's array, one for each of the interface's receive queues.
struct alignas(64) XdpRow {
  std::uint64_t is_open;  ///< While it is zero, every packet passes uncounted.
  /// For each rule, and after the last for the packets that match none.
  std::uint64_t matches[kMaxPacketRules + 1];
};

struct XdpTarget {
  int rows = -1;           ///< The array of `XdpRow`.
  int sockets = -1;        ///< The map of AF_XDP sockets, by receive queue.
  bool in_pieces = false;  ///< Whether a packet may lie in several buffers.
};

/// Throws `Error` for rules that XDP cannot run.
std::vector<ebpf_insn> translate_to_ebpf(const Rules& rules, const XdpTarget& target);

}  // namespace wv::packets
