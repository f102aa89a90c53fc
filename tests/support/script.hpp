// Writing a list of steps, and running it.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "support/gpu.hpp"
#include "support/interpreter.hpp"
#include "support/patience.hpp"

namespace wv::test {

struct Slot {
  std::uint32_t index = 0;
  Operation operation;
};

/// The calls that one thread or scope makes on a queue. Each must give `Status::ok`, unless
/// `gives` follows it, and the script stops at the first that does otherwise.
class Script {
 public:
  explicit Script(Queue& queue) : queue_(&queue) {}

  Script& add(const Step& step);
  Script& post(const Operation& operation) { return add({.operation = operation}); }
  Script& batch(Action how, std::uint32_t count, std::span<const Slot> slots);
  Script& receive(Span to) { return on(Action::receive, to, 0); }
  Script& wait() { return add({.action = Action::wait}); }
  Script& wait_all() { return add({.action = Action::wait_all}); }
  Script& wait(Signal signal, Word value) { return on(Action::wait_signal, signal.word, value); }
  Script& wait_receive(const Received& expected) {
    return add({.action = Action::wait_receive, .expected = expected});
  }
  Script& fill(Span span, std::uint64_t seed) { return on(Action::fill, span, seed); }
  Script& check(Span span, std::uint64_t seed) { return on(Action::check, span, seed); }

  // These change the latest call.
  Script& gives(Status status);
  Script& within(Timeout timeout);

  Queue& queue() const { return *queue_; }
  const std::vector<Step>& steps() const { return steps_; }

 private:
  Script& on(Action action, Span span, std::uint64_t value);

  Queue* queue_;
  std::vector<Step> steps_;
  std::size_t latest_ = 0;
};

/// Scripts that are running side by side.
class Running {
 public:
  Running(Gpu& gpu, const Shape& shape, std::vector<Script> scripts);
  Running(const Running&) = delete;
  Running& operator=(const Running&) = delete;
  ~Running();

  // These follow the first script, and make no CUDA call.
  bool has_begun(std::uint32_t steps) const;
  bool has_ended() const;

  /// Waits for all of them. Returns what went wrong, or nothing.
  std::string finish();

 private:
  std::string failure_of(std::size_t index) const;

  Gpu& gpu_;
  std::vector<Script> scripts_;
  std::span<Program> programs_;
  std::vector<std::jthread> threads_;
  bool kernel_running_ = false;
};

std::string run(Gpu& gpu, const Shape& shape, std::vector<Script> scripts);

}  // namespace wv::test
