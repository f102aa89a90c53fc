// Whoever waits, moves: how a team claims jobs, runs them and retires them.
#pragma once

#include <cstdint>

#include "warpverbs/detail/job.hpp"
#include "warpverbs/detail/layout.hpp"
#include "warpverbs/detail/scope.hpp"

namespace wv::detail {

/// Jobs that a quiet lane is polled for: a write and its signal fit, and the poll stays quick.
inline constexpr std::uint32_t kQuietPollWidth = 4;
/// The most shared copies in one claim, which bounds it and leaves work for other teams.
inline constexpr std::uint32_t kTeamJobsPerClaim = 8;
inline constexpr Word kScanPeriod = 16'384;  ///< Nanoseconds.
/// Earlier claims are running and bounded, so only a GPU in trouble makes a claim wait this long.
inline constexpr Word kTurnTimeout = 60'000'000'000;

enum class Served : std::uint8_t { nothing, jobs, locked_out };

/// A run of jobs. Thread i of the team holds job `first + i`.
struct Claim {
  Word first = 0;
  std::uint32_t count = 0;
  bool has_turn = false;  ///< Every earlier job is known to have finished.
};

/// With the lane's gate held, reads the next jobs, takes those that are there and opens the gate.
/// So one team at a time polls a lane over the bus.
template <class Team>
WV_HOST_DEVICE WV_INLINE Claim claim_jobs(const Team& team, GpuState* gpu, std::uint32_t lane,
                                          LaneHost* host, Word gate, bool visiting, JobEntry& job) {
  LaneState& state = gpu->lanes[lane];
  const bool had_backlog = (gate & kGateBacklog) != 0;
  const std::uint32_t width =
      had_backlog || team.size() < kQuietPollWidth ? team.size() : kQuietPollWidth;
  Claim claim;
  claim.first = gate >> kGateShift;
  const Word index = claim.first + team.rank();
  const Word retired = peek_credit(&state.retired);  // Loading a job acquires it as well.
  const bool arrived =
      team.rank() < width && job.load(host->jobs[index % kJobs], JobEntry::lap(index, kJobs));
  claim.has_turn = team.broadcast(retired) == claim.first;

  const std::uint32_t shared =
      team.ballot(arrived && needs_team(JobHeader(job.words[0]), job.words[1]));
  const bool fits = count_bits(shared & low_bits(team.rank() + 1)) <= kTeamJobsPerClaim;
  const std::uint32_t present = lowest_bit(~Word{team.ballot(arrived)});
  claim.count = lowest_bit(~Word{team.ballot(arrived && fits)});

  const bool backlog = present == width || claim.count < present;
  if (team.rank() == 0) {
    publish(&state.gate, (claim.first + claim.count) << kGateShift | (backlog ? kGateBacklog : 0));
    if (backlog && !had_backlog) set_bits(&gpu->attention, Word{1} << lane);
    if (!backlog && (had_backlog || visiting)) clear_bits(&gpu->attention, Word{1} << lane);
  }
  return claim;
}

template <class Team>
WV_HOST_DEVICE WV_INLINE bool await_turn(const Team& team, LaneState& state, Claim& claim) {
  if (claim.has_turn) return true;
  bool mine = true;
  if (team.rank() == 0) {
    const Word start = nanoseconds_now();
    while (mine && acquire(&state.retired) != claim.first) {
      pause_for(20);
      mine = nanoseconds_now() - start < kTurnTimeout;
    }
  }
  team.sync();
  claim.has_turn = team.broadcast(mine ? 1 : 0) != 0;
  return claim.has_turn;
}

/// Runs the claimed jobs: first all the unordered ones, then, once every earlier claim has
/// finished, the ordered ones one by one. False if that turn never came.
template <class Team>
WV_HOST_DEVICE WV_INLINE bool run_jobs(const Team& team, LaneState& state, LaneHost* host,
                                       Claim& claim, const JobEntry& job) {
  const JobHeader header(job.words[0]);
  const Word address = job.words[1];
  const bool held = team.rank() < claim.count;
  const std::uint32_t shared = team.ballot(held && needs_team(header, address));
  std::uint32_t ordered = team.ballot(held && header.ordered());
  std::uint32_t now = low_bits(claim.count) & ~ordered;
  Word last_word = 0;
  team.sync();
  // One loop serves both phases, so that the copy is compiled once.
  WV_NO_UNROLL
  while ((now | ordered) != 0) {
    if (now == 0) {
      if (!await_turn(team, state, claim)) return false;
      now = ordered & (0 - ordered);
      ordered &= ~now;
      // It may be a signal, which hands over all before it. A run on one word needs one fence.
      const Word word = team.broadcast(header.is_copy() ? 0 : address, lowest_bit(now));
      team.sync();
      if (word != 0 && word != last_word) release_to_gpu();
      last_word = word;
    }
    const std::uint32_t alone = now & ~shared;
    const std::uint32_t owner = alone != 0 ? team.rank() : lowest_bit(now);
    now &= alone != 0 ? ~alone : now - 1;
    const JobHeader its_header(team.broadcast(header.word(), owner));
    const Word its_address = team.broadcast(address, owner);
    if (alone != 0 && (alone >> team.rank() & 1) == 0) continue;
    if (its_header.is_copy()) {
      run_copy(alone != 0 ? 0 : team.rank(), alone != 0 ? 1 : team.size(), host, its_header,
               its_address);
    } else {
      run_word_job(host, header, address, job.words + kFirstJobOperand);
    }
  }
  return true;
}

/// Serves one claim of one lane. `visiting` says that the lane's attention bit brought the team.
template <class Team>
WV_HOST_DEVICE WV_INLINE Served serve(const Team& team, GpuState* gpu, std::uint32_t lane,
                                      LaneHost* host, bool visiting, bool look_first) {
  LaneState& state = gpu->lanes[lane];
  Word gate = 0;
  if (team.rank() == 0) {
    if (look_first) gate = peek(&state.gate);
    if ((gate & kGateLocked) == 0) gate = set_bits(&state.gate, kGateLocked);
  }
  gate = team.broadcast(gate);
  if ((gate & kGateLocked) != 0) return Served::locked_out;

  JobEntry job{};
  Claim claim = claim_jobs(team, gpu, lane, host, gate, visiting, job);
  if (claim.count == 0) return Served::nothing;
  if (!run_jobs(team, state, host, claim, job)) return Served::nothing;
  team.sync();
  if (team.rank() == 0) {
    release_to_host();
    publish(&host->done[claim.first % kJobs], claim.first + claim.count);
  }
  // An addition, unlike a store, passes on the releases of the claims before this one.
  if (await_turn(team, state, claim) && team.rank() == 0) add_to(&state.retired, claim.count);
  return Served::jobs;
}

/// If a scan is due, and no other team has begun it, marks the lanes that have unclaimed jobs.
/// This is how lanes that nobody waits on are served. Returns the bits that it set.
template <class Team>
WV_HOST_DEVICE WV_INLINE Word scan_lanes(const Team& team, GpuState* gpu, Word due, Word now) {
  // The second test holds unless the clock was set back.
  if (now < due && due - now < 2 * kScanPeriod) return 0;
  const Word lanes = team.broadcast(acquire(&gpu->lane_count));
  const Word first = due % kMaxLanesPerGpu;
  const Word next = first + team.size() < lanes ? first + team.size() : 0;
  const Word next_due = (now + kScanPeriod) / kMaxLanesPerGpu * kMaxLanesPerGpu + next;
  if (team.broadcast(team.rank() == 0 ? swap_if(&gpu->next_scan, due, next_due) : 0) != due) {
    return 0;
  }
  const Word lane = first + team.rank();
  const bool pending = lane < lanes && peek(&gpu->host->lanes[lane].jobs_posted) >
                                           peek(&gpu->lanes[lane].gate) >> kGateShift;
  const Word found = Word{team.ballot(pending)} << first;
  if (found != 0 && team.rank() == 0) set_bits(&gpu->attention, found);
  return found;
}

/// What a team does between two looks at what it waits for.
class Server {
 public:
  static constexpr std::uint32_t kNoHome = kMaxLanesPerGpu;

