// What the two ends of each test do. CPU threads and kernels run this same code through a *port*:
// a queue bound to the scope that uses it. Besides `post`, `receive` and `wait`, a port has `flag`
// (set a signal of the peer to 1 and wait for that), `await` (wait for such a flag), two
// clocks (`nanoseconds` and the finer `ticks`), and `leads`, true in one thread of the scope.
#pragma once

#include <cstdint>

#include "perf/job.hpp"
#include "warpverbs/timeout.hpp"

#ifdef __CUDACC__
#define WV_WORKLOAD __device__ __forceinline__
#else
#define WV_WORKLOAD inline
#endif

namespace wv::cli {

/// For a wait that lasts as long as the test. It still ends at once if the peer dies.
WV_WORKLOAD Timeout whole_test() { return Timeout::seconds(24 * 3600); }

/// For the wait at the end of a bandwidth test, when a whole queue of long messages may be left.
WV_WORKLOAD Timeout drain_timeout(const Job& job) {
  const bool much = job.spec.size * job.spec.depth > std::uint64_t{1} << 30;
  return much ? whole_test() : Timeout();
}

/// Returns once both ends are running, and the lanes of both are awake.
template <class Port>
WV_WORKLOAD Status meet(const Port& port, const Job& job) {
  const Status status = port.flag(job.peer.ready);
  return status == Status::ok ? port.await(job.own.ready, Timeout()) : status;
}

/// The initiator says that it has finished, and the other end then says the same.
template <class Port>
WV_WORKLOAD Status part(const Port& port, const Job& job) {
  Status status = job.initiator ? Status::ok : port.await(job.own.done, whole_test());
  if (status == Status::ok) status = port.flag(job.peer.release);
  if (status == Status::ok) status = port.flag(job.peer.done);
  if (status == Status::ok && job.initiator) status = port.await(job.own.done, Timeout());
  return status;
}

/// Times the rounds of a latency test after its warm-up, at the initiator.
template <class Port>
class Stopwatch {
 public:
  WV_WORKLOAD Stopwatch(const Port& port, const Job& job, float* samples, Outcome& outcome)
      : records_(job.initiator && port.leads()),
        first_(job.spec.warm_up),
        last_(job.spec.operations()),
        samples_(samples),
        outcome_(outcome) {}

  /// Call it when `rounds` rounds are over.
  WV_WORKLOAD void lap(std::uint32_t rounds) {
    if (!records_ || rounds < first_) return;
    const std::uint64_t now = Port::ticks();
    if (rounds == first_) {
      start_ = now;
      outcome_.start_ns = Port::nanoseconds();
    } else {
      samples_[rounds - first_ - 1] = static_cast<float>(now - previous_);
    }
    previous_ = now;
    if (rounds == last_) {
      outcome_.stop_ns = Port::nanoseconds();
      outcome_.ticks = now - start_;
    }
  }

 private:
  bool records_;
  std::uint32_t first_;
  std::uint32_t last_;
  float* samples_;
  Outcome& outcome_;
  std::uint64_t start_ = 0;
  std::uint64_t previous_ = 0;
};

/// Goes round the slots without a division, which is slow enough in a kernel to show in a latency.
WV_WORKLOAD std::uint32_t next_slot(const Job& job, std::uint32_t slot) {
  return slot + 1 == job.spec.slots ? 0 : slot + 1;
}

/// Each reply is made ready before the wait and the clock is read after the post, so that only the
/// library's own work lies between a message and its reply.
template <class Port>
WV_WORKLOAD Status write_ping_pong(const Port& port, const Job& job, Stopwatch<Port>& watch) {
  const std::uint32_t rounds = job.spec.operations();
  const std::uint32_t lead = job.initiator ? 1 : 0;
  Status status = Status::ok;
  for (std::uint32_t round = 1, slot = 0; round <= rounds + lead; ++round) {
    const Operation write = job.write(slot, round);
    status = port.wait(job.own.progress, round - lead);
    if (status == Status::ok && round <= rounds) status = port.post(write).status;
    if (status != Status::ok) break;
    watch.lap(round - lead);
    slot = next_slot(job, slot);
  }
  return status;
}

WV_WORKLOAD Status status_of(const Received& received, const Job& job) {
  const bool short_message = received.status == Status::ok && received.size != job.spec.size;
  return short_message ? Status::bad_response : received.status;
}

/// Receives are posted two rounds ahead and after the send, so no message waits for one.
template <class Port>
WV_WORKLOAD Status send_ping_pong(const Port& port, const Job& job, Stopwatch<Port>& watch) {
  const std::uint32_t rounds = job.spec.operations();
  const std::uint32_t own_turn = job.initiator ? 0 : 1;
  std::uint32_t offered = 0;
  std::uint32_t offered_slot = 0;
  ReceiveTicket even;
  ReceiveTicket odd;
  Status status = Status::ok;
  for (std::uint32_t turn = 0, slot = 0; turn < 2 * rounds && status == Status::ok; ++turn) {
    const std::uint32_t round = turn / 2;
    if (turn % 2 == own_turn) {
      status = port.post(op::send(job.source(slot))).status;
      slot = next_slot(job, slot);
      continue;
    }
    for (; offered < round + 2 && offered < rounds; ++offered) {
      const ReceiveTicket ticket = port.receive(job.target(offered_slot));
      even = offered % 2 == 0 ? ticket : even;
      odd = offered % 2 == 0 ? odd : ticket;
      offered_slot = next_slot(job, offered_slot);
    }
    status = status_of(port.wait(round % 2 == 0 ? even : odd), job);
    watch.lap(round + 1);
  }
  return status;
}

template <class Port>
WV_WORKLOAD Status round_trips(const Port& port, const Job& job, Stopwatch<Port>& watch) {
  const std::uint32_t rounds = job.spec.operations();
  Status status = Status::ok;
  for (std::uint32_t round = 1, slot = 0; round <= rounds && status == Status::ok; ++round) {
    status = port.wait(port.post(job.round_trip(slot)));
    slot = next_slot(job, slot);
    watch.lap(round);
  }
  return status;
}

/// An active end of a latency test. `samples` gets the ticks of each timed round.
template <class Port>
WV_WORKLOAD Status measure_latency(const Port& port, const Job& job, float* samples,
                                   Outcome& outcome) {
  Stopwatch<Port> watch(port, job, samples, outcome);
  if (job.spec.test == Test::write_lat) return write_ping_pong(port, job, watch);
  if (job.spec.test == Test::send_lat) return send_ping_pong(port, job, watch);
  return round_trips(port, job, watch);
}

/// Posts operations `first`, `first + stride` and so on, each in a slot that the library picks.
template <class Port>
WV_WORKLOAD Status post_singly(const Port& port, const Job& job, std::uint32_t first,
                               std::uint32_t stride) {
  const std::uint32_t total = job.spec.operations();
  Status status = Status::ok;
  for (std::uint32_t index = first; index < total && status == Status::ok; index += stride) {
    status = port.post(job.streamed(index)).status;
  }
  return status;
}

/// The target of `send-bw`. A full receive queue holds the next post back.
template <class Port>
WV_WORKLOAD Status receive_stream(const Port& port, const Job& job) {
  const std::uint32_t total = job.spec.operations();
  ReceiveTicket ticket;
  for (std::uint32_t index = 0, slot = 0; index < total; ++index, slot = next_slot(job, slot)) {
    ticket = port.receive(job.target(slot));
    if (ticket.status != Status::ok) return ticket.status;
  }
  return status_of(port.wait(ticket, drain_timeout(job)), job);
}

}  // namespace wv::cli
