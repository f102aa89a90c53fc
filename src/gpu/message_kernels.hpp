// The two kernels behind a stream's MPI messages, which pass through pinned memory. One packs the
// sends of a start. The other holds the stream, and unpacks what the host hands it meanwhile.
// Like the rings' code, they also run on one CPU thread.
#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/strided.hpp"
#include "warpverbs/detail/scope.hpp"

namespace wv::gpu {

struct Packing {
  static constexpr std::uint32_t kThreads = 256;
  static constexpr std::uint32_t kMostBlocks = 64;
  static constexpr std::uint32_t kMostMessages = 32;
  static constexpr std::uint32_t kTile = 8192;  ///< The bytes that a block packs at a time.

  struct Message {
    Strided memory;
    detail::Word packed = 0;
    std::uint32_t end_tile = 0;  ///< Tiles are numbered through all the messages.
  };

  /// Each block ends by storing `number` in its own word here, unless this is null.
  detail::Word* done = nullptr;
  detail::Word number = 0;
  std::uint32_t tiles = 0;
  Message messages[kMostMessages];
};

template <class Group>
WV_HOST_DEVICE WV_INLINE void pack(const Group& group, const Packing& packing, std::uint32_t block,
                                   std::uint32_t blocks) {
  std::uint32_t index = 0;
  WV_NO_UNROLL
  for (std::uint32_t tile = block; tile < packing.tiles; tile += blocks) {
    while (tile >= packing.messages[index].end_tile) ++index;
    const Packing::Message message = packing.messages[index];
    const std::uint32_t first_tile = index == 0 ? 0 : packing.messages[index - 1].end_tile;
    const std::uint32_t offset = (tile - first_tile) * Packing::kTile;
    const std::uint32_t left = message.memory.size - offset;
    copy_slice<Direction::pack>(
        group.rank(), group.size(), message.memory,
        {message.packed + offset, offset, left < Packing::kTile ? left : Packing::kTile});
  }
  group.sync();
  if (group.rank() != 0 || packing.done == nullptr) return;
  detail::release_to_host();
  detail::publish(packing.done + block, packing.number);
}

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
};

/// What one round of a wait has to do.
struct Round {
  detail::Word first = 0;
  std::uint32_t parcels = 0;
  bool last = false;
};

/// One thread polls over the bus for its whole group.
WV_HOST_DEVICE WV_INLINE Round await_round(const Unpacking& wait, detail::Word placed) {
  detail::Word pulse = 0;
  detail::Word since = detail::nanoseconds_now();
  for (;;) {
    const detail::WordPair seen = detail::acquire_pair(&wait.chute->order);
    const Round round{placed, static_cast<std::uint32_t>(seen.low - placed),
                      static_cast<std::int32_t>((seen.low >> 32) - wait.number) >= 0};
    if (round.parcels != 0 || round.last) return round;
    const detail::Word now = detail::nanoseconds_now();
    if (seen.high != pulse || now < since) since = now;  // The GPU's clock can be set back.
    pulse = seen.high;
    if (now - since > wait.patience) {
      detail::publish(&wait.chute->abandoned, 1);
      return {placed, 0, true};
    }
    detail::pause_on_cpu();
  }
}

template <class Group>
WV_HOST_DEVICE WV_INLINE void unpack(const Group& group, const Unpacking& wait) {
  Chute& chute = *wait.chute;
  const auto team = group.team();
  detail::Word placed = 0;
  Round round;
  if (group.rank() == 0) {
    detail::publish(&chute.reached, wait.number);
    const detail::WordPair before = detail::peek_pair(&chute.placed);
    placed = before.low;
    round.last = before.high != 0;
  }
  do {
    if (group.rank() == 0 && !round.last) round = await_round(wait, placed);
    round = group.share(round);
    WV_NO_UNROLL
    for (std::uint32_t i = group.rank() / team.size(); i < round.parcels;
         i += group.size() / team.size()) {
      const Chute::Label label = chute.parcels[(round.first + i) % Chute::kParcels].label;
      copy_slice<Direction::unpack>(team.rank(), team.size(), label.memory, label.slice);
    }
    group.sync();
    if (group.rank() == 0 && round.parcels != 0) {
      placed += round.parcels;
      detail::release_to_host();
      detail::publish(&chute.placed, placed);
    }
  } while (!round.last);
  if (group.rank() == 0) detail::publish(&chute.left, wait.number);
}

}  // namespace wv::gpu
