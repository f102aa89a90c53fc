// How a team finds jobs. One team at a time holds a lane's gate and polls it over the bus.
//
// This loop and what follows it are most of a small write's latency. A lone warp needs a
// microsecond for 400 instructions, for three trips to GPU memory, or for one over the bus; so
// everything that a poll wants to know is loaded at once, and the gate is kept between polls.
#pragma once

#include <cstdint>

#include "warpverbs/detail/job.hpp"
#include "warpverbs/detail/layout.hpp"
#include "warpverbs/detail/scope.hpp"

namespace wv::detail {

/// The most shared copies in one claim, which bounds it and leaves work for other teams.
inline constexpr std::uint32_t kTeamJobsPerClaim = 8;
/// Every so many polls also look at the lanes that nobody is polling.
inline constexpr std::uint32_t kPollsPerScan = 8;

/// What a team is really waiting for while it polls: `*word >= target`.
struct Lookout {
  const Word* word = nullptr;
  Word target = 0;
  std::uint32_t polls = 1;  ///< The most in a row, on a lane that stays quiet.
};

/// A run of jobs. Thread i of the team holds job `first + i`.
struct Claim {
  Word first = 0;
  std::uint32_t count = 0;
  bool has_turn = false;  ///< Every earlier job is known to have finished.
  bool ran = false;       ///< They were so simple that they have been run already.
  bool fenced = false;    ///< And a fence has followed, so a signal may come next.
};

/// A look at the next jobs of a lane, one for each thread.
template <class Team>
class JobReader {
 public:
  WV_HOST_DEVICE JobReader(const Team& team, const LaneHost* host, Word first, bool backlog)
      : team_(team), host_(host), first_(first), by_word_(!backlog && team.size() == 32) {}

  /// A whole warp reads a quiet lane in one load, a word each, which covers four jobs.
  WV_HOST_DEVICE std::uint32_t width() const { return by_word_ ? 4 : team_.size(); }

  /// Returns whether the first job is there.
  WV_HOST_DEVICE WV_INLINE bool poll(JobEntry& job) {
    const Word index = first_ + (by_word_ ? team_.rank() / kWords : team_.rank());
    const JobEntry& shared = host_->jobs[index % kJobs];
    const Word lap = JobEntry::lap(index, kJobs);
    if (!by_word_) {
      arrived_ = team_.ballot(job.load(shared, lap));
      return (arrived_ & 1) != 0;
    }
    word_ = acquire(shared.words + team_.rank() % kWords);
    arrived_ = team_.ballot((word_ & JobEntry::kTop) == lap);
    return (arrived_ & low_bits(kWords)) == low_bits(kWords);
  }

  /// After a poll that found a job: runs what is there if it is only a few stores of whole words
  /// and fetch-adds, which is all that a short write and its signal are. Each thread acts on the
  /// word that it loaded, which spares the warp most of a microsecond. The claim must have its
  /// turn. Returns the number of jobs run.
  WV_HOST_DEVICE WV_INLINE std::uint32_t run_in_place(LaneHost* host, bool fenced) const {
    const std::uint32_t present = lowest_bit(~Word{arrived_}) / kWords;
    if (!by_word_ || present == width()) return 0;
    const std::uint32_t job = team_.rank() / kWords;
    const std::uint32_t index = team_.rank() % kWords;
    const JobHeader header(team_.broadcast(word_, job * kWords));
    const Word value = JobEntry::unsealed(word_, header.word(), index);
    const Word address = team_.broadcast(value, job * kWords + 1);
    const bool adds = header.kind() == JobKind::fetch_add;
    const bool simple =
        adds || (header.kind() == JobKind::store && (address | header.size()) % 8 == 0);
    if (team_.ballot(job < present && !simple) != 0) return 0;

    const std::uint32_t serial = team_.ballot(header.order() == JobOrder::serial);
    const std::uint32_t operand = index - kFirstJobOperand;
    const bool acts = operand < header.size() / 8;
    WV_NO_UNROLL
    for (std::uint32_t turn = 0; turn < present; ++turn) {
      team_.sync();
      if ((serial >> turn * kWords & 1) != 0 && (turn != 0 || !fenced)) release_to_gpu();
      if (job != turn || !acts) continue;
      Word* word = at_address<Word>(address) + operand;
      publish(adds ? reinterpret_cast<Word*>(header.pinned(host)) : word,
              adds ? add_to(word, value) : value);
    }
    return present;
  }

