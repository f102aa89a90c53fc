#include "support/script.hpp"

#include <fmt/format.h>

#include <array>
#include <cstdio>
#include <map>
#include <memory>
#include <string_view>
#include <utility>

namespace wv::test {
namespace {

/// `Queue`, in the form of `DeviceQueue`.
class CpuQueue {
 public:
  class Batch {
   public:
    explicit Batch(Queue& queue) : queue_(queue) {}
    void set(Thread /*scope*/, std::uint32_t index, const Operation& operation) {
      slots_[index] = operation;
    }
    Ticket commit(Thread /*scope*/) const {
      Ticket ticket;
      for (const auto& [index, operation] : slots_) ticket = queue_.post(operation);
      return ticket;
    }

   private:
    Queue& queue_;
    std::map<std::uint32_t, Operation> slots_;
  };

  explicit CpuQueue(Queue& queue) : queue_(queue) {}

  Batch reserve(Thread /*scope*/, std::uint32_t /*count*/) const { return Batch(queue_); }
  Ticket post(Thread /*scope*/, const Operation& operation) const { return queue_.post(operation); }
  ReceiveTicket receive(Thread /*scope*/, Span to) const { return queue_.receive(to); }
  Status wait_all(Thread /*scope*/, Timeout timeout) const { return queue_.wait_all(timeout); }
  template <class AnyTicket>
  auto poll(Thread /*scope*/, AnyTicket ticket) const {
    return queue_.poll(ticket);
  }
  template <class... Arguments>
  auto wait(Thread /*scope*/, Arguments... arguments) const {
    return queue_.wait(arguments...);
  }

