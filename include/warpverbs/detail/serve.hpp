// Whoever waits, moves: how a team runs jobs and retires them.
#pragma once

#include <cstdint>

#include "warpverbs/detail/claim.hpp"

namespace wv::detail {

/// Earlier claims are running and bounded, so only a GPU in trouble makes a claim wait this long.
inline constexpr Word kTurnTimeout = 60'000'000'000;  // Nanoseconds.
/// Polls of a quiet lane before a waiter looks at its deadline again: some tens of microseconds.
inline constexpr std::uint32_t kPollsInARow = 24;

enum class Served : std::uint8_t { nothing, jobs, locked_out };

/// Waits until the jobs before the claim have finished, but for as many of the last as each thread
/// can `spare`. False if they never did.
template <class Team>
WV_HOST_DEVICE WV_INLINE bool await_earlier(const Team& team, LaneState& state, Claim& claim,
                                            std::uint32_t spare = 0) {
  if (claim.has_turn) return true;
  const Word start = nanoseconds_now();
  for (;;) {
    const Word running =
        claim.first - team.broadcast(team.rank() == 0 ? acquire(&state.retired) : 0);
    claim.has_turn = running == 0;
    if (team.ballot(running > spare) == 0) break;
    if (team.ballot(nanoseconds_now() >= start + kTurnTimeout) != 0) return false;
    pause_for(20);
  }
  team.sync();
  return true;
}

/// Runs the claimed jobs: first all that may run together, then, once every earlier claim has
/// finished, the serial ones one by one. False if that turn never came.
template <class Team>
WV_HOST_DEVICE WV_INLINE bool run_jobs(const Team& team, LaneState& state, LaneHost* host,
                                       Claim& claim, const JobEntry& job) {
  const JobHeader header(job.words[0]);
  const Word address = job.words[1];
  const bool held = team.rank() < claim.count;
  const std::uint32_t shared = team.ballot(held && needs_team(header, address));
  const std::uint32_t words = team.ballot(held && !header.is_copy());
  std::uint32_t serial = team.ballot(held && header.order() == JobOrder::serial);
  const std::uint32_t spare = held && header.lag() != 0 ? header.lag() - 1 - team.rank() : kJobs;
  if (team.ballot(spare != kJobs) != 0 && !await_earlier(team, state, claim, spare)) return false;
  std::uint32_t now = low_bits(claim.count) & ~serial;

  const bool all_serial = now == 0;
  Word last_word = 0;
  team.sync();
  // One loop serves both phases, so that the copy is compiled once.
  WV_NO_UNROLL
  while ((now | serial) != 0) {
    if (now == 0) {
      if (!await_earlier(team, state, claim)) return false;
      now = serial & (0 - serial);
      serial &= ~now;
      // It may be a signal, which hands over all before it. A run on one word needs one fence.
      const Word word = (now & words) != 0 ? team.broadcast(address, lowest_bit(now)) : 0;
      team.sync();
      if (word != 0 && word != last_word && !(claim.fenced && now == 1 && all_serial))
        release_to_gpu();
      last_word = word;
    }
    if (((now & words) >> team.rank() & 1) != 0) {
      run_word_job(host, header, address, job.words + kFirstJobOperand);
    }
    now &= ~words;
    if (now == 0) continue;

    if constexpr (Team::kCopiesAtOnce > 1) {
      const std::uint32_t owners = now & shared & team.ballot(is_whole_vectors(header, address));
      if (owners != 0) {
        now = (now & ~owners) | run_copies_at_once(team, host, owners, header, address);
        continue;
      }
    }
    const std::uint32_t alone = now & ~shared;
    const std::uint32_t owner = alone != 0 ? team.rank() : lowest_bit(now);
    now &= alone != 0 ? ~alone : now - 1;
    const JobHeader its_header(team.broadcast(header.word(), owner));
    const Word its_address = team.broadcast(address, owner);
    if (alone == 0 && its_header.is_train()) {
      run_train(team, its_header.pinned(host), its_header.size(),
                team.broadcast(job.words[kFirstJobOperand], owner));
    } else if (alone == 0 || (alone >> team.rank() & 1) != 0) {
      run_copy(alone != 0 ? 0 : team.rank(), alone != 0 ? 1 : team.size(), host, its_header,
               its_address);
    }
  }
  return true;
}

/// What a team does between two looks at its deadline.
class Server {
 public:
  static constexpr std::uint32_t kNoHome = kMaxLanesPerGpu;

  /// It polls its `home` lane, and visits any that wants attention. `turn` spreads teams over
  /// lanes and over time, and is the same in the whole team.
  WV_HOST_DEVICE Server(GpuState* gpu, const GpuHost* gpu_host, std::uint32_t home,
                        LaneHost* home_host, std::uint32_t turn)
      : gpu_(gpu), home_host_(home_host), rounds_{gpu_host, turn, 0}, home_(home), turn_(turn) {}

