// The one loop in which packet calls wait. It has a deadline, and serves the GPU's RDMA jobs.
#pragma once

#include <chrono>
#include <cstdint>
#include <thread>

#include "warpverbs/detail/packet_layout.hpp"
#include "warpverbs/detail/scope.hpp"
#include "warpverbs/detail/serve.hpp"
#include "warpverbs/status.hpp"
#include "warpverbs/timeout.hpp"

namespace wv::detail {

/// What a wait got: `count` entries from `first`.
struct Grant {
  Status status = Status::pending;
  std::uint32_t count = 0;
  Word first = 0;
  Word hint = 0;
};

/// What an attempt should know of the wait that makes it.
struct Patience {
  bool overdue;   ///< This is the last attempt.
  bool can_stay;  ///< No lane needs serving, so it may poll many times.
};

WV_HOST_DEVICE inline Status check_end(const PacketEnd& end) {
  if (end.word == nullptr) return Status::closed;
  return end.runs_on == WV_ON_GPU_ELSE(RunsOn::gpu, RunsOn::cpu) ? Status::ok
                                                                 : Status::invalid_argument;
}

/// Visits lane `turn` and those that want attention, for as long as that finds jobs, within limits.
template <class Team>
WV_HOST_DEVICE WV_OUT_OF_LINE void serve_lanes(Team team, GpuState* gpu, std::uint32_t turn) {
  constexpr std::uint32_t kMostSteps = 16;
  const auto lane = static_cast<std::uint32_t>(turn % team.broadcast(acquire(&gpu->lane_count)));
  Server server(gpu, gpu->host, lane, gpu->lanes[lane].host, turn);
  WV_NO_UNROLL
  for (std::uint32_t step = 0; step < kMostSteps; ++step) {
    const WordPair hints = peek_pair(&gpu->attention);
    const Served served = server.step(team, hints, Lookout::none(gpu));
    if (served != Served::jobs && (step != 0 || team.broadcast(hints.low) == 0)) return;
  }
}

/// A CPU thread that has waited long sleeps, for a small part of that time.
WV_HOST_DEVICE inline void rest_after([[maybe_unused]] Word waited) {
#ifdef __CUDA_ARCH__
  pause_for(32);
#else
  constexpr Word kLong = 1'000'000;
  if (waited < kLong) return pause_on_cpu();
  std::this_thread::sleep_for(std::chrono::nanoseconds(waited < 16 * kLong ? waited / 16 : kLong));
#endif
}

/// The group's first thread calls `attempt(Patience)` until that gives a status other than
/// `pending`. The whole group gets the result, and has then acquired what that thread did.
template <class Group, class Attempt>
WV_HOST_DEVICE WV_INLINE Grant wait_for_grant(const Group& group, const PacketEnd& end,
                                              Timeout timeout, const Attempt& attempt) {
  if (const Status status = check_end(end); status != Status::ok) return {status};
  Grant grant;
  if (group.leads()) {
    const auto team = group.team();
    const Word limit = timeout.nanoseconds_or(end.timeout);
    Word last = team.broadcast(nanoseconds_now());
    // Seeding the turn from the clock lets a series of short waits visit all the lanes.
    auto turn = static_cast<std::uint32_t>((last >> 5) + (last >> 10));
    for (Word waited = 0;;) {
      const bool has_lanes = end.gpu != nullptr && team.broadcast(peek(&end.gpu->lane_count)) != 0;
      const bool overdue = waited >= limit;
      if (team.rank() == 0) grant = attempt(Patience{overdue, !overdue && !has_lanes});
      if (team.ballot(grant.status != Status::pending) != 0) break;
      if (has_lanes) serve_lanes(team, end.gpu, turn++);
      if (overdue) {
        grant.status = Status::timeout;
        break;
      }
      rest_after(waited);
      const Word now = team.broadcast(nanoseconds_now());
      waited += now > last ? now - last : 0;  // The GPU's clock can be set back.
      last = now;
    }
    const Word both = team.broadcast(Word{grant.count} << 8 | static_cast<Word>(grant.status));
    grant = {static_cast<Status>(both & 0xff), static_cast<std::uint32_t>(both >> 8),
             team.broadcast(grant.first), team.broadcast(grant.hint)};
  }
  return group.share(grant);
}

/// Hands over, by one word, all that the group has read and written.
template <class Group>
WV_HOST_DEVICE WV_INLINE void hand_over(const Group& group, Word* word, Word value) {
  group.sync();
  if (group.rank() != 0) return;
  release_to_host();
  publish(word, value);
}

}  // namespace wv::detail
