#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <utility>
#include <vector>

#include "transport/queue_pair.hpp"
#include "transport/simulation/script.hpp"

namespace wv::test {

template <class... Args>
void require(bool holds, fmt::format_string<Args...> format, Args&&... args) {
  if (!holds) throw std::runtime_error(fmt::format(format, std::forward<Args>(args)...));
}

/// The application at both ends of one direction of a connection: it posts a script, and checks
/// everything that it can observe against it.
class Flow {
 public:
  Flow(Random& random, const Workload& workload, memory::RegionTable& source_regions,
       memory::RegionTable& target_regions)
      : random_(random),
        script_(random, workload, source_regions, target_regions),
        operations_(script_.operations),
        doomed_(operations_.size()),
        post_gap_(random.pick<Duration>({Duration(2'000), Duration(50'000), Duration(2'000'000)})),
        receive_gap_(random.pick<Duration>({Duration(1'000), Duration(3'000'000)})) {}

  Script& script() { return script_; }

  /// Makes one request bad, in a way that must fail before it touches memory.
  void spoil_a_request() {
    doomed_ = random_.below(operations_.size());
    Operation& operation = operations_[doomed_];
    transport::SendRequest& request = operation.request;
    const bool has_target = !operation.leaves.empty() || !operation.returns.empty();
    if (request.local.size() != 0 && !request.local.is_inline && random_.chance(0.3)) {
      operation.local.back().key = 0;
    } else if (request.verb != Verb::send && has_target && random_.chance(0.5)) {
      request.remote_key = 0;
    } else if (request.verb != Verb::send && has_target) {
      const Arena& arena = script_.target[operation.arena];
      request.remote_address = arena.address(arena.bytes.size() - 1);
      request.remote_address += operation.leaves.size() + operation.returns.size() == 1 ? 1 : 0;
    } else if (has_target) {
      operation.inbox.clear();
    } else {
      request.refusal = Status::out_of_range;
    }
  }

  void allow_failure() { may_fail_ = true; }
  /// A signal still lands when the jobs for the data before it were cancelled.
  void allow_lost_jobs() { may_fail_ = lost_jobs_ = true; }

  Time next_post() const { return next_post_; }
  Time next_receive() const { return next_receive_; }

  void post_sends(transport::QueuePair& source, Time now) {
    if (now < next_post_) return;
    for (std::uint32_t burst = random_.pick({1U, 4U, 1000U});
         burst != 0 && posted_ != operations_.size() &&
         source.post_send(operations_[posted_].request) == Status::ok;
         --burst) {
      ++posted_;
    }
    const Duration gap = source.send_room() == 0 ? std::max(post_gap_, kFullQueueGap) : post_gap_;
    next_post_ = posted_ == operations_.size() ? kNever : now + random_.up_to(gap);
  }

  void post_receives(transport::QueuePair& target, Time now) {
    if (now < next_receive_) return;
    for (std::uint32_t burst = random_.pick({1U, 2U, 8U}); burst != 0; --burst) {
      receives_posted_ = next_with_receive(receives_posted_);
      if (receives_posted_ == operations_.size() ||
          target.post_receive({receives_posted_, {operations_[receives_posted_].inbox}}) !=
              Status::ok) {
        break;
      }
      ++receives_posted_;
    }
    const Duration gap =
        target.receive_room() == 0 ? std::max(receive_gap_, kFullQueueGap) : receive_gap_;
    const bool done = receives_posted_ == operations_.size() || finished();
    next_receive_ = done ? kNever : now + random_.up_to(gap);
  }

  void on_send_completion(const transport::Completion& completion) {
    const std::size_t id = completion.id;
    require(id >= completed_ && id < posted_, "request {} completed out of turn", id);
    for (; completed_ != id; ++completed_) {
      require(!operations_[completed_].request.signalled, "request {} was skipped", completed_);
      on_success(completed_);
    }
    if (completion.status == Status::ok) {
      require(operations_[id].request.signalled, "unsignalled request {} completed", id);
      on_success(id);
    } else {
      require(may_fail_, "request {} failed with {}", id, to_string(completion.status));
      require(!failed_ || completion.status == Status::flushed, "request {} was not flushed", id);
      failed_ = true;
    }
    ++completed_;
  }

  void on_receive_completion(const transport::Completion& completion) {
    const std::size_t id = next_with_receive(received_);
    require(completion.id == id, "receive {} completed in place of {}", completion.id, id);
    received_ = id + 1;
    if (completion.status != Status::ok) {
      require(may_fail_, "receive {} failed with {}", id, to_string(completion.status));
      require(id >= succeeded_, "receive {} failed although its request succeeded", id);
      receive_failed_ = true;
      return;
    }
    const Operation& operation = operations_[id];
    const transport::SendRequest& request = operation.request;
    require(!receive_failed_ && id < posted_, "receive {} completed out of turn", id);
    require(completion.size == operation.leaves.size() &&
                completion.was_write == (request.verb == Verb::write) &&
                completion.has_immediate == request.has_immediate &&
                (!request.has_immediate || completion.immediate == request.immediate),
            "receive {} describes another message", id);
    expect_landed(id + 1);
  }

  /// Looks at the target's signal words, as a waiter could at any moment.
  void watch_signals() {
    for (std::size_t i = 0; i < 2; ++i) {
      const std::uint64_t value = word_in(script_.target[i].bytes);
      require(value >= signals_[i] && value <= posted_, "a signal went from {} to {}", signals_[i],
              value);
      signals_[i] = value;
      if (!lost_jobs_) expect_landed(value);
    }
  }

  bool finished() const { return completed_ == operations_.size(); }
  bool failed() const { return failed_; }

  /// Call once nothing moves any more.
  void check_final_memory() {
    for (std::uint32_t arena = 0; arena < 2; ++arena) {
      Bytes expected = script_.initial[arena];
      for (const Operation& operation : std::span(operations_).first(landed_)) {
        if (operation.changes(arena)) {
          std::ranges::copy(operation.leaves, &expected[operation.offset]);
        }
      }
      require(explained(script_.target[arena].bytes.data(), expected, arena, 0, landed_, doomed_),
              "the target ended up with bytes that the order of requests does not explain");
      if (failed_) continue;
      // Buffers were wiped as they were checked, so what is left was written late or astray.
      require(is_zero(script_.source[arena].bytes) &&
                  is_zero(std::span(script_.target[arena].bytes).subspan(script_.area_end())),
              "bytes changed outside a buffer, or after its completion");
    }
    require(failed_ || next_with_receive(received_) == operations_.size(),
            "a receive never completed");
  }

 private:
  static constexpr Duration kFullQueueGap{500'000};

  static bool is_zero(std::span<const std::byte> bytes) {
    return bytes[0] == std::byte{} && std::memcmp(bytes.data(), &bytes[1], bytes.size() - 1) == 0;
  }

  static void wipe(const Segments& segments) {
    for (const transport::Segment& one : segments) std::ranges::fill(bytes_of(one), std::byte{});
  }

  std::size_t next_with_receive(std::size_t id) const {
    while (id != operations_.size() && !operations_[id].needs_receive()) ++id;
    return id;
  }

  void on_success(std::size_t id) {
    require(!failed_, "request {} succeeded after a failure", id);
    expect_landed(id + 1);
    succeeded_ = id + 1;
    const Operation& operation = operations_[id];
    if (!operation.returns.empty()) {
      // Whatever follows a read may pass it, up to the next fence. Nothing passes an atomic.
      std::size_t end = id + 1;
      while (operation.request.verb == Verb::read && end != posted_ &&
             !operations_[end].request.fence) {
        ++end;
      }
      require(explained(gather(operation.local).data(), operation.returns, operation.arena,
                        operation.offset, id + 1, end),
              "read or atomic {} returned the wrong bytes", id);
    }
    wipe(operation.local);
  }

  /// Something has shown that the requests before `end` have taken effect.
  void expect_landed(std::size_t end) {
    require(end <= doomed_, "bad request {} was executed or passed", doomed_);
    for (; landed_ < end; ++landed_) {
      const Operation& operation = operations_[landed_];
      if (operation.request.verb == Verb::send) {
        Bytes expected = operation.leaves;
        const Bytes actual = gather(operation.inbox);
        expected.resize(actual.size());
        require(actual == expected, "send {} is not in its receive", landed_);
        wipe(operation.inbox);
      } else {
        require(
            explained(&script_.target[operation.arena].bytes[operation.offset], operation.leaves,
                      operation.arena, operation.offset, landed_ + 1, posted_),
            "the data of request {} is not in place", landed_);
      }
    }
  }

  /// Whether each byte is as expected, or as one of the requests from `first` to `end` leaves it.
  bool explained(const std::byte* actual, const Bytes& expected, std::uint32_t arena,
                 std::size_t offset, std::size_t first, std::size_t end) const {
    if (expected.empty() || std::memcmp(actual, expected.data(), expected.size()) == 0) return true;
    Bytes best = expected;
    for (std::size_t id = first; id < end; ++id) {
      const Operation& later = operations_[id];
      if (!later.changes(arena)) continue;
      const std::size_t stop = std::min(offset + best.size(), later.offset + later.leaves.size());
      for (std::size_t at = std::max<std::size_t>(offset, later.offset); at < stop; ++at) {
        const std::byte left = later.leaves[at - later.offset];
        if (left == actual[at - offset]) best[at - offset] = left;
      }
    }
    return std::memcmp(actual, best.data(), best.size()) == 0;
  }

  Random& random_;
  Script script_;
  std::vector<Operation>& operations_;
  std::size_t doomed_;  ///< Nothing from this request on may take effect.
  Duration post_gap_;
  Duration receive_gap_;
  Time next_post_;
  Time next_receive_;

  // Each of these is the number of the first request that has not got so far.
  std::size_t posted_ = 0;
  std::size_t receives_posted_ = 0;
  std::size_t landed_ = 0;
  std::size_t received_ = 0;
  std::size_t succeeded_ = 0;
  std::size_t completed_ = 0;

  std::array<std::uint64_t, 2> signals_{};
  bool may_fail_ = false;
  bool lost_jobs_ = false;
  bool failed_ = false;
  bool receive_failed_ = false;
};

}  // namespace wv::test
