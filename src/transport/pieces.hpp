// One packet's share of a scatter list, and the ways that bytes move between the two.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "transport/context.hpp"
#include "transport/turn.hpp"
#include "transport/work.hpp"
#include "warpverbs/limits.hpp"

namespace wv::transport {

/// A payload on its way out of GPU memory.
struct Fetched {
  memory::Staging staging;
  std::span<const std::byte> payload;
};

class Pieces {
 public:
  /// Finds `size` bytes from `offset` in `buffers`. False if a key, right or range is wrong.
  bool resolve(const Context& context, const Buffers& buffers, std::uint64_t offset,
               std::uint64_t size, Access wanted) {
    return resolve_as({context.regions, context.protection.domain, wanted}, buffers, offset, size);
  }
  bool resolve_receive(const Context& context, const Buffers& buffers, std::uint64_t offset,
                       std::uint64_t size) {
    return resolve_as({context.regions, context.receive_domain, Access::local_write}, buffers,
                      offset, size);
  }

  /// Adds a range that has been checked.
  void add(memory::Location at, std::uint32_t size) {
    if (size == 0) return;
    pieces_[count_++] = {at.address, size, at.reach == memory::Reach::gpu};
    if (at.reach == memory::Reach::gpu) ++gpu_pieces_;
  }

  bool on_gpu() const { return gpu_pieces_ != 0; }
  bool touches_host(std::uint64_t begin, std::uint64_t end) const;

  /// Copies to the host pieces and begins jobs for the others; returns the last job, or zero.
  /// If there is no room for the jobs it touches nothing and returns nothing.
  std::optional<memory::JobId> scatter(memory::JobQueue& jobs, std::span<const std::byte> payload,
                                       memory::Priority priority) const;

  /// Begins collecting the pieces in a staging buffer. Nothing if there is no room now.
  std::optional<Fetched> fetch(memory::JobQueue& jobs) const;

  /// Sends host pieces as one payload.
  void send(Turn& turn, wire::Headers& headers, wire::PacketSink::Payload kind) const;

 private:
  struct Piece {
    std::uint64_t address;
    std::uint32_t size;
    bool on_gpu;
  };
  struct Claim {
    const memory::RegionTable& regions;
    ProtectionDomain domain;
    Access wanted;
  };
  bool resolve_as(Claim claim, const Buffers& buffers, std::uint64_t offset, std::uint64_t size) {
    if (buffers.segments.empty() || offset + size > buffers.segments.front().size) {
      return resolve_list(claim, buffers, offset, size);
    }
    return size == 0 || add_part(claim, buffers, buffers.segments.front(), offset,
                                 static_cast<std::uint32_t>(size));
  }
  bool resolve_list(Claim claim, const Buffers& buffers, std::uint64_t offset, std::uint64_t size);
  bool add_part(Claim claim, const Buffers& buffers, const Segment& segment, std::uint64_t offset,
                std::uint32_t size) {
    const std::uint64_t address = segment.address + offset;
    const memory::Location at =
        buffers.is_inline
            ? memory::Location{memory::Reach::host, address}
            : claim.regions.locate(segment.key, claim.domain, address, size, claim.wanted);
    add(at, size);
    return at.reach != memory::Reach::denied;
  }
  std::span<const Piece> pieces() const { return {pieces_.data(), count_}; }

  std::array<Piece, kMaxSegments> pieces_;  // Left unset: this is made for every packet.
  std::uint32_t count_ = 0;
  std::uint32_t gpu_pieces_ = 0;
};

/// Payloads fetched ahead of the packets that will carry them, in order. A payload is dropped once
/// sent, and fetched again if it must be resent, so a stalled queue holds no pinned memory.
class Prefetch {
 public:
  explicit Prefetch(memory::JobQueue& jobs) : jobs_(jobs) {}
  Prefetch(const Prefetch&) = delete;
  Prefetch& operator=(const Prefetch&) = delete;
  ~Prefetch() { clear(); }

  /// False if there is no room now.
  bool begin(const Pieces& pieces);

  bool empty() const { return fetched_.empty(); }
  bool ready() const { return !fetched_.empty() && jobs_.retired(fetched_.front().staging.job); }

  /// Needs `ready`. The bytes last until the job queue next recycles.
  std::span<const std::byte> take();

  void clear() {
    while (!fetched_.empty()) take();
  }

 private:
  static constexpr std::size_t kDepth = 256;
  memory::JobQueue& jobs_;
  base::Ring<Fetched> fetched_{kDepth};
};

}  // namespace wv::transport
