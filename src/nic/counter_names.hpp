// The names under which counters are shown. A new counter needs one line here.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "warpverbs/counters.hpp"

namespace wv::nic {

template <class Counters>
struct CounterName {
  std::string_view name;
  std::uint64_t Counters::*field;
  std::string_view meaning;
};

inline constexpr auto kQueueCounterNames = [] {
  using C = QueueCounters;
  return std::to_array<CounterName<C>>({
      {"packets_sent", &C::packets_sent, "Packets sent"},
      {"packets_received", &C::packets_received, "Packets received"},
      {"bytes_sent", &C::bytes_sent, "Payload sent, retransmissions included"},
      {"bytes_received", &C::bytes_received, "Payload received, duplicates included"},
      {"retransmitted_packets", &C::retransmitted_packets, "Packets sent again"},
      {"timeouts", &C::timeouts, "Acknowledgements that did not come in time"},
      {"duplicate_requests", &C::duplicate_requests, "Requests that had come before"},
      {"out_of_sequence_requests", &C::out_of_sequence_requests, "Requests that came after a gap"},
      {"sequence_naks_sent", &C::sequence_naks_sent, "NAKs sent for a gap"},
      {"sequence_naks_received", &C::sequence_naks_received, "NAKs received for a gap"},
      {"rnr_naks_sent", &C::rnr_naks_sent, "Times that this end was not ready"},
      {"rnr_naks_received", &C::rnr_naks_received, "Times that the peer was not ready"},
      {"congestion_marks", &C::congestion_marks, "Packets that came with an ECN mark"},
      {"notifications_sent", &C::notifications_sent, "Congestion notifications sent"},
      {"notifications_received", &C::notifications_received, "Congestion notifications received"},
      {"rail_failures", &C::rail_failures, "Times that a rail was given up"},
      {"access_errors", &C::access_errors, "Requests refused for their key, rights or range"},
      {"invalid_requests", &C::invalid_requests, "Requests refused for their form"},
      {"stray_responses", &C::stray_responses, "Responses to nothing that was outstanding"},
      {"staged_requests", &C::staged_requests, "Requests not left to the RDMA device alone"},
      {"gpu_flushes", &C::gpu_flushes, "Reads that made the RDMA device's writes visible"},
  });
}();

/// `mover_launches` is the GPU's, and no path knows it.
inline constexpr auto kNicCounterNames = [] {
  using C = NicCounters;
  return std::to_array<CounterName<C>>({
      {"packets_sent", &C::packets_sent, "Packets sent"},
      {"packets_received", &C::packets_received, "Packets received"},
      {"send_calls", &C::send_calls, "System calls that sent packets"},
      {"receive_calls", &C::receive_calls, "System calls that received packets"},
      {"send_errors", &C::send_errors, "Packets that the kernel would not take"},
      {"malformed_packets", &C::malformed_packets, "Packets dropped for their form"},
      {"icrc_errors", &C::icrc_errors, "Packets dropped for their ICRC"},
      {"unknown_queue_packets", &C::unknown_queue_packets, "Packets for no connected queue"},
      {"stranger_packets", &C::stranger_packets, "Packets from a host other than the peer"},
      {"gpu_jobs", &C::gpu_jobs, "Accesses to GPU memory handed to GPU code"},
  });
}();

inline void add_to(NicCounters& total, const NicCounters& more) {
  for (const auto& counter : kNicCounterNames) total.*counter.field += more.*counter.field;
}

}  // namespace wv::nic
