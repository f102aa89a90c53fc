// What the command does with each packet, in a kernel or on a CPU thread.
#pragma once

#include <cstdint>

#include "packets/flow_table.hpp"
#include "packets/pattern.hpp"
#include "packets/ping.hpp"
#include "warpverbs/packet_receiver.hpp"

namespace wv::cli {

/// A packet counts under each that applies, in this order.
inline constexpr const char* kProtocolNames[] = {"vlan",      "arp",   "ipv4",      "ipv6",
                                                 "fragments", "tcp",   "udp",       "icmp",
                                                 "icmpv6",    "other", "truncated", "malformed"};
inline constexpr std::uint32_t kProtocols = sizeof kProtocolNames / sizeof *kProtocolNames;

WV_HOST_DEVICE WV_INLINE void count_protocols(const Packet& packet, const PacketHeaders& headers,
                                              Traffic* counts) {
  const bool is_arp = headers.ether_type == kEtherTypeArp;
  const bool applies[kProtocols] = {
      headers.vlan_count != 0,
      is_arp,
      headers.ether_type == kEtherTypeIpv4,
      headers.ether_type == kEtherTypeIpv6,
      headers.is_fragment,
      headers.transport == TransportProtocol::tcp,
      headers.transport == TransportProtocol::udp,
      headers.transport == TransportProtocol::icmp,
      headers.transport == TransportProtocol::icmpv6,
      headers.transport == TransportProtocol::none && !is_arp && headers.fragment_offset == 0,
      packet.length < packet.wire_length,
      headers.malformed};
  WV_UNROLL
  for (std::uint32_t i = 0; i < kProtocols; ++i) {
    counts[i].packets += applies[i] ? 1 : 0;
    counts[i].bytes += applies[i] ? packet.wire_length : 0;
  }
}

struct Totals {
  struct Found {
    detail::Word packets;
    detail::Word occurrences;
  };

  Traffic all;
  Traffic protocols[kProtocols];
  Traffic untracked;  ///< Of flows for which the table had no room.
  detail::Word flows;
  Found found[kMaxPatterns];
  detail::Word pings;
  detail::Word first_time_inverted;  ///< So that both times only rise from zero.
  detail::Word last_time;
};

struct Analysis {
  PacketReceiver queues[kMaxPacketQueues];
  std::uint32_t queue_count = 0;
  std::uint32_t pattern_count = 0;
  Pattern patterns[kMaxPatterns];
  FlowTable flows;
  PingResponder ping;
  Totals totals;
};

WV_HOST_DEVICE WV_INLINE void inspect(Analysis& analysis, const Packet& packet,
                                      const PacketHeaders& headers) {
  Totals& totals = analysis.totals;
  if (analysis.ping.answer(packet, headers) == PingResponder::Answer::echo) {
    detail::add_to(&totals.pings, 1);
  }
  if (headers.ip_version != 0) {
    Flow* flow = analysis.flows.find(FlowKey::of(packet, headers));
    (flow != nullptr ? flow->traffic : totals.untracked).add_shared({1, packet.wire_length});
  }
  for (std::uint32_t i = 0; i < analysis.pattern_count; ++i) {
    const std::uint32_t count = analysis.patterns[i].occurrences(
        packet.data + headers.payload_offset, headers.payload_length);
    if (count == 0) continue;
    detail::add_to(&totals.found[i].packets, 1);
    detail::add_to(&totals.found[i].occurrences, count);
  }
}

/// Takes packets from one queue until it is closed.
template <class Scope>
WV_HOST_DEVICE void analyse(const Scope& scope, Analysis& analysis, std::uint32_t worker) {
  constexpr std::uint32_t kBatch = 128;
  const auto group = detail::group_of(scope);
  const PacketReceiver queue = analysis.queues[worker % analysis.queue_count];
  Traffic all;
  Traffic protocols[kProtocols];
  detail::Word first = ~detail::Word{0};
  detail::Word last = 0;
  for (;;) {
    const PacketBatch batch = queue.receive_some(scope, kBatch);
    if (batch.status() != Status::ok && batch.status() != Status::timeout) break;
    for (std::uint32_t i = group.rank(); i < batch.size(); i += group.size()) {
      const Packet packet = batch[i];
      const PacketHeaders headers = parse_headers(packet);
      all = {all.packets + 1, all.bytes + packet.wire_length};
      first = packet.timestamp < first ? packet.timestamp : first;
      last = packet.timestamp > last ? packet.timestamp : last;
      count_protocols(packet, headers, protocols);
      inspect(analysis, packet, headers);
    }
    batch.release(scope);
  }
  Totals& totals = analysis.totals;
  totals.all.add_shared(all);
  WV_UNROLL
  for (std::uint32_t i = 0; i < kProtocols; ++i) totals.protocols[i].add_shared(protocols[i]);
  detail::raise_to(&totals.first_time_inverted, ~first);
  detail::raise_to(&totals.last_time, last);
}

}  // namespace wv::cli
