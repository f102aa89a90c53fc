#pragma once

#include <cstdint>

namespace wv {

/// What happened on one queue since it was made. On the verbs path, only staged requests have
/// packets that the library sees.
struct QueueCounters {
  std::uint64_t packets_sent = 0;
  std::uint64_t packets_received = 0;
  std::uint64_t bytes_sent = 0;      ///< Payload, retransmissions included.
  std::uint64_t bytes_received = 0;  ///< Payload, duplicates included.
  std::uint64_t retransmitted_packets = 0;
  std::uint64_t timeouts = 0;
  std::uint64_t duplicate_requests = 0;
  std::uint64_t out_of_sequence_requests = 0;
  std::uint64_t sequence_naks_sent = 0;
  std::uint64_t sequence_naks_received = 0;
  std::uint64_t rnr_naks_sent = 0;
  std::uint64_t rnr_naks_received = 0;
  std::uint64_t congestion_marks = 0;    ///< Packets that came with ECN's "congestion experienced".
  std::uint64_t notifications_sent = 0;  ///< Congestion notification packets.
  std::uint64_t notifications_received = 0;
  std::uint64_t rail_failures = 0;     ///< Times that a rail was given up, until it answers again.
  std::uint64_t access_errors = 0;     ///< Requests refused for their key, rights or range.
  std::uint64_t invalid_requests = 0;  ///< Requests refused for their form.
  std::uint64_t stray_responses = 0;   ///< Responses to nothing that is outstanding.
  std::uint64_t staged_requests = 0;   ///< On the verbs path: not left to the device alone.
  std::uint64_t gpu_flushes = 0;       ///< On the verbs path: reads that made its writes visible.
};

/// What a NIC did with packets before, or instead of, giving them to a queue.
struct NicCounters {
  std::uint64_t packets_sent = 0;
  std::uint64_t packets_received = 0;
  std::uint64_t send_calls = 0;  ///< System calls; packets per call show how well batching works.
  std::uint64_t receive_calls = 0;
  std::uint64_t send_errors = 0;  ///< Packets that the kernel would not take.
  std::uint64_t malformed_packets = 0;
  std::uint64_t icrc_errors = 0;
  std::uint64_t unknown_queue_packets = 0;  ///< For no queue, or one that is not connected.
  std::uint64_t stranger_packets = 0;       ///< From a host other than the queue's peer.
  std::uint64_t gpu_jobs = 0;               ///< Accesses to GPU memory handed to GPU code.
  std::uint64_t mover_launches = 0;  ///< On this NIC's GPU, for jobs that no waiting kernel took.
};

}  // namespace wv
