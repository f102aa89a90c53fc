// The one loop in which GPU code waits. It serves jobs, has a deadline, and tells the host.
#pragma once

#include <cstdint>

#include "warpverbs/detail/direct_table.hpp"
#include "warpverbs/detail/layout.hpp"
#include "warpverbs/detail/scope.hpp"
#include "warpverbs/detail/serve.hpp"
#include "warpverbs/wait_kind.hpp"

namespace wv::detail {

inline constexpr Word kReportPeriod = 1'000'000;  ///< Nanoseconds, as are the next two.
inline constexpr Word kFailurePollPeriod = 65'536;
/// A wait for slots that gives up leaves a hole in a ring that other queues share, so a short
/// timeout does not apply to it.
inline constexpr Word kLeastSlotTimeout = 10'000'000'000;

/// What a wait watches: each is a word in GPU memory that must reach a target.
enum class Goal : std::uint8_t { completion, receive, signal, room, receive_room, slots };

WV_HOST_DEVICE constexpr WaitKind kind_of(Goal goal) {
  static_assert(Goal::room == static_cast<Goal>(WaitKind::room));
  return static_cast<WaitKind>(goal < Goal::room ? goal : Goal::room);
}

/// Updates the mirror, unless another thread is doing so.
WV_HOST_DEVICE inline void refresh(Mirror& mirror, const Word* source) {
  const WordPair seen = peek_pair(&mirror.value);
  if (seen.high != 0 || set_bits(&mirror.refreshing, 1) != 0) return;
  if (const Word value = acquire(source); value > seen.low) {
    release_to_gpu();
    raise_to(&mirror.value, value);
  }
  publish(&mirror.refreshing, 0);
}

/// The part of a wait that its first thread does: looking, deciding and reporting.
class Watch {
 public:
  WV_HOST_DEVICE Watch(const QueueHandle& queue, Goal goal, const Word* word, Word target)
      : queue_(queue), word_(word), target_(target), goal_(goal) {}

  /// `waited` never falls. A wait gets two steps of serving before it can time out, so that even
  /// a poll serves its own lane and another.
  WV_HOST_DEVICE WV_INLINE Status look(Word waited, Word timeout) {
    const Word completed = peek(&queue_.state->completed.value);
    if (reached()) return Status::ok;
    if (const Status failure = failure_in(completed); failure != Status::ok && ends_wait()) {
      return reached() ? Status::ok : failure;
    }
    const bool overdue = ++looks_ > 2 && waited - patient_since_ >= timeout;
    const Word period = waited / kFailurePollPeriod;
    if (goal_ == Goal::slots) {
      refresh(queue_.gpu->lanes[queue_.lane].released, &queue_.lane_host->released);
    } else if (counts_completions() || overdue || low_half_of(period) != last_period_) {
      refresh(queue_.state->completed, &queue_.host->completed);
      last_period_ = low_half_of(period);
    }
    if (goal_ != Goal::signal && reached()) return Status::ok;
    if (waited >= next_report_) report_progress(waited);
    if (!overdue) return Status::pending;
    if (goal_ < Goal::room) return Status::timeout;
    // A full queue that is moving a long message is not stuck.
    const Word progress = peek(&queue_.host->progress);
    if (goal_ == Goal::slots || low_half_of(progress) == progress_) return Status::queue_stuck;
    progress_ = low_half_of(progress);
    patient_since_ = waited;
    return Status::pending;
  }

  WV_HOST_DEVICE bool is_reporting() const { return reporting_; }

  WV_HOST_DEVICE WV_INLINE void finish(Status status, Word waited, Word timeout) {
    if (reporting_) {
      publish(&queue_.host->current.state, 0);
      release_to_host();
      publish(&queue_.state->reporting, 0);
    }
    if (status == Status::ok) return;
    publish(&queue_.host->waiting, nanoseconds_now());
    if (timeout != 0) record(queue_.host->failed, status, waited);
    if (status == Status::queue_stuck) publish(&queue_.host->abandoned, static_cast<Word>(status));
  }

