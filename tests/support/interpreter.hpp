// Runs a list of steps on a queue. Every post inlines a great deal, so tests describe their work
// as data and share this one body, in kernels and on CPU threads.
#pragma once

#include <cstddef>
#include <cstdint>

#include "support/pattern.hpp"
#include "warpverbs/device.hpp"

namespace wv::test {

using detail::Word;

enum class Action : std::uint8_t {
  post,
  post_from_stack,  ///< An inline operation whose source is a local variable, wiped afterwards.
  batch,            ///< Reserves `value` slots; the whole scope fills each.
  parallel_batch,   ///< The same, but each slot is filled by one thread.
  slot,             ///< Follows a batch, and fills its slot `value`.
  receive,
  wait,  ///< For the script's latest ticket, as are the next two.
  poll_once,
  poll,
  wait_all,
  wait_signal,
  wait_receive,  ///< For the receive `value` before the script's latest, as is the next.
  poll_receive,
  fill,   ///< Writes the pattern of seed `value`.
  check,  ///< Compares with that pattern, by ordinary loads.
};

inline constexpr std::uint32_t kStackPayload = 160;

struct Step {
  Action action = Action::post;
  std::uint32_t slots = 0;  ///< How many `slot` steps follow.
  std::uint64_t value = 0;
  Operation operation{};  ///< Steps that post nothing keep their span in `local`.
  Timeout timeout{};
  Received expected{};  ///< Only the waits for a receive set more than the status.
};

/// In pinned memory, so that the host can follow a kernel without a CUDA call.
struct Report {
  Word steps_begun = 0;
  Word ended = 0;
  Word failed_step = 0;  ///< Counted from 1. The script stopped there, with `got`.
  Word wrong_byte = 0;   ///< Of a check: `step << 40 | offset << 8 | byte`, the step from 1.
  Received got;
};

struct Program {
  DeviceQueue queue;
  const Step* steps = nullptr;
  std::uint32_t count = 0;
  std::uint64_t poll_nanoseconds = 0;
  Report report;
};

template <class Scope, class AnyQueue>
class Interpreter {
 public:
  WV_HOST_DEVICE Interpreter(const Scope& scope, const AnyQueue& queue, Program& program)
      : scope_(scope), queue_(queue), program_(program) {}

  WV_HOST_DEVICE void run() {
    const bool first = group().rank() == 0;
    Report& report = program_.report;
    const Step* steps = program_.steps;
    const std::uint32_t count = program_.count;
    for (std::uint32_t i = 0; i < count; i += 1 + steps[i].slots) {
      if (first) detail::publish(&report.steps_begun, i + 1);
      // Each thread judges its own result, since all of a scope must get the same.
      const Received got = perform(steps[i], i);
      if (!same(got, steps[i].expected)) {
        report.got = got;
        detail::publish(&report.failed_step, i + 1);
        break;
      }
    }
    if (first) detail::publish(&report.ended, 1);
  }

 private:
  WV_HOST_DEVICE auto group() const { return detail::group_of(scope_); }

  WV_HOST_DEVICE static bool same(const Received& a, const Received& b) {
    return a.status == b.status &&
           (a.status != Status::ok ||
            (a.size == b.size && a.immediate == b.immediate && a.has_immediate == b.has_immediate &&
             a.was_write == b.was_write));
  }

  WV_HOST_DEVICE Received perform(const Step& step, std::uint32_t index) {
    const Span span = step.operation.local;
    switch (step.action) {
      case Action::post:
      case Action::post_from_stack:
        return {post(step)};
      case Action::batch:
      case Action::parallel_batch:
        return {batch(&step)};
      case Action::receive:
        receive_ = queue_.receive(scope_, span);
        return {receive_.status};
      case Action::wait:
        return {queue_.wait(scope_, ticket_, step.timeout)};
      case Action::wait_all:
        return {queue_.wait_all(scope_, step.timeout)};
      case Action::wait_signal:
        return {queue_.wait(scope_, Signal(span), step.value, step.timeout)};
      case Action::wait_receive:
        return queue_.wait(scope_, earlier_receive(step), step.timeout);
      case Action::poll_once:
      case Action::poll:
      case Action::poll_receive:
        return poll(step);
      case Action::fill:
      case Action::check:
        sweep(step, index);
        // A later fill may give these bytes to other threads.
        if (step.action == Action::check) group().sync();
        return {};
      case Action::slot:
        break;
    }
    return {Status::invalid_argument};
  }

