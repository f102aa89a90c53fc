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

/// The most rounds of shared copies in one claim, which bounds it and leaves work for other teams.
inline constexpr std::uint32_t kCopyRoundsPerClaim = 8;
/// Every so many polls also look at the lanes that nobody is polling.
inline constexpr std::uint32_t kPollsPerScan = 8;

/// What a team is really waiting for while it polls: `*word >= target`.
struct Lookout {
  const Word* word;
  Word target;
  std::uint32_t polls;  ///< The most in a row, on a lane that stays quiet.

  /// For a team that only serves.
  WV_HOST_DEVICE static Lookout none(const GpuState* gpu, std::uint32_t polls = 1) {
    return {&gpu->lane_count, ~Word{0}, polls};
  }
};

/// A run of jobs. Thread i of the team holds job `first + i`.
struct Claim {
  Word first = 0;
  std::uint32_t count = 0;
  bool has_turn = false;  ///< Every earlier job is known to have finished.
  bool fenced = false;    ///< And a fence has followed, so a signal may come next.
};

/// A look at the next jobs of a lane, one for each thread.
template <class Team>
class JobReader {
 public:
  WV_HOST_DEVICE JobReader(const Team& team, const LaneHost* host, Word first, bool backlog)
      : team_(team), host_(host), first_(first), by_word_(!backlog && team.size() == 32) {}

  /// A whole warp reads a quiet lane in one load, a word each, which covers four jobs.
  WV_HOST_DEVICE bool by_word() const { return by_word_; }
  WV_HOST_DEVICE std::uint32_t width() const { return by_word_ ? 4 : team_.size(); }

  /// Returns whether the first job is there.
  WV_HOST_DEVICE WV_INLINE bool poll(JobEntry& job) {
    if (by_word_) return poll_words();
    const Word index = first_ + team_.rank();
    const Word lap = JobEntry::lap(index, kJobs);
    if constexpr (Team::kCopiesAtOnce > 1) {
      load_in_lines(job);
      arrived_ = team_.ballot(job.accept(lap));
    } else {
      arrived_ = team_.ballot(job.load(host_->jobs[index % kJobs], lap));
    }
    return (arrived_ & 1) != 0;
  }

  /// Polls up to `polls` times and does nothing else, until a job comes or the lookout is over.
  WV_HOST_DEVICE WV_INLINE bool stare(std::uint32_t polls, const Lookout& lookout, Word& seen) {
    WV_NO_UNROLL
    for (; polls != 0; --polls) {
      seen = peek(lookout.word);
      if (poll_words()) return true;
      if (team_.ballot(seen >= lookout.target) != 0) break;
    }
    return false;
  }

  /// After a poll that found a job: runs what is there if it is only a few stores of whole words
  /// and fetch-adds, which is all that a short write and its signal are. Each thread acts on the
  /// word that it loaded, which spares the warp most of a microsecond. The claim must have its
  /// turn. Returns the number of jobs run. A thread that writes `*watched` notes that in `seen`.
  WV_HOST_DEVICE WV_INLINE std::uint32_t run_in_place(LaneHost* host, bool fenced,
                                                      const Word* watched, Word& seen) const {
    const std::uint32_t job = team_.rank() / kWords;
    const std::uint32_t index = team_.rank() % kWords;
    const JobHeader header(team_.broadcast(word_, job * kWords));
    const Word address = team_.broadcast(word_, job * kWords + 1) & ~JobEntry::kTop;
    const std::uint32_t needed = low_bits((job + 1) * kWords);
    const bool present = (arrived_ & needed) == needed;
    const std::uint32_t operand = index - kFirstJobOperand;
    const bool acts = operand < header.size() / 8;
    Word* word = at_address<Word>(address) + operand;
    const Word value = JobEntry::unsealed(word_, header.word(), index);

    const bool lone_store = fenced && job == 0 && header.kind() == JobKind::store_words;
    if (team_.ballot(present && !lone_store) == 0) {
      if (present && acts) publish(word, value);
      if (present && acts && word == watched) seen = value;
      return 1;
    }
    // With all four there, more are likely to follow.
    if (team_.ballot(present && (job == 3 || !header.is_wordwise())) != 0) return 0;
    const std::uint32_t count = count_bits(team_.ballot(present)) / kWords;
    // Each serial job begins a turn, behind a fence. The others overlap nothing, and join one.
    const std::uint32_t fences = team_.ballot(
        present && index == 0 && header.order() == JobOrder::serial && (job != 0 || !fenced));
    const std::uint32_t my_turn = present && acts ? count_bits(fences & needed) : ~0U;
    const bool adds = header.kind() == JobKind::fetch_add;
    WV_NO_UNROLL
    for (std::uint32_t turn = 0, turns = count_bits(fences); turn <= turns; ++turn) {
      if (turn != 0) {
        team_.sync();
        release_to_gpu();
      }
      if (turn != my_turn) continue;
      const Word old = adds ? add_to_shared(word, value) : 0;
      publish(adds ? reinterpret_cast<Word*>(header.pinned(host)) : word, adds ? old : value);
      if (word == watched) seen = old + value;
    }
    return count;
  }

