#include <chrono>
#include <thread>

#include "perf/driver.hpp"
#include "perf/workloads.hpp"

namespace wv::cli {
namespace {

struct CpuPort {
  Queue& queue;

  Ticket post(const Operation& operation) const { return queue.post(operation); }
  ReceiveTicket receive(Span to) const { return queue.receive(to); }
  Status wait(Ticket ticket) const { return queue.wait(ticket); }
  Received wait(ReceiveTicket ticket, Timeout timeout = {}) const {
    return queue.wait(ticket, timeout);
  }
  Status wait(Signal signal, std::uint64_t value) const { return queue.wait(signal, value); }
  Status flag(RemoteSignal signal) const { return queue.wait(queue.signal(then_set(signal, 1))); }
  Status await(Signal signal, Timeout timeout) const { return queue.wait(signal, 1, timeout); }

  static bool leads() { return true; }
  static std::uint64_t ticks() { return nanoseconds(); }
  static std::uint64_t nanoseconds() {
    return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
  }
};

Status stream(const CpuPort& port, const Job& job, Outcome& outcome) {
  outcome.start_ns = CpuPort::nanoseconds();
  Status status = post_singly(port, job, 0, 1);
  if (status == Status::ok) status = port.queue.wait_all(drain_timeout(job));
  outcome.stop_ns = CpuPort::nanoseconds();
  return status;
}

Status work(const CpuPort& port, const Job& job, float* samples, Outcome& outcome) {
  if (job.is_passive()) {
    return job.spec.test == Test::send_bw ? receive_stream(port, job) : Status::ok;
  }
  return job.spec.is_bandwidth() ? stream(port, job, outcome)
                                 : measure_latency(port, job, samples, outcome);
}

class CpuDriver final : public Driver {
 public:
  CpuDriver(std::span<Queue> queues, std::span<const Job> jobs) : queues_(queues), jobs_(jobs) {
    timings_.outcomes.resize(jobs.size());
    timings_.samples.resize(jobs.size() * sample_count(jobs.front()));
  }

  Status run() override {
    {
      std::vector<std::jthread> threads;
      threads.reserve(jobs_.size());
      for (std::size_t index = 0; index < jobs_.size(); ++index) {
        threads.emplace_back([this, index] { run_job(index); });
      }
    }
    return first_failure(timings_.outcomes);
  }

  Timings timings() override { return timings_; }

 private:
  void run_job(std::size_t index) {
    const CpuPort port{queues_[index]};
    const Job& job = jobs_[index];
    Outcome& outcome = timings_.outcomes[index];
    float* samples = timings_.samples.data() + index * sample_count(job);
    Status status = meet(port, job);
    if (status == Status::ok) status = work(port, job, samples, outcome);
    outcome.status = status == Status::ok ? part(port, job) : status;
  }

  std::span<Queue> queues_;
  std::span<const Job> jobs_;
  Timings timings_;
};

}  // namespace

std::unique_ptr<Driver> make_cpu_driver(std::span<Queue> queues, std::span<const Job> jobs) {
  return std::make_unique<CpuDriver>(queues, jobs);
}

}  // namespace wv::cli
