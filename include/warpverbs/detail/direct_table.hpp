// What a kernel needs to reach a peer's GPU memory by itself: one table in GPU memory for each
// queue on the local path. The host changes it through jobs. docs/local.md shows the whole.
#pragma once

#include <cstdint>

#include "warpverbs/detail/descriptor.hpp"
#include "warpverbs/detail/layout.hpp"

// NOLINTBEGIN(*-avoid-c-arrays): kernels cannot call the members of std::array.
namespace wv::detail {

inline constexpr std::uint32_t kMaxMappedRegions = 128;  ///< GPU and pinned, of a NIC.
inline constexpr std::uint32_t kMaxMappingQueues = 256;  ///< Queues of a NIC that have a table.

/// A region's place is the low bits of its key. A NIC draws keys until that place is free.
inline constexpr std::uint32_t kTablePlaces = 2 * kMaxMappedRegions;

/// A *permit* is a key with these bits above it.
inline constexpr Word kPermitLocalWrite = Word{1} << 32;
inline constexpr Word kPermitWrite = Word{1} << 33;
inline constexpr Word kPermitRead = Word{1} << 34;
inline constexpr Word kPermitAtomic = Word{1} << 35;
inline constexpr Word kPermitOpen = Word{1} << 36;
/// The memory is not this GPU's, so fences must reach the whole system.
inline constexpr Word kPermitFar = Word{1} << 37;
/// Visits are counted above the permit, where the count may wrap.
inline constexpr Word kOneVisit = Word{1} << 40;

/// Whether `held` has the key and all the rights of `wanted`.
WV_HOST_DEVICE constexpr bool permits(Word held, Word wanted) {
  return (held & (wanted | 0xffff'ffff)) == wanted;
}

/// One addition to `door` both reads the permit and counts a visit, and a
/// visitor that found it open adds to `left` when its accesses are over. So the host takes the
/// permit away, and waits until as many have left as had come by then.
struct alignas(64) MappedRegion {
  Word door;
  Word left;
  // These are set a trip over the bus before the door opens, and stay until all have left.
  Word address;  ///< As the peer names it.
  Word size;
  Word mapped;  ///< As this process does.
};

/// An operation of a batch, kept in GPU memory until the commit shows which way it can go.
struct Note {
  Descriptor descriptor;
  bool misfilled;  ///< In a batch's first.
  Buffer payload;  ///< Its inline bytes.
};

/// The notes of one GPU in one process. A batch takes neighbouring pages of one shelf.
struct NoteStore {
  static constexpr std::uint32_t kShelves = 8;
  static constexpr std::uint32_t kNotesInPage = kMaxBatchSize / 64;

  Word taken[kShelves];  ///< A bit for each page.
  Note notes[kShelves * kMaxBatchSize];
};

struct DirectTable {
  alignas(128) Word has_mappings;
  Word signals_need_jobs;  ///< The last long wait for a signal ran jobs, so the next may have to.
  NoteStore* store;
  /// The peer's, and then those of this end's that kernels can address, which nobody waits to
  /// empty.
  MappedRegion regions[2 * kTablePlaces];
};

}  // namespace wv::detail
// NOLINTEND(*-avoid-c-arrays)
