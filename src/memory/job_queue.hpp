#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "base/ring.hpp"
#include "memory/overlap_filter.hpp"
#include "warpverbs/detail/job.hpp"

namespace wv::memory {

/// Jobs count from 1, so the default is one that has always retired.
using JobId = std::uint64_t;

/// A pinned buffer that jobs fill from GPU memory.
struct Staging {
  std::byte* bytes = nullptr;  ///< Aligned to 16; holds a full payload at any offset within 16.
  JobId job = 0;               ///< The last job that writes it.
};

/// Requests may not use all of the inbound ring, or a flood of them would starve the responses
/// that this end is waiting for.
enum class Priority : std::uint8_t { request, response };

/// Whether a write is the kind that can be a signal, and so must follow all writes before it.
constexpr bool is_signal_word(std::uint64_t address, std::size_t size) {
  return size == 8 && address % 8 == 0;
}

/// The NIC's end of one lane's jobs: it begins accesses to GPU memory, and learns in order that
/// they have retired. It touches only pinned memory and makes no CUDA call. One thread at a time.
class JobQueue {
 public:
  /// Until this is called there is no room for any job. `posted` is the lane's word in
  /// `GpuHost`; every job that it counts must have finished.
  void attach(detail::LaneHost* host, detail::Word* posted);
  bool attached() const { return host_ != nullptr; }

  /// Where to receive up to `size` bytes so that jobs can read payloads where they land; empty if
  /// the ring is full. Call `received` next. The bytes stay valid until the next call of this.
  std::span<std::byte> receive_space(std::size_t size);
  void received(std::size_t size);

  /// Whether `jobs` jobs with one packet's worth of bytes between them can begin.
  bool has_room(std::uint32_t jobs, Priority priority) const;

  // Each of these needs `has_room`, and moves at most one packet's payload.
  JobId place(std::uint64_t address, std::span<const std::byte> bytes);
  void fetch(Staging& to, std::size_t offset, std::uint64_t address, std::uint32_t size);
  /// The old value arrives at the start of `result`.
  void atomic(Staging& result, detail::JobKind kind, std::uint64_t address, std::uint64_t operand,
              std::uint64_t compare);

  /// Places the payloads of requests, which lie `stride` apart from `first` on, as far as there is
  /// room. Returns how many. Before each that it took, it may have overwritten 8 bytes.
  std::uint32_t place_train(std::span<const std::uint64_t> addresses,
                            std::span<const std::byte> first, std::uint32_t stride);

  std::optional<Staging> take_staging();
  /// The buffer stays intact until `recycle`, and is not used again before its job has retired.
  void give_back(const Staging& staging) { spare_.push(staging); }
  /// Call once the packets that point into staging buffers have been sent.
  void recycle() { reusable_ = spare_.size(); }

  /// Says that about this many jobs are coming, so that their entries are fetched together.
  void expect(std::uint32_t jobs) const;
  /// Keeps the next job from the GPU until `announce`, if the GPU is waiting for it. The GPU then
  /// finds those after it in the same look, which spares it a whole claim.
  void hold_next();
  /// Lets GPU code that scans the lanes see the jobs begun so far.
  void announce();
  /// Learns of finished jobs. Returns whether there were any.
  bool collect();

  bool retired(JobId job) const { return job <= retired_; }
  bool idle() const { return retired_ == posted_; }
  JobId last_posted() const { return posted_; }
  JobId last_retired() const { return retired_; }

  /// The last job on this range that has not retired, or zero.
  JobId last_touching(std::uint64_t address, std::uint64_t size) const;

  /// Turns the jobs on this range into nothing, unless GPU code has already read them. They
  /// still retire as if they had run, so the caller must fail every queue pair that may have jobs.
  void cancel(std::uint64_t address, std::uint64_t size);

 private:
  struct Written {
    JobId job = 0;
    std::uint64_t begin = 0;
    std::uint64_t end = 0;
  };

  /// Notes what the next job writes, and returns what it must wait for.
  detail::JobHeader::Ordering note_write(std::uint64_t address, std::uint32_t size);
  detail::JobHeader::Ordering order_after(JobId overlapped, const Written& next);
  std::uint32_t place_together(std::span<const std::uint64_t> addresses,
                               std::span<const std::byte> first, std::uint32_t stride);
  bool is_in_ring(const std::byte* bytes) const;
  JobId store(std::uint64_t address, std::span<const std::byte> bytes);
  JobId post(const detail::JobEntry& job);
  void release_held();
  bool touches(JobId index, std::uint64_t address, std::uint64_t size) const;
  std::uint64_t inbound_used() const;
  std::byte* inbound_at(std::uint64_t position) const;
  /// The first position from the head with `offset` within 16 and `size` bytes before the end.
  std::uint64_t next_position(std::size_t offset, std::size_t size) const;
  std::uint32_t offset_of(const std::byte* pinned) const;

  detail::LaneHost* host_ = nullptr;
  detail::Word* posted_word_ = nullptr;
  JobId posted_ = 0;
  JobId retired_ = 0;
  JobId announced_ = 0;
  std::optional<JobId> held_index_;
  detail::JobEntry held_{};
  OverlapFilter overlaps_;
  std::array<Written, detail::kLeastLag> recent_{};

  // Positions in the inbound ring only rise. Jobs need the bytes from their `floors_` entry on.
  std::uint64_t head_ = 0;
  std::uint64_t floor_ = 0;  ///< Where the latest receive began.
  bool floor_needed_ = false;
  base::Slots<std::uint64_t> floors_{detail::kJobs};

  base::Ring<Staging> spare_{detail::kStagingBuffers};
  std::size_t reusable_ = 0;
};

}  // namespace wv::memory