  /// It polls its `home` lane, and visits any that wants attention. `turn` spreads teams out.
  WV_HOST_DEVICE Server(GpuState* gpu, std::uint32_t home, LaneHost* home_host, std::uint32_t turn)
      : gpu_(gpu), home_host_(home_host), home_(home), turn_(turn) {}

  /// `hints` is `GpuState::attention` and `next_scan`. Both arguments are the same in the whole
  /// team. Returns whether it ran a job.
  template <class Team>
  WV_HOST_DEVICE WV_INLINE bool step(const Team& team, WordPair hints, Word now) {
    const bool has_home = home_ != kNoHome;
    Word others = 0;
    if (!has_home || (steps_++ & 1) != 0) {
      others = hints.low;
      if (has_home)
        others = (others | scan_lanes(team, gpu_, hints.high, now)) & ~(Word{1} << home_);
    }
    Served served = Served::locked_out;
    if (others != 0 || has_home) {
      const std::uint32_t lane = others != 0 ? next_of(others) : home_;
      LaneHost* host = others != 0 ? host_of(lane) : home_host_;
      served = serve(team, gpu_, lane, host, others != 0, misses_ != 0);
    }
    if (served != Served::locked_out) {
      misses_ = 0;
    } else {
      // Many waiters would crowd the one that polls off the cache line, so they thin out.
      misses_ += misses_ < kMostMisses ? 1 : 0;
      pause_for(misses_ * 32);
    }
#ifndef __CUDA_ARCH__
    if (served == Served::nothing) pause_for(0);  // The NIC's thread may need this core.
#endif
    return served == Served::jobs;
  }