 private:
  WV_HOST_DEVICE static std::uint32_t low_half_of(Word word) {
    return static_cast<std::uint32_t>(word);
  }
  WV_HOST_DEVICE bool counts_completions() const {
    return goal_ == Goal::completion || goal_ == Goal::room;
  }
  WV_HOST_DEVICE bool reached() const { return acquire(word_) >= target_; }

  /// Reserved slots must be filled even for a failed queue, and the result of a receive that
  /// completed before the failure may still be on its way.
  WV_HOST_DEVICE bool ends_wait() const {
    if (goal_ == Goal::slots) return false;
    return goal_ != Goal::receive || peek(&queue_.host->receives_completed) < target_;
  }

  WV_HOST_DEVICE void report_progress(Word waited) {
    next_report_ = waited + kReportPeriod;
    Word* owner = &queue_.state->reporting;
    reporting_ = reporting_ || (peek(owner) == 0 && set_bits(owner, 1) == 0);
    if (!reporting_) return;
    record(queue_.host->current, Status::pending, waited);
    publish(&queue_.host->waiting, nanoseconds_now());
  }

  WV_HOST_DEVICE void record(WaitRecord& to, Status status, Word waited) const {
    const unsigned shift = counts_completions() ? 8 : 0;
    publish(&to.wanted, target_ >> shift);
    publish(&to.seen, peek(word_) >> shift);
    publish(&to.address, goal_ == Goal::signal ? reinterpret_cast<Word>(word_) : 0);
    publish(&to.nanoseconds, waited);
    release_to_host();
    publish(&to.state, wait_state(kind_of(goal_), status));
  }