  /// Serves one claim. `hints` is `GpuState::attention` and `lane_count`, as any thread saw them.
  template <class Team>
  WV_HOST_DEVICE WV_INLINE Served step(const Team& team, WordPair hints, Lookout lookout) {
    const bool has_home = home_ != kNoHome;
    rounds_.lanes = static_cast<std::uint32_t>(hints.high);
    Word others = team.broadcast(hints.low);
    if (has_home) others = (steps_++ & 1) != 0 ? others & ~(Word{1} << home_) : 0;
    seen_ = 0;
    Served served = Served::locked_out;
    if (others != 0 || has_home) {
      const std::uint32_t lane = others != 0 ? next_of(others) : home_;
      if (others != 0) lookout = Lookout::none(gpu_);
      served = serve(team, lane, others != 0 ? host_of(lane) : home_host_, lookout);
      if (others != 0) seen_ = 0;
    }
    if (served == Served::locked_out) {
      // Many waiters would crowd the one that polls off the cache line, so they thin out.
      misses_ += misses_ < kMostMisses ? 1 : 0;
      pause_for(misses_ * 32);
    } else {
      misses_ = 0;
    }
    return served;
  }

  /// The lookout's word, if this thread acquired it in the last step; otherwise zero.
  WV_HOST_DEVICE Word seen() const { return seen_; }

 private:
  static constexpr std::uint32_t kMostMisses = 64;

  template <class Team>
  WV_HOST_DEVICE WV_INLINE Served serve(const Team& team, std::uint32_t lane, LaneHost* host,
                                        const Lookout& lookout) {
    LaneState& state = gpu_->lanes[lane];
    Word gate = 0;
    if (team.rank() == 0) {
      if (misses_ != 0) gate = peek(&state.gate);
      if ((gate & kGateLocked) == 0) gate = set_bits(&state.gate, kGateLocked);
    }
    gate = team.broadcast(gate);
    if ((gate & kGateLocked) != 0) return Served::locked_out;

    JobEntry job{};
    Visit<Team> visit(team, gpu_, lane, host, gate);
    Claim& claim = visit.claim();
    if (!visit.poll(lookout, rounds_, job)) {
      visit.open_gate(false);
      if (team.rank() == 0 && visit.seen() >= lookout.target) {
        seen_ = settle(lookout.word, visit.seen());
      }
      return Served::nothing;
    }
    if (visit.run_in_place(host, lookout)) {
      visit.open_gate(false);
      team.sync();
      seen_ = settle(lookout.word, visit.seen());
      if (team.rank() == 0) {
        publish(&host->done[claim.first % kJobs], claim.first + claim.count);
        add_to(&state.retired, claim.count);
      }
      return Served::jobs;
    }
    visit.open_gate(visit.take(job));
    if (!run_jobs(team, state, host, claim, job)) return Served::nothing;
    team.sync();
    if (team.rank() == 0) {
      // The fence that retires the jobs also acquires the word, which they may just have set.
      seen_ = settle(lookout.word, peek(lookout.word));
      publish(&host->done[claim.first % kJobs], claim.first + claim.count);
    }
    // An addition, unlike a store, passes on the releases of the claims before this one.
    if (await_earlier(team, state, claim) && team.rank() == 0) add_to(&state.retired, claim.count);
    return Served::jobs;
  }

  WV_HOST_DEVICE std::uint32_t next_of(Word lanes) {
    const Word later = lanes & (~Word{0} << (turn_ + 1) % kMaxLanesPerGpu);
    turn_ = lowest_bit(later != 0 ? later : lanes);
    return turn_;
  }
  WV_HOST_DEVICE LaneHost* host_of(std::uint32_t lane) const {
    return at_address<LaneHost>(acquire(reinterpret_cast<const Word*>(&gpu_->lanes[lane].host)));
  }

  GpuState* gpu_;
  LaneHost* home_host_;
  Rounds rounds_;
  Word seen_ = 0;
  std::uint32_t home_;
  std::uint32_t turn_;
  std::uint32_t steps_ = 0;
  std::uint32_t misses_ = 0;
};

/// The mover: serves until no team has had a job for `linger`, and never longer than `life`.
/// Team `index` polls the lane of that number, if there is one.
template <class Team>
WV_HOST_DEVICE void move(const Team& team, GpuState* gpu, std::uint32_t index, Word life,
                         Word linger) {
  const bool has_home = index < team.broadcast(acquire(&gpu->lane_count));
  Server server(gpu, gpu->host, has_home ? index : Server::kNoHome,
                has_home ? gpu->lanes[index].host : nullptr, index);
  const Word start = team.broadcast(nanoseconds_now());
  for (Word now = start; now - start < life; now = team.broadcast(nanoseconds_now())) {
    const WordPair hints = peek_pair(&gpu->attention);
    const Word busy = team.broadcast(peek(&gpu->mover_busy));
    if (now > (busy > start ? busy : start) + linger) return;
    const Served served = server.step(team, hints, Lookout::none(gpu, kPollsInARow));
    if (served == Served::jobs && team.rank() == 0) publish(&gpu->mover_busy, nanoseconds_now());
  }
}

}  // namespace wv::detail