  /// After a poll that found a job: if it could not show them all, a wide look now costs less than
  /// another claim.
  WV_HOST_DEVICE WV_INLINE void look_further(JobEntry& job) {
    if (!by_word_ || arrived_ != ~0U) return;
    by_word_ = false;
    poll(job);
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

  /// A warp loads whole cache lines and then deals the words out. That takes more registers than a
  /// job for each thread, and a quarter of the reads over the bus.
  WV_HOST_DEVICE WV_INLINE void load_in_lines(JobEntry& job) const {
    constexpr std::uint32_t kPairs = kWords / 2;
    constexpr std::uint32_t kJobsInLoad = 32 / kPairs;
    WordPair held[kPairs];  // NOLINT(*-avoid-c-arrays)
    WV_UNROLL
    for (std::uint32_t load = kPairs; load-- > 0;) {
      const Word index = first_ + load * kJobsInLoad + team_.rank() / kPairs;
      const Word* words = host_->jobs[index % kJobs].words + team_.rank() % kPairs * 2;
      held[load] = load == 0 ? acquire_pair(words) : peek_pair(words);
    }
    WV_UNROLL
    for (std::uint32_t load = 0; load < kPairs; ++load) {
      WV_UNROLL
      for (std::uint32_t i = 0; i < kWords; ++i) {
        const Word word = team_.broadcast(i % 2 == 0 ? held[load].low : held[load].high,
                                          team_.rank() % kJobsInLoad * kPairs + i / 2);
        if (team_.rank() / kJobsInLoad == load) job.words[i] = word;
      }
    }
  }

  WV_HOST_DEVICE WV_INLINE bool poll_words() {
    const Word index = first_ + team_.rank() / kWords;
    word_ = acquire(host_->jobs[index % kJobs].words + team_.rank() % kWords);
    arrived_ = team_.ballot(((word_ ^ JobEntry::lap(index, kJobs)) & JobEntry::kTop) == 0);
    return (arrived_ & low_bits(kWords)) == low_bits(kWords);
  }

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

/// A team's time with a lane's gate: it polls, takes what is there, and opens the gate again.
template <class Team>
class Visit {
 public:
  WV_HOST_DEVICE Visit(const Team& team, GpuState* gpu, std::uint32_t lane, LaneHost* host,
                       Word gate)
      : team_(team),
        gpu_(gpu),
        lane_(lane),
        had_backlog_((gate & kGateBacklog) != 0),
        claim_{gate >> kGateShift},
        reader_(team, host, claim_.first, had_backlog_) {}

  WV_HOST_DEVICE Claim& claim() { return claim_; }
  /// The last value of the lookout's word, unordered.
  WV_HOST_DEVICE Word seen() const { return seen_; }

  /// Polls until there are jobs, which it returns, or something else to do.
  WV_HOST_DEVICE WV_INLINE bool poll(const Lookout& lookout, Rounds& rounds, JobEntry& job) {
    WV_NO_UNROLL
    for (std::uint32_t left = had_backlog_ ? 1 : lookout.polls; left != 0; --left) {
      Word others = 0;
      if (poll_and_look_round(lookout, rounds, job, others)) return true;
      if (left == 1 || marked_ || team_.ballot(seen_ >= lookout.target || others != 0) != 0) break;
      if (!claim_.has_turn) continue;
      // No other claim can come between while the gate is held, so a signal's fence is paid early.
      if (!claim_.fenced) release_to_gpu();
      claim_.fenced = true;
      if (!reader_.by_word()) continue;
      const std::uint32_t until_scan = kPollsPerScan - 1 - rounds.polls % kPollsPerScan;
      const std::uint32_t polls = until_scan < left - 2 ? until_scan : left - 2;
      rounds.polls += polls;
      left -= polls;
      if (reader_.stare(polls, lookout, seen_)) return true;
      if (team_.ballot(seen_ >= lookout.target) != 0) break;
    }
    return false;
  }

  /// After a poll that found jobs: runs them if they are simple enough, and says whether it did.
  WV_HOST_DEVICE WV_INLINE bool run_in_place(LaneHost* host, const Lookout& lookout) {
    if (WV_RARELY(!claim_.has_turn || !reader_.by_word() || marked_)) return false;
    claim_.count = reader_.run_in_place(host, claim_.fenced, lookout.word, seen_);
    return claim_.count != 0;
  }

  /// After a poll that found jobs: claims a run of them. Returns whether more are waiting.
  WV_HOST_DEVICE WV_INLINE bool take(JobEntry& job) {
    if constexpr (Team::kCopiesAtOnce > 1) reader_.look_further(job);
    const std::uint32_t present = reader_.gather(job);
    const bool mine = team_.rank() < present;
    const std::uint32_t shared =
        team_.ballot(mine && needs_team(JobHeader(job.words[0]), job.words[1]));
    const bool fits = count_bits(shared & low_bits(team_.rank() + 1)) <=
                      kCopyRoundsPerClaim * Team::kCopiesAtOnce;
    const bool lags_into_it = JobHeader(job.words[0]).lag() - 1 < team_.rank();
    claim_.count = lowest_bit(~Word{team_.ballot(mine && fits && !lags_into_it)});
    return present == reader_.width() || claim_.count < present;
  }

  WV_HOST_DEVICE WV_INLINE void open_gate(bool backlog) const {
    if (team_.rank() != 0) return;
    publish(&gpu_->lanes[lane_].gate,
            (claim_.first + claim_.count) << kGateShift | (backlog ? kGateBacklog : 0));
    if (backlog && !marked_) set_bits(&gpu_->attention, Word{1} << lane_);
    if (!backlog && marked_) clear_bits(&gpu_->attention, Word{1} << lane_);
  }

 private:
  /// `others` gets the other lanes that want attention.
  WV_HOST_DEVICE WV_INLINE bool poll_and_look_round(const Lookout& lookout, Rounds& rounds,
                                                    JobEntry& job, Word& others) {
    // Each thread scans a lane. This is how lanes that nobody waits on get served.
    std::uint32_t scanned = kMaxLanesPerGpu;
    if (++rounds.polls % kPollsPerScan == 0) {
      const std::uint32_t turn = rounds.polls / kPollsPerScan * team_.size();
      if (team_.rank() < rounds.lanes) scanned = (turn + team_.rank()) % rounds.lanes;
    }
    const bool scans = scanned != kMaxLanesPerGpu && scanned != lane_;
    const Word their_jobs = scans ? peek(&rounds.gpu_host->lanes[scanned].jobs_posted) : 0;
    const Word their_gate = scans ? peek(&gpu_->lanes[scanned].gate) : 0;
    const WordPair hints = peek_pair(&gpu_->attention);
    const Word retired = peek_credit(&gpu_->lanes[lane_].retired);
    seen_ = peek(lookout.word);
    const bool found = reader_.poll(job);

    others = hints.low & ~(Word{1} << lane_);
    marked_ = team_.ballot(others != hints.low) != 0;
    if ((their_gate & kGateLocked) == 0 && their_jobs > their_gate >> kGateShift) {
      set_bits(&gpu_->attention, Word{1} << scanned);
      others |= Word{1} << scanned;
    }
    rounds.lanes = static_cast<std::uint32_t>(hints.high);
    claim_.has_turn = team_.ballot(retired != claim_.first) == 0;
    return found;
  }

  Team team_;
  GpuState* gpu_;
  std::uint32_t lane_;
  bool had_backlog_;
  bool marked_ = false;  ///< The lane's bit in `GpuState::attention` is set.
  Claim claim_;
  JobReader<Team> reader_;
  Word seen_ = 0;
};

}  // namespace wv::detail