  /// After a poll that found a job: gives each thread its own, and returns how many there are.
  WV_HOST_DEVICE WV_INLINE std::uint32_t gather(JobEntry& job) const {
    const std::uint32_t in_a_row = lowest_bit(~Word{arrived_});
    if (!by_word_) return in_a_row;
    WV_UNROLL
    for (std::uint32_t i = 0; i < kWords; ++i) {
      job.words[i] = team_.broadcast(word_, team_.rank() % 4 * kWords + i);
    }
    job.unseal();
    return in_a_row / kWords;
  }

 private:
  static constexpr std::uint32_t kWords = 8;
  Team team_;
  const LaneHost* host_;
  Word first_;
  Word word_ = 0;
  std::uint32_t arrived_ = 0;
  bool by_word_;
};

/// What a team remembers from one poll to the next.
struct Rounds {
  const GpuHost* gpu_host = nullptr;
  std::uint32_t polls = 0;
  std::uint32_t lanes = 0;  ///< `GpuState::lane_count`, as last seen.
};

/// With the gate held, polls until there are jobs or something else to do, takes what is there,
/// and opens the gate. `seen` gets the last value of the lookout's word, unordered.
template <class Team>
WV_HOST_DEVICE WV_INLINE Claim claim_jobs(const Team& team, GpuState* gpu, std::uint32_t lane,
                                          LaneHost* host, Word gate, const Lookout& lookout,
                                          Rounds& rounds, JobEntry& job, Word& seen) {
  LaneState& state = gpu->lanes[lane];
  const Word own_bit = Word{1} << lane;
  const bool had_backlog = (gate & kGateBacklog) != 0;
  Claim claim;
  claim.first = gate >> kGateShift;
  JobReader<Team> reader(team, host, claim.first, had_backlog);
  bool found = false;
  WordPair hints{};
  Word retired = 0;
  WV_NO_UNROLL
  for (std::uint32_t left = had_backlog ? 1 : lookout.polls; left != 0; --left) {
    // Each thread scans a lane. This is how lanes that nobody waits on get served.
    std::uint32_t scanned = kMaxLanesPerGpu;
    if (++rounds.polls % kPollsPerScan == 0) {
      const std::uint32_t turn = rounds.polls / kPollsPerScan * team.size();
      if (team.rank() < rounds.lanes) scanned = (turn + team.rank()) % rounds.lanes;
    }
    const bool scans = scanned != kMaxLanesPerGpu && scanned != lane;
    const Word their_jobs = scans ? peek(&rounds.gpu_host->lanes[scanned].jobs_posted) : 0;
    const Word their_gate = scans ? peek(&gpu->lanes[scanned].gate) : 0;
    hints = peek_pair(&gpu->attention);
    retired = peek_credit(&state.retired);
    if (lookout.word != nullptr) seen = peek(lookout.word);
    found = reader.poll(job);

    if ((their_gate & kGateLocked) == 0 && their_jobs > their_gate >> kGateShift) {
      set_bits(&gpu->attention, Word{1} << scanned);
    }
    rounds.lanes = static_cast<std::uint32_t>(hints.high);
    const bool reached = lookout.word != nullptr && seen >= lookout.target;
    if (found || team.ballot(reached || (hints.low & ~own_bit) != 0) != 0) break;
    // No other claim can come between while the gate is held, so a signal's fence is paid early.
    if (!claim.fenced && left > 1 && team.ballot(retired != claim.first) == 0) {
      release_to_gpu();
      claim.fenced = true;
    }
  }

  bool backlog = false;
  claim.has_turn = team.ballot(retired == claim.first) != 0;
  if (found && claim.has_turn) claim.count = reader.run_in_place(host, claim.fenced);
  claim.ran = claim.count != 0;
  if (found && !claim.ran) {
    const std::uint32_t present = reader.gather(job);
    const bool mine = team.rank() < present;
    const std::uint32_t shared =
        team.ballot(mine && needs_team(JobHeader(job.words[0]), job.words[1]));
    const bool fits = count_bits(shared & low_bits(team.rank() + 1)) <= kTeamJobsPerClaim;
    claim.count = count_bits(team.ballot(mine && fits));
    backlog = present == reader.width() || claim.count < present;
  }
  if (team.rank() == 0) {
    publish(&state.gate, (claim.first + claim.count) << kGateShift | (backlog ? kGateBacklog : 0));
    const bool marked = (hints.low & own_bit) != 0;
    if (backlog && !marked) set_bits(&gpu->attention, own_bit);
    if (!backlog && marked) clear_bits(&gpu->attention, own_bit);
  }
  return claim;
}

}  // namespace wv::detail