  const QueueHandle& queue_;
  const Word* word_;
  Word target_;
  Word patient_since_ = 0;
  Word next_report_ = kReportPeriod;
  std::uint32_t looks_ = 0;
  std::uint32_t last_period_ = 0;
  std::uint32_t progress_ = 0;
  Goal goal_;
  bool reporting_ = false;
};

/// Whether the wait may be for a peer's kernel, which stores its signal with no job.
WV_HOST_DEVICE inline bool may_stare(const QueueHandle& queue, Goal goal, Word timeout) {
  return queue.direct != nullptr && goal == Goal::signal && timeout != 0;
}

/// Watches the word alone for some microseconds, since each look for jobs crosses the bus and takes
/// as long as six of these. It looks only once if the queue's signals have been coming as jobs.
template <class Team>
WV_HOST_DEVICE WV_INLINE bool stare(const Team& team, const DirectTable& table, const Word* word,
                                    Word target) {
  constexpr std::uint32_t kLooks = 48;
  const Word need_jobs = peek(&table.signals_need_jobs);
  WV_NO_UNROLL
  for (std::uint32_t left = kLooks; team.ballot(acquire(word) < target) != 0; --left) {
    if (team.ballot(left == 0 || need_jobs != 0) != 0) return false;
  }
  return true;
}

/// Waits as one team until `*word >= target`. It is not inlined, to keep callers' kernels small.
template <class Team>
WV_HOST_DEVICE WV_OUT_OF_LINE Status wait_as_team(Team team, QueueHandle queue, Goal goal,
                                                  const Word* word, Word target, Word timeout) {
  Watch watch(queue, goal, word, target);
  Word last = team.broadcast(nanoseconds_now());
  // Seeding the turn from the clock lets a series of short waits scan all the lanes between them.
  Server server(queue.gpu, queue.gpu_host, queue.lane, queue.lane_host,
                static_cast<std::uint32_t>((last >> 5) + (last >> 10)));
  // Whoever holds the gate polls over the bus anyway, so it watches the NIC's word, not the mirror.
  const bool mirrored = goal == Goal::completion || goal == Goal::room;
  Lookout lookout{mirrored ? &queue.host->completed : word, target,
                  timeout == 0 || goal == Goal::slots ? 1 : kPollsInARow};
  const bool stares = may_stare(queue, goal, timeout);
  bool ran_jobs = false;
  if (stares && team.broadcast(peek(&queue.direct->signals_need_jobs)) == 0) lookout.polls = 1;
  Status status = Status::pending;
  Word waited = 0;
  for (;;) {
    const WordPair hints = peek_pair(&queue.gpu->attention);
    if (team.rank() == 0) status = watch.look(waited, timeout);
    if (team.ballot(status != Status::pending) != 0) break;
    const Served served = server.step(team, hints, lookout);
    bool reached = team.ballot(server.seen() >= target) != 0;
    if (stares) {
      ran_jobs = ran_jobs || served == Served::jobs;
      if (ran_jobs) lookout.polls = kPollsInARow;
      if (!reached && lookout.polls == 1 && served == Served::nothing) {
        reached = stare(team, *queue.direct, word, target);
      }
      if (reached && team.rank() == 0) publish(&queue.direct->signals_need_jobs, ran_jobs ? 1 : 0);
    }
    if (reached) {
      if (mirrored || watch.is_reporting()) {
        if (mirrored && team.rank() == 0) raise_to(&queue.state->completed.value, server.seen());
        watch.finish(Status::ok, waited, timeout);
      }
      team.sync();
      return Status::ok;
    }
    pause_on_cpu();
    const Word now = team.broadcast(nanoseconds_now());
    waited += now > last ? now - last : 0;  // The GPU's clock can be set back.
    last = now;
  }
  if (stares && team.rank() == 0) publish(&queue.direct->signals_need_jobs, ran_jobs ? 1 : 0);
  if (team.rank() == 0) watch.finish(status, waited, timeout);
  team.sync();
  return static_cast<Status>(team.broadcast(static_cast<Word>(status)));
}

/// A lane that one of the other warps of a waiting block polls, until `*word >= target`.
struct Home {
  std::uint32_t lane = Server::kNoHome;
  LaneHost* host = nullptr;
  const Word* word = nullptr;
  Word target = 0;
};

#ifdef __CUDACC__

/// What the other warps of a waiting block do until its first warp sets `*over`.
template <class Team>
__device__ WV_OUT_OF_LINE void help_until(Team team, GpuState* gpu, const GpuHost* gpu_host,
                                          std::uint32_t lane, Home home, unsigned* over) {
  const Lookout lookout =
      home.host != nullptr ? Lookout{home.word, home.target, kPollsInARow} : Lookout::none(gpu);
  // Starting the turn just before the block's own lane makes that the first choice.
  while (team.broadcast(team.rank() == 0 ? atomicOr(over, 0) : 0) == 0) {
    Server server(gpu, gpu_host, home.lane, home.host, lane + kMaxLanesPerGpu - 1);
    const Served served = server.step(team, peek_pair(&gpu->attention), lookout);
    if (team.ballot(server.seen() >= lookout.target) != 0) return;
    if (served != Served::jobs && home.host == nullptr) pause_for(256);
  }
}

#endif

/// Waits as a whole group, which leaves together and has then acquired the word.
template <class Group>
WV_HOST_DEVICE WV_INLINE Status wait_until(const Group& group, const QueueHandle& queue, Goal goal,
                                           const Word* word, Word target, Word timeout,
                                           [[maybe_unused]] Home home = {}) {
  if (may_stare(queue, goal, timeout) &&
      group.share(group.leads() && stare(group.team(), *queue.direct, word, target))) {
    return Status::ok;
  }
#ifdef __CUDA_ARCH__
  if constexpr (Group::kIsBlock) {
    __shared__ unsigned over;
    if (group.rank() == 0) over = 0;
    group.sync();
    Status status = Status::pending;
    if (group.leads()) {
      status = wait_as_team(group.team(), queue, goal, word, target, timeout);
      if (group.rank() == 0) atomicOr(&over, 1);
    } else {
      help_until(group.team(), queue.gpu, queue.gpu_host, queue.lane, home, group.common(&over));
    }
    return group.share(status);
  }
#endif
  return wait_as_team(group.team(), queue, goal, word, target, timeout);
}

}  // namespace wv::detail
