// Work on its way from a poster to the transport. CPU threads and kernels each have a source of
// their own on a queue, so neither ever read-modify-writes a word of the other's.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <span>

#include "base/ring.hpp"
#include "transport/work.hpp"
#include "warpverbs/detail/copy.hpp"
#include "warpverbs/detail/receive_result.hpp"
#include "warpverbs/queue_info.hpp"

namespace wv::nic {

/// An operation or a receive. It stays in place until complete, so the transport borrows from it.
struct Posted {
  detail::Descriptor descriptor;
  detail::ReceiveResult result;
  transport::Segment signal_segment;
  std::uint32_t segment_count;
  bool holds_payload;  ///< Its one segment is host memory of ours, not of a region.
  std::array<transport::Segment, kMaxSegments + 1> segments;

  /// Takes the descriptor, with its own local range as the only segment.
  void assign(const detail::Descriptor& from) {
    descriptor = from;
    segments[0] = {from.local_address, from.size, from.local_key};
    segment_count = from.discards_result ? 0 : 1;
    holds_payload = false;
  }

  void point_at(const void* payload) {
    segments[0].address = reinterpret_cast<std::uint64_t>(payload);
    holds_payload = true;
  }

  /// Keeps up to `kMaxInlineSize` bytes where a longer list would be.
  void embed(const void* payload) {
    static_assert(sizeof(transport::Segment) * kMaxSegments >= kMaxInlineSize);
    void* room = &segments[1];
    if (descriptor.size != 0) std::memcpy(room, payload, descriptor.size);
    point_at(room);
  }

  /// The same for a descriptor's own payload, whose room is all there to be read.
  void embed_words(const void* words) {
    point_at(std::memcpy(static_cast<void*>(&segments[1]), words,
                         detail::kEmbeddedWords * sizeof(detail::Word)));
  }

  /// For a payload that it holds, of up to `kMaxInlineSize` bytes with the word.
  void append_signal() {
    auto* room = reinterpret_cast<std::byte*>(&segments[1]);
    std::memmove(room, detail::at_address(segments[0].address), descriptor.size);
    std::memcpy(room + descriptor.size, &descriptor.signal_value, sizeof descriptor.signal_value);
    segments[0].size += sizeof descriptor.signal_value;
    point_at(room);
  }

  transport::Buffers buffers() const { return {{segments.data(), segment_count}, holds_payload}; }
};

/// Entries by ticket, counted from 0. All but `posted` belongs to the lane.
struct WorkList {
  explicit WorkList(std::uint32_t capacity) : depth(capacity), entries(capacity), cars(capacity) {}

  const std::uint32_t depth;
  base::Slots<Posted> entries;
  base::Slots<wire::Car> cars;  ///< Of the entries that went to the transport as trains.
  alignas(64) std::atomic<std::uint64_t> posted{0};  ///< Entries before this are filled.
  alignas(64) std::uint64_t taken = 0;               ///< Handed to the transport.
  std::uint64_t completed = 0;
};

struct WorkSource {
  WorkSource(const QueueOptions& options, detail::QueueHost& reports_to)
      : sends(options.depth), receives(options.receive_depth), status(reports_to) {}

  WorkList sends;
  WorkList receives;
  detail::QueueHost& status;
};

}  // namespace wv::nic
