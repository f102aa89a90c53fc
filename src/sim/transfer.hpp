#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "memory/job_queue.hpp"
#include "memory/region_table.hpp"
#include "sim/model.hpp"
#include "transport/early_packets.hpp"
#include "transport/queue_pair.hpp"

namespace wv::sim {

inline constexpr std::uint64_t kEndless = UINT64_MAX;
inline constexpr std::uint32_t kPacketsPerMessage = 64;

/// What all transfers share. They read one buffer and write another, so that memory does not grow
/// with the traffic.
struct Commons {
  Commons(Model simulated, std::uint32_t most_transfers);

  Model model;
  std::uint32_t message_size;
  std::vector<std::byte> source;
  std::vector<std::byte> target;
  memory::RegionTable regions;
  memory::JobQueue jobs;
  std::uint32_t target_key = 0;
  transport::PacketPool pool;
};

/// Two connected queue pairs, and the application that moves bytes from one to the other as writes
/// with immediates. Its calls throw `Error` unless each message arrives once, whole and in order,
/// and before its sender is told so.
class Transfer {
 public:
  Transfer(Commons& commons, std::uint32_t number, std::uint32_t rails, std::uint64_t size);

  transport::QueuePair& sender() { return sender_; }
  transport::QueuePair& receiver() { return receiver_; }

  /// Takes completions and posts more. Returns whether it posted.
  bool tend_sender();
  /// The same. Returns the payload that has been placed, in order, since the last call.
  std::uint64_t tend_receiver();

  bool finished() const { return completed_ == messages_; }

 private:
  std::uint32_t size_of(std::uint64_t message) const;

  Commons& commons_;
  std::uint64_t size_;
  std::uint64_t messages_;
  std::uint32_t depth_;
  transport::Segment whole_;
  transport::Segment last_;
  transport::CompletionQueue send_completions_;
  transport::CompletionQueue receive_completions_;
  transport::QueuePair sender_;
  transport::QueuePair receiver_;
  std::uint64_t posted_ = 0;
  std::uint64_t completed_ = 0;
  std::uint64_t received_ = 0;
  std::uint64_t placed_ = 0;
  wire::Psn next_psn_;
};

}  // namespace wv::sim
