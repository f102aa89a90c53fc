// `--from stream`: one stream at each end carries all its queues, in step with each other.
#include <algorithm>
#include <utility>

#include "perf/cuda_handles.hpp"
#include "perf/gpu.hpp"
#include "perf/workloads.hpp"
#include "warpverbs/device.hpp"
#include "warpverbs/stream.hpp"

namespace wv::cli {
namespace {

/// Records what `meet` and `part` ask for. A failure shows later, in the queue's status.
struct RecordingPort {
  Sequence& sequence;
  Queue& queue;

  Status flag(RemoteSignal signal) const {
    sequence.signal(queue, then_set(signal, 1)).wait_all(queue);
    return Status::ok;
  }
  Status await(Signal signal, Timeout timeout) const {
    sequence.wait(queue, signal, 1, timeout);
    return Status::ok;
  }
};

class StreamDriver final : public Driver {
 public:
  StreamDriver(Nic& nic, std::span<Queue> queues, std::span<const Job> jobs)
      : nic_(nic), queues_(queues), jobs_(jobs), job_(jobs.front()), sequence_(nic) {
    for (Queue& queue : queues) queue.device();
  }

  Status run() override {
    meet_peer();
    if (job_.spec.is_bandwidth()) {
      record(start_);
      transfer();
    } else if (!job_.is_passive()) {
      play_rounds();
    }
    if (job_.is_passive()) lend_warps();
    record(stop_);
    for_each([&](Queue& queue, const Job& job) { part(RecordingPort{sequence_, queue}, job); });
    enqueue();
    finish();
    return status();
  }

  /// Timing each round would take an event between the rounds, and so change them.
  Timings timings() override {
    float milliseconds = 0;
    if (job_.initiator) {
      check(cudaEventElapsedTime(&milliseconds, start_.get(), stop_.get()), "time a stream");
    }
    const auto taken = static_cast<std::uint64_t>(1e6 * milliseconds);
    return {std::vector(jobs_.size(), Outcome{Status::ok, 0, taken}), {}};
  }

 private:
  static constexpr std::uint32_t kPostsInLaunch = 32;
  /// Far from the thousand launches at which CUDA blocks a thread, and with it the other end's.
  static constexpr std::uint32_t kLaunchesAhead = 128;

  template <class Visit>
  void for_each(const Visit& visit) {
    for (std::size_t index = 0; index < jobs_.size(); ++index) visit(queues_[index], jobs_[index]);
  }

  void record(const Event& event) {
    check(cudaEventRecord(event.get(), stream_.get()), "record an event");
  }

  void finish() {
    record(milestone_);
    check(cudaEventSynchronize(milestone_.get()), "finish a stream");
  }

  void meet_peer() {
    for_each([&](Queue& queue, const Job& job) { meet(RecordingPort{sequence_, queue}, job); });
    {
      const auto turn = turn_to_launch();
      enqueue();
    }
    finish();
  }

  void enqueue() {
    std::exchange(sequence_, Sequence(nic_)).enqueue(stream_.get());
    launches_ += 1 + job_.spec.queues / 2;
    if (launches_ < kLaunchesAhead) return;
    launches_ = 0;
    check(cudaEventSynchronize(milestone_.get()), "follow a stream");
    record(milestone_);
  }

  Status status() const {
    Status first = Status::ok;
    for (const Queue& queue : queues_) {
      const Status own = queue.status();
      if (first == Status::ok || (first == Status::stream_aborted && own != Status::ok))
        first = own;
    }
    return first;
  }

  void transfer() {
    const Case& spec = job_.spec;
    if (!job_.initiator && spec.test != Test::send_bw) return;
    const std::uint32_t share = std::clamp(kPostsInLaunch / spec.queues, 1U, spec.depth);
    for (std::uint32_t first = 0; first < spec.operations() && status() == Status::ok;
         first += share) {
      for_each([&](Queue& queue, const Job& job) {
        for (std::uint32_t i = first; i < std::min(first + share, spec.operations()); ++i) {
          job.initiator ? sequence_.post(queue, job.streamed(i))
                        : sequence_.receive(queue, job.target(i % spec.slots));
        }
      });
      enqueue();
    }
    for_each([&](Queue& queue, const Job& job) {
      job.initiator ? sequence_.wait_all(queue, drain_timeout(job))
                    : sequence_.wait_receives(queue, drain_timeout(job));
    });
    enqueue();
  }

  /// A sequence that only waits gets a whole block, which polls the lanes of all its queues.
  void lend_warps() {
    for (Queue& queue : queues_) sequence_.wait_receives(queue);
    sequence_.wait(queues_.front(), job_.own.done, 1, whole_test());
    enqueue();
  }

  void play_rounds() {
    const Case& spec = job_.spec;
    if (spec.test == Test::send_lat && !job_.initiator) {
      for_each([&](Queue& queue, const Job& job) { sequence_.receive(queue, job.target(0)); });
    }
    for (std::uint32_t round = 0; round < spec.operations() && status() == Status::ok; ++round) {
      if (round == spec.warm_up) record(start_);
      if (job_.initiator) for_each([&](Queue& queue, const Job& job) { post(queue, job, round); });
      for_each([&](Queue& queue, const Job& job) { wait(queue, job, round); });
      if (!job_.initiator) for_each([&](Queue& queue, const Job& job) { post(queue, job, round); });
      enqueue();
    }
  }

  void post(Queue& queue, const Job& job, std::uint32_t round) {
    const Case& spec = job.spec;
    const std::uint32_t slot = round % spec.slots;
    if (spec.test == Test::write_lat) {
      sequence_.post(queue, job.write(slot, round + 1));
    } else if (spec.test == Test::send_lat) {
      // For the message that this one draws.
      const std::uint32_t next = round + (job.initiator ? 0 : 1);
      if (next < spec.operations()) sequence_.receive(queue, job.target(next % spec.slots));
      sequence_.send(queue, job.source(slot));
    } else {
      sequence_.post(queue, job.round_trip(slot));
    }
  }

  void wait(Queue& queue, const Job& job, std::uint32_t round) {
    if (job.spec.test == Test::write_lat) {
      sequence_.wait(queue, job.own.progress, round + 1);
    } else if (job.spec.test == Test::send_lat) {
      sequence_.wait_receives(queue);
    } else {
      sequence_.wait_all(queue);
    }
  }

  Nic& nic_;
  std::span<Queue> queues_;
  std::span<const Job> jobs_;
  const Job& job_;  ///< The first, for what all share.
  Sequence sequence_;
  std::uint32_t launches_ = 0;  ///< At most, since the milestone.
  Stream stream_ = make_stream();
  Event start_ = make_event(cudaEventDefault);
  Event stop_ = make_event(cudaEventDefault);
  Event milestone_ = make_event();
};

}  // namespace

std::unique_ptr<Driver> make_stream_driver(Nic& nic, std::span<Queue> queues,
                                           std::span<const Job> jobs) {
  return std::make_unique<StreamDriver>(nic, queues, jobs);
}

}  // namespace wv::cli
