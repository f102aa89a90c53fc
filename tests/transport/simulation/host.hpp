#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "memory/fake_gpu.hpp"
#include "memory/window_table.hpp"
#include "transport/early_packets.hpp"
#include "transport/queue_pair.hpp"
#include "transport/simulation/channel.hpp"
#include "transport/simulation/flow.hpp"

namespace wv::test {

/// One machine: a lane's loop over its queue pairs, and a GPU that serves when it pleases.
class Host {
 public:
  struct End {
    End(const transport::Capacity& capacity, Host& host, Flow& out, Flow& in)
        : queue(capacity, host.regions, host.jobs, completions, completions,
                {.windows = &host.windows}),
          outbound(out),
          inbound(in) {}

    transport::CompletionQueue completions{1024};
    transport::QueuePair queue;
    Flow& outbound;
    Flow& inbound;
  };

  Host(Random& random, Channel& out, Channel& in, bool has_gpu)
      : pool(random.pick({6U, 200U, transport::PacketPool::kUsualSize})),
        random_(random),
        out_(out),
        in_(in),
        interrupt_chance_(random.pick({0.0, 0.0, 0.05})),
        stall_chance_(random.pick({0.0, 0.01, 0.1})),
        serve_gap_(random.pick<Duration>({Duration(3'000), Duration(50'000), Duration(900'000)})) {
    if (has_gpu) gpu_.emplace().attach(jobs);
  }

  /// The lane runs only when the queue pair's contract says that it must.
  Time next_event() const { return std::min(next_pass(), next_serve_); }

  void step(Time now) {
    if (now >= next_serve_) serve(now);
    if (now >= next_pass()) pass(now);
  }

  void kill_gpu() {
    gpu_dead_ = true;
    interrupt_chance_ = 0;  // Each drain would start the wait for the GPU afresh.
    next_serve_ = kNever;
  }

  /// Removes a region. Its jobs are run first, or given up along with the busy queue pairs.
  void deregister(const Arena& arena, Time now) {
    regions.remove(arena.key);
    if (arena.on_gpu && random_.chance(0.3)) {
      jobs.cancel(arena.address(), arena.bytes.size());
      for (End& end : ends) {
        if (end.queue.idle() && !end.queue.may_have_jobs()) continue;
        end.queue.fail(Status::gpu_stalled);
        end.inbound.allow_lost_jobs();
        end.outbound.allow_failure();
      }
    } else if (arena.on_gpu) {
      gpu_->serve();
    }
    wake_ = now;
  }

  void check_all_returned() {
    for (End& end : ends) {
      require(gpu_dead_ || end.queue.idle(), "a queue pair never became idle");
      end.queue.fail(Status::closed);
    }
    require(pool.in_use() == 0, "a buffer for early packets was lost");
    if (!gpu_) return;
    release_staging();
    gpu_->serve();
    jobs.collect();
    require(jobs.idle(), "a job never retired");
    require(free_staging(jobs) == detail::kStagingBuffers, "a staging buffer was lost");
  }

  memory::RegionTable regions;
  memory::WindowTable windows;
  memory::JobQueue jobs;
  transport::PacketPool pool;

 private:
  std::optional<FakeGpu> gpu_;

 public:
  std::deque<End> ends;  ///< By queue number.

 private:
  using Arrived = std::pair<std::span<const std::byte>, transport::Origin>;
  static constexpr std::size_t kBatchBytes = 65536;

  Time next_pass() const {
    Time next = std::min(wake_, in_.next_arrival());
    for (const End& end : ends) {
      next = std::min(
          {next, end.queue.deadline(), end.outbound.next_post(), end.inbound.next_receive()});
    }
    return next;
  }

  void watch_signals() {
    for (End& end : ends) end.inbound.watch_signals();
  }

  void pass(Time now) {
    jobs.collect();
    receive(now);
    watch_signals();
    std::uint32_t sent = 0;
    for (End& end : ends) {
      end.inbound.post_receives(end.queue, now);
      end.outbound.post_sends(end.queue, now);
      interrupt(end.queue);
      sent += end.queue.transmit(out_, now);
      if (end.queue.drained()) ++sent;  // The next pass may resume it.
    }
    out_.flush(now);
    jobs.announce();
    jobs.recycle();
    watch_signals();
    for (End& end : ends) {
      for (transport::Completion completion; end.completions.poll(completion);) {
        if (completion.is_receive) {
          end.inbound.on_receive_completion(completion);
        } else if (completion.verb != transport::Verb::invalidate) {
          end.outbound.on_send_completion(completion);
        }
      }
    }
    wake_ = jobs.idle() ? kNever : now + std::chrono::milliseconds(10);
    if (out_.take_refusal()) wake_ = now + std::chrono::microseconds(5);
    if (sent != 0) wake_ = now;
    if (next_serve_ == kNever) schedule_gpu(now);
  }

  /// Wherever a drain or a request that sends nothing falls, it must change only the timing.
  void interrupt(transport::QueuePair& queue) {
    if (queue.state() == transport::State::ready_to_send) {
      if (!queue.idle() && random_.chance(interrupt_chance_)) {
        queue.post_send(
            {.verb = transport::Verb::invalidate, .signalled = false, .immediate = window_});
      }
      if (random_.chance(interrupt_chance_)) queue.drain(false);
    } else if (queue.state() == transport::State::draining) {
      if (random_.chance(queue.drained() ? 0.5 : 0.02)) queue.resume();
    }
  }

  void receive(Time now) {
    if (in_.next_arrival() > now) return;
    std::span<std::byte> space = jobs.receive_space(kBatchBytes);
    const bool in_ring = !space.empty();
    if (!in_ring) space = spare_space_;
    std::vector<Arrived> datagrams;
    std::size_t used = 0;
    for (std::uint32_t most = random_.pick({1U, 5U, 64U});
         most != 0 && in_.next_arrival() <= now && used + wire::kMaxPacketSize <= space.size();
         --most) {
      const auto [bytes, origin] = in_.take();
      std::ranges::copy(bytes, &space[used]);
      datagrams.emplace_back(space.subspan(used, bytes.size()), origin);
      used += bytes.size();
    }
    if (in_ring) jobs.received(used);
    for (std::size_t next = 0; next < datagrams.size();) {
      const auto [datagram, origin] = datagrams[next];
      const std::optional<wire::Packet> packet = in_.decode(datagram);
      const std::uint32_t taken =
          packet ? offer_train(*packet, std::span(datagrams).subspan(next)) : 0;
      if (packet && taken == 0) {
        ends.at(packet->headers.destination_queue).queue.receive(*packet, now, origin);
      }
      next += std::max(taken, 1U);
    }
  }

  std::uint32_t offer_train(const wire::Packet& first, std::span<const Arrived> arrived) {
    if (!wire::Train::can_lead(first)) return 0;
    const auto [bytes, origin] = arrived.front();
    wire::Train train(first, bytes);
    for (const auto& [next, its_origin] : arrived.subspan(1)) {
      if (next.size() != bytes.size() || its_origin.rail != origin.rail ||
          its_origin.marked != origin.marked || !train.continues() || !in_.decode(next)) {
        break;
      }
      train.extend();
    }
    return ends.at(first.headers.destination_queue).queue.receive_train(first, train, origin);
  }

  void serve(Time now) {
    release_staging();
    gpu_->serve(crowded_ ? SIZE_MAX : random_.pick<std::size_t>({1, 3, 20, SIZE_MAX}));
    watch_signals();
    crowded_ = false;
    wake_ = now;
    next_serve_ = kNever;
    schedule_gpu(now);
  }

  void schedule_gpu(Time now) {
    if (!gpu_ || gpu_dead_ || !gpu_->has_work()) return;
    const bool stalls = stalls_left_ != 0 && random_.chance(stall_chance_);
    next_serve_ = now + random_.up_to(stalls ? std::chrono::milliseconds(100) : serve_gap_);
    if (!stalls) return;
    --stalls_left_;
    if (random_.chance(0.6)) crowd();
  }

  /// Uses up nearly all of one of the lane's resources, as other queues would during a stall.
  void crowd() {
    crowded_ = true;
    const std::uint32_t resource = random_.below(3);
    const auto priority = random_.pick({memory::Priority::request, memory::Priority::response});
    const std::uint32_t spared = random_.pick({0U, 3U, 20U});
    if (resource == 0) {
      withheld_ = take_staging(jobs);
      for (std::uint32_t i = 0; i < spared && !withheld_.empty(); ++i, withheld_.pop_back()) {
        jobs.give_back(withheld_.back());
      }
    }
    while (resource == 1 && jobs.has_room(spared + 1, priority)) {
      jobs.place(address_of(scratch_.data()), std::span(scratch_).first(1));
    }
    while (resource == 2 && jobs.has_room(1, priority)) {
      const std::span<std::byte> space = jobs.receive_space(kBatchBytes);
      if (space.empty()) break;
      jobs.received(space.size());
      if (jobs.has_room(1, priority)) {
        jobs.place(address_of(scratch_.data()), space.first(scratch_.size()));
      }
    }
    jobs.announce();
  }

  void release_staging() {
    for (const memory::Staging& staging : withheld_) jobs.give_back(staging);
    withheld_.clear();
    jobs.recycle();
  }

  Random& random_;
  Channel& out_;
  Channel& in_;
  Bytes spare_space_ = Bytes(kBatchBytes);
  Time wake_ = kNever;

  std::uint32_t window_ = windows.add(memory::WindowType::per_queue, {});
  double interrupt_chance_;
  double stall_chance_;
  Duration serve_gap_;
  Time next_serve_ = kNever;
  std::uint32_t stalls_left_ = 5;
  bool gpu_dead_ = false;
  bool crowded_ = false;
  std::vector<memory::Staging> withheld_;
  std::array<std::byte, 64> scratch_{};
};

}  // namespace wv::test