 private:
  Queue& queue_;
};

std::string text_of(const Step& step) {
  constexpr std::array kActions = {"post",         "post_from_stack",
                                   "batch",        "parallel_batch",
                                   "slot",         "receive",
                                   "wait",         "poll_once",
                                   "poll",         "wait_all",
                                   "wait_signal",  "wait_receive",
                                   "poll_receive", "fill",
                                   "check"};
  constexpr std::array kKinds = {"write", "read", "send", "fetch_add", "compare_swap", "signal"};
  const Operation& operation = step.operation;
  const char* action = kActions.at(static_cast<std::size_t>(step.action));
  if (step.action > Action::post_from_stack && step.action != Action::slot) {
    return fmt::format("{} (value {}, {} bytes at {:#x})", action, step.value,
                       operation.local.size(), operation.local.address());
  }
  return fmt::format("{} of {}{} ({} bytes, local {:#x}, remote {:#x})", action,
                     kKinds.at(static_cast<std::size_t>(operation.kind)),
                     operation.is_inline ? "_inline" : "", operation.size(),
                     operation.local.address(), operation.remote.address());
}

std::string text_of(const Received& result) {
  if (result.size == 0 && !result.has_immediate) return to_string(result.status);
  return fmt::format("{} with size {}, has_immediate {}, immediate {:#x}, was_write {}",
                     to_string(result.status), result.size, result.has_immediate, result.immediate,
                     result.was_write);
}

std::string state_of(const Queue& queue) {
  const QueueCounters counters = queue.counters();
  std::string text = fmt::format(
      "  queue: {}; packets sent {}, received {}, repeated {}; timeouts {}; RNR NAKs sent {}, "
      "received {}\n",
      to_string(queue.status()), counters.packets_sent, counters.packets_received,
      counters.retransmitted_packets, counters.timeouts, counters.rnr_naks_sent,
      counters.rnr_naks_received);
  for (const WaitReport& wait : queue.wait_reports()) text += "  " + wait.to_string() + "\n";
  return text;
}

template <class T>
std::span<T> allocate_pinned(Gpu& gpu, std::size_t count) {
  auto* items = reinterpret_cast<T*>(gpu.allocate(MemoryKind::pinned, count * sizeof(T)));
  std::uninitialized_value_construct_n(items, count);
  return {items, count};
}

}  // namespace

Script& Script::add(const Step& step) {
  latest_ = steps_.size();
  steps_.push_back(step);
  return *this;
}

Script& Script::on(Action action, Span span, std::uint64_t value) {
  Step step{.action = action, .value = value};
  step.operation.local = span;
  return add(step);
}

Script& Script::batch(Action how, std::uint32_t count, std::span<const Slot> slots) {
  add({.action = how, .slots = static_cast<std::uint32_t>(slots.size()), .value = count});
  for (const Slot& slot : slots) {
    steps_.push_back({.action = Action::slot, .value = slot.index, .operation = slot.operation});
  }
  return *this;
}

Script& Script::gives(Status status) {
  steps_.at(latest_).expected.status = status;
  return *this;
}

Script& Script::within(Timeout timeout) {
  steps_.at(latest_).timeout = timeout;
  return *this;
}

Running::Running(Gpu& gpu, const Shape& shape, std::vector<Script> scripts)
    : gpu_(gpu),
      scripts_(std::move(scripts)),
      programs_(allocate_pinned<Program>(gpu, scripts_.size())) {
  std::size_t total = 0;
  for (const Script& script : scripts_) total += script.steps().size();
  Step* steps = allocate_pinned<Step>(gpu, total).data();
  for (std::size_t i = 0; i < scripts_.size(); ++i) {
    const Script& script = scripts_[i];
    Program& program = programs_[i];
    if (shape.poster != Poster::cpu) program.queue = script.queue().device();
    program.steps = steps;
    program.count = static_cast<std::uint32_t>(script.steps().size());
    program.poll_nanoseconds = std::chrono::nanoseconds(patience()).count();
    steps = std::copy(script.steps().begin(), script.steps().end(), steps);
  }
  if (shape.poster != Poster::cpu) {
    gpu.start(shape, programs_);
    kernel_running_ = true;
    return;
  }
  for (std::size_t i = 0; i < scripts_.size(); ++i) {
    threads_.emplace_back([this, i] {
      const Thread scope;
      const CpuQueue queue(scripts_[i].queue());
      Interpreter(scope, queue, programs_[i]).run();
    });
  }
}

Running::~Running() {
  try {
    if (kernel_running_) gpu_.finish();
  } catch (const std::exception& error) {
    std::fputs(error.what(), stderr);
  }
}

bool Running::has_begun(std::uint32_t steps) const {
  return detail::acquire(&programs_[0].report.steps_begun) >= steps;
}

bool Running::has_ended() const { return detail::acquire(&programs_[0].report.ended) != 0; }

std::string Running::failure_of(std::size_t index) const {
  const Report& report = programs_[index].report;
  const std::vector<Step>& steps = scripts_[index].steps();
  const auto place = [&](Word number) {
    return fmt::format("script {} of {}, step {} of {}, {}", index, scripts_.size(), number,
                       steps.size(), text_of(steps.at(number - 1)));
  };
  std::string text;
  if (report.wrong_byte != 0) {
    const Word number = report.wrong_byte >> 40;
    const Word offset = report.wrong_byte >> 8 & 0xffff'ffff;
    text += fmt::format("{}: byte {} is {:#04x}, not {:#04x}\n", place(number), offset,
                        report.wrong_byte & 0xff,
                        static_cast<int>(pattern_byte(steps.at(number - 1).value, offset)));
  }
  if (const Word number = report.failed_step; number != 0) {
    text += fmt::format("{}: gave {}, not {}\n", place(number), text_of(report.got),
                        text_of(steps.at(number - 1).expected));
    if (number > 1) text += "  after " + text_of(steps.at(number - 2)) + "\n";
  } else if (report.ended == 0) {
    text += report.steps_begun == 0 ? fmt::format("script {} never began\n", index)
                                    : place(report.steps_begun) + ": never ended\n";
  }
  return text.empty() ? text : text + state_of(scripts_[index].queue());
}

std::string Running::finish() {
  threads_.clear();
  std::string text;
  try {
    if (std::exchange(kernel_running_, false)) gpu_.finish();
  } catch (const std::runtime_error& error) {
    text = std::string(error.what()) + "\n";
  }
  constexpr std::size_t kEnoughText = 1500;
  for (std::size_t i = 0; i < scripts_.size() && text.size() < kEnoughText; ++i) {
    text += failure_of(i);
  }
  return text;
}

std::string run(Gpu& gpu, const Shape& shape, std::vector<Script> scripts) {
  return Running(gpu, shape, std::move(scripts)).finish();
}

}  // namespace wv::test