 private:
  static constexpr std::uint32_t kMostMisses = 128;

  WV_HOST_DEVICE std::uint32_t next_of(Word lanes) {
    const Word later = lanes & (~Word{0} << (turn_ + 1) % kMaxLanesPerGpu);
    turn_ = lowest_bit(later != 0 ? later : lanes);
    return turn_;
  }
  WV_HOST_DEVICE LaneHost* host_of(std::uint32_t lane) const {
    return at_address<LaneHost>(peek(reinterpret_cast<const Word*>(&gpu_->lanes[lane].host)));
  }

  GpuState* gpu_;
  LaneHost* home_host_;
  std::uint32_t home_;
  std::uint32_t turn_;
  std::uint32_t steps_ = 0;
  std::uint32_t misses_ = 0;
};

/// The `hints` for `Server::step`.
template <class Team>
WV_HOST_DEVICE WV_INLINE WordPair agree(const Team& team, WordPair pair) {
  return {team.broadcast(pair.low), team.broadcast(pair.high)};
}

/// The mover: serves until no team has had a job for `linger`, and never longer than `life`.
/// Team `index` polls the lane of that number, if there is one.
template <class Team>
WV_HOST_DEVICE void move(const Team& team, GpuState* gpu, std::uint32_t index, Word life,
                         Word linger) {
  const bool has_home = index < team.broadcast(acquire(&gpu->lane_count));
  Server server(gpu, has_home ? index : Server::kNoHome,
                has_home ? gpu->lanes[index].host : nullptr, index);
  const Word start = team.broadcast(nanoseconds_now());
  for (Word now = start; now - start < life; now = team.broadcast(nanoseconds_now())) {
    const Word busy = team.broadcast(peek(&gpu->mover_busy));
    if (now > (busy > start ? busy : start) + linger) return;
    const bool worked = server.step(team, agree(team, peek_pair(&gpu->attention)), now);
    if (worked && team.rank() == 0) publish(&gpu->mover_busy, nanoseconds_now());
  }
}

}  // namespace wv::detail