  WV_HOST_DEVICE ReceiveTicket earlier_receive(const Step& step) const {
    return {receive_.number - step.value, receive_.status};
  }

  WV_HOST_DEVICE Status post(const Step& step) {
    alignas(16) std::byte stack[kStackPayload + 16];  // NOLINT(*-avoid-c-arrays)
    Operation operation = step.operation;
    const std::uint64_t copied = step.action == Action::post_from_stack ? operation.size() : 0;
    std::byte* source = stack + operation.local.address() % 16;
    for (std::uint64_t i = 0; i < copied; ++i) source[i] = operation.local.data()[i];
    if (copied != 0) operation.local = op::send_inline(source, copied).local;
    ticket_ = queue_.post(scope_, operation);
    for (std::uint64_t i = 0; i < copied; ++i) static_cast<volatile std::byte*>(source)[i] = {};
    return ticket_.status;
  }

  WV_HOST_DEVICE Status batch(const Step* head) {
    auto run = queue_.reserve(scope_, static_cast<std::uint32_t>(head->value));
    const Step* slots = head + 1;
    if (head->action == Action::batch) {
      for (std::uint32_t i = 0; i < head->slots; ++i) {
        run.set(scope_, static_cast<std::uint32_t>(slots[i].value), slots[i].operation);
      }
    } else {
      for (std::uint32_t i = group().rank(); i < head->slots; i += group().size()) {
        run.set(Thread{}, static_cast<std::uint32_t>(slots[i].value), slots[i].operation);
      }
    }
    ticket_ = run.commit(scope_);
    return ticket_.status;
  }

  /// The first thread's, so that the scope gives up together.
  WV_HOST_DEVICE Word now() const {
    return group().share(group().team().broadcast(detail::nanoseconds_now()));
  }

  WV_HOST_DEVICE Received poll(const Step& step) const {
    const Word end = now() + program_.poll_nanoseconds;
    for (;;) {
      const Received got = step.action == Action::poll_receive
                               ? queue_.poll(scope_, earlier_receive(step))
                               : Received{queue_.poll(scope_, ticket_)};
      if (got.status != Status::pending || step.action == Action::poll_once || now() > end) {
        return got;
      }
      detail::pause_for(0);
    }
  }

  /// No fence or barrier follows a fill or comes before a check: the library must provide them.
  WV_HOST_DEVICE void sweep(const Step& step, std::uint32_t index) const {
    std::byte* bytes = step.operation.local.data();
    const std::uint64_t size = step.operation.local.size();
    const std::uint64_t seed = step.value;
    const bool fills = step.action == Action::fill;
    // Backwards, since the last bytes are the likeliest to be late.
    for (std::uint64_t i = group().rank(); i < size; i += group().size()) {
      const std::uint64_t at = size - 1 - i;
      if (fills) {
        bytes[at] = pattern_byte(seed, at);
      } else if (const std::byte found = bytes[at]; found != pattern_byte(seed, at)) {
        Word* wrong = &program_.report.wrong_byte;
        if (detail::peek(wrong) != 0) return;
        return detail::publish(wrong, Word{index + 1} << 40 | at << 8 | static_cast<Word>(found));
      }
    }
  }

  const Scope& scope_;
  const AnyQueue& queue_;
  Program& program_;
  Ticket ticket_;
  ReceiveTicket receive_;
};

}  // namespace wv::test
