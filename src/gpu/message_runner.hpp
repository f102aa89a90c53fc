// What the kernels of message_kernels.hpp do. Like the rings' code, it also runs on one CPU thread.
#pragma once

#include <cstdint>

#include "gpu/message_kernels.hpp"
#include "warpverbs/detail/scope.hpp"
#include "warpverbs/detail/serve.hpp"

namespace wv::gpu {

template <class Group>
WV_HOST_DEVICE WV_INLINE void pack(const Group& group, const Packing& packing, std::uint32_t block,
                                   std::uint32_t blocks) {
  const auto team = group.team();
  const std::uint32_t teams = group.size() / team.size();
  std::uint32_t index = 0;
  WV_NO_UNROLL
  for (std::uint32_t tile = block * teams + group.rank() / team.size(); tile < packing.tiles;
       tile += blocks * teams) {
    while (tile >= packing.end_tiles[index]) ++index;
    const Packing::Message message = packing.messages[index];
    const std::uint32_t first_tile = index == 0 ? 0 : packing.end_tiles[index - 1];
    const std::uint32_t offset = (tile - first_tile) * Packing::kTile;
    const std::uint32_t left = message.memory.size - offset;
    copy_slice<Direction::pack>(
        team.rank(), team.size(), message.memory,
        {message.packed + offset, offset, left < Packing::kTile ? left : Packing::kTile});
  }
  group.sync();
  if (group.rank() != 0 || packing.done == nullptr) return;
  detail::release_to_host();
  detail::publish(packing.done + block, packing.number);
}

/// What one round of a wait has to do. With nothing, it serves the NICs' jobs.
struct Round {
  detail::Word first = 0;
  std::uint32_t parcels = 0;
  bool last = false;
};

/// The one thread of a wait that polls over the bus.
class ChuteWatch {
 public:
  WV_HOST_DEVICE explicit ChuteWatch(const Unpacking& wait) : wait_(wait) {}

  WV_HOST_DEVICE WV_INLINE void begin() {
    detail::publish(&wait_.chute->reached, wait_.number);
    const detail::WordPair before = detail::peek_pair(&wait_.chute->placed);
    placed_ = before.low;
    abandoned_ = before.high != 0;
    heard_ = detail::nanoseconds_now();
  }

  WV_HOST_DEVICE WV_INLINE Round await_round() {
    const detail::Word start = detail::nanoseconds_now();
    while (!abandoned_) {
      const detail::WordPair seen = detail::acquire_pair(&wait_.chute->order);
      const Round round{placed_, static_cast<std::uint32_t>(seen.low - placed_),
                        static_cast<std::int32_t>((seen.low >> 32) - wait_.number) >= 0};
      const detail::Word now = detail::nanoseconds_now();
      if (seen.high != pulse_ || now < heard_) heard_ = now;  // The GPU's clock can be set back.
      pulse_ = seen.high;
      if (round.parcels != 0 || round.last) return round;
      abandoned_ = now - heard_ > wait_.patience;
      if (!abandoned_ && now - start > kQuiet) return round;
      detail::pause_on_cpu();
    }
    detail::publish(&wait_.chute->abandoned, 1);
    return {placed_, 0, true};
  }

  /// After the whole group has unpacked the round.
  WV_HOST_DEVICE WV_INLINE void finish(const Round& round) {
    if (round.parcels != 0) {
      placed_ += round.parcels;
      detail::release_to_host();
      detail::publish(&wait_.chute->placed, placed_);
    }
    if (round.last) detail::publish(&wait_.chute->left, wait_.number);
  }

 private:
  /// Nanoseconds. It is longer than a short exchange, which serving would only slow down.
  static constexpr detail::Word kQuiet = 200'000;

  const Unpacking& wait_;
  detail::Word placed_ = 0;
  detail::Word pulse_ = 0;
  detail::Word heard_ = 0;
  bool abandoned_ = false;
};

/// These messages need no jobs, but the process's queues may, while the mover cannot start.
template <class Team>
WV_HOST_DEVICE WV_OUT_OF_LINE void serve_every_lane(Team team, detail::GpuState* gpu) {
  constexpr std::uint32_t kMostClaims = 16;
  const auto lanes = static_cast<std::uint32_t>(team.broadcast(detail::acquire(&gpu->lane_count)));
  WV_NO_UNROLL
  for (std::uint32_t lane = 0; lane < lanes; ++lane) {
    WV_NO_UNROLL
    for (std::uint32_t claim = 0; claim < kMostClaims; ++claim) {
      detail::Server server(gpu, gpu->host, lane, gpu->lanes[lane].host, lane);
      if (server.step(team, detail::peek_pair(&gpu->attention), detail::Lookout::none(gpu)) !=
          detail::Served::jobs) {
        break;
      }
    }
  }
}

template <class Group>
WV_HOST_DEVICE WV_INLINE void unpack(const Group& group, const Unpacking& wait) {
  const auto team = group.team();
  ChuteWatch watch(wait);
  if (group.rank() == 0) watch.begin();
  Round round;
  do {
    if (group.rank() == 0) round = watch.await_round();
    round = group.share(round);
    if (round.parcels == 0 && !round.last && group.leads()) serve_every_lane(team, wait.gpu);
    WV_NO_UNROLL
    for (std::uint32_t i = group.rank() / team.size(); i < round.parcels;
         i += group.size() / team.size()) {
      const Chute::Label label = wait.chute->parcels[(round.first + i) % Chute::kParcels].label;
      copy_slice<Direction::unpack>(team.rank(), team.size(), label.memory, label.slice);
    }
    group.sync();
    if (group.rank() == 0) watch.finish(round);
  } while (!round.last);
}

}  // namespace wv::gpu
