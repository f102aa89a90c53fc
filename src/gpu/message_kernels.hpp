// The arguments of the two kernels behind a stream's MPI messages, which pass through pinned
// memory. One packs the sends of a start. The other holds the stream, and unpacks what the host
// hands it meanwhile.
#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/strided.hpp"
#include "warpverbs/detail/layout.hpp"

namespace wv::gpu {

struct Packing {
  static constexpr std::uint32_t kThreads = 256;
  static constexpr std::uint32_t kMostBlocks = 64;
  static constexpr std::uint32_t kMostMessages = 32;
  /// The bytes that a warp packs at a time. Short messages thus share a block, and its fence.
  static constexpr std::uint32_t kTile = 1024;
  static constexpr std::uint32_t kTilesPerBlock = kThreads / 32;

  struct Message {
    Strided memory;
    detail::Word packed = 0;
  };

  /// Each block ends by storing `number` in its own word here, unless this is null.
  detail::Word* done = nullptr;
  detail::Word number = 0;
  std::uint32_t tiles = 0;
  /// Tiles are numbered through all the messages. Side by side, these are quick to search.
  std::uint32_t end_tiles[kMostMessages]{};
  Message messages[kMostMessages];
};

/// In pinned memory: a ring of parcels from the host to one waiting kernel after another.
struct Chute {
  static constexpr std::uint32_t kParcels = 256;
  static constexpr std::uint32_t kParcelSize = 2048;

  struct Label {
    Strided memory;
    Slice slice;
  };
  struct Parcel {
    alignas(128) Label label;
    alignas(128) std::byte bytes[kParcelSize];
  };

  /// The low halves of the last wait that may end and of the count of parcels. They share a word,
  /// so that a kernel cannot see its release and miss the parcels before it.
  WV_HOST_DEVICE static detail::Word order_of(detail::Word released, detail::Word posted) {
    return released << 32 | static_cast<std::uint32_t>(posted);
  }

  // The host writes these.
  alignas(128) detail::Word order = 0;
  detail::Word pulse = 0;  ///< It keeps changing while the host attends to a wait.

  // Kernels write these.
  alignas(128) detail::Word placed = 0;  ///< Parcels.
  detail::Word abandoned = 0;            ///< A wait gave up on the host.
  detail::Word reached = 0;              ///< The last wait that has begun.
  detail::Word left = 0;                 ///< The last wait that has ended.

  Parcel parcels[kParcels];
};

struct Unpacking {
  static constexpr std::uint32_t kThreads = 512;

  Chute* chute = nullptr;
  detail::Word number = 0;
  /// Nanoseconds without a pulse. The host keeps the real deadline; this is for a host that is
  /// gone.
  detail::Word patience = 0;
  detail::GpuState* gpu = nullptr;
};

}  // namespace wv::gpu
