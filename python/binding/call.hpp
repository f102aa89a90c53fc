#pragma once

#include <cxxabi.h>

#include <array>
#include <chrono>
#include <functional>
#include <future>
#include <limits>
#include <optional>
#include <span>
#include <thread>
#include <tuple>
#include <type_traits>

#include "resource.hpp"
#include "warpverbs/error.hpp"
#include "warpverbs/interruption.hpp"
#include "warpverbs/timeout.hpp"

namespace wv::python {

/// A function of python/warpverbs. Importing may give up the GIL, so no static's guard may cover
/// it.
class PackageFunction {
 public:
  constexpr PackageFunction(const char* module, const char* name) noexcept
      : module_(module), name_(name) {}

  template <class... Arguments>
  nb::object operator()(const Arguments&... arguments) {
    return std::apply([this](const auto&... objects) { return call(objects.ptr()...); },
                      std::array{nb::cast(arguments)...});
  }

 private:
  template <class... Objects>
  nb::object call(Objects*... objects) {
    PyObject* result = nullptr;
    try {
      result = PyObject_CallFunctionObjArgs(get().ptr(), objects..., nullptr);
    } catch (const abi::__forced_unwind&) {
      park();
    }
    if (result == nullptr) throw nb::python_error();
    return nb::steal(result);
  }

  nb::handle get() {
    if (function_ == nullptr) {
      function_ = nb::getattr(nb::module_::import_(module_), name_).release().ptr();
    }
    return function_;
  }

  const char* module_;
  const char* name_;
  PyObject* function_ = nullptr;
};

/// One call from Python into the library. What it uses is not shut before it ends, and its waits
/// end when that is closed, when a signal handler raises, and when the interpreter exits.
/// It is made and destroyed with the GIL.
class Call {
 public:
  enum class Signals : std::uint8_t { handled, ignored };

  explicit Call(Signals signals = Signals::handled);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call();

  /// Raises if it is closed.
  template <class T>
  T& use(T& resource) {
    enter(resource);
    return resource;
  }
  /// For one resource in a call. It also raises if another such call is using it.
  template <class T>
  T& use_alone(T& resource) {
    take(use(resource));
    return resource;
  }
  /// Once in a call, for a list that outlasts it.
  void use_all(std::span<const Handle> resources);

  /// Runs `body` without the GIL.
  template <class Body>
  auto run(const Body& body) {
    unlock();
    return attempt(body);
  }

  /// For what seldom blocks: the GIL is given up only once it has, for a millisecond.
  template <class Body>
  auto attempt(const Body& body) {
    if constexpr (std::is_void_v<std::invoke_result_t<Body>>) {
      guarded([&body] { return body(), true; });
    } else {
      return guarded(body);
    }
  }

  /// For a wait that cannot be interrupted but can be repeated. `wait(timeout)` returns whether it
  /// is over, and so does this, after `seconds` at most.
  bool run_in_slices(double seconds, const std::function<bool(Timeout)>& wait);

  /// For a call that can be neither. It runs on a thread of its own, which an interruption leaves
  /// behind, so `body` must own all that it uses.
  template <class Body>
  auto run_aside(Body body) {
    std::packaged_task task(std::move(body));
    auto result = task.get_future();
    std::thread(std::move(task)).detach();
    run_in_slices(std::numeric_limits<double>::infinity(), [&result](Timeout slice) {
      return result.wait_for(std::chrono::nanoseconds(slice.nanoseconds_or(0))) ==
             std::future_status::ready;
    });
    return result.get();
  }

  /// Raises for anything but `ok`.
  void require(Status status) const;

  /// Looks with the GIL, and sleeps without it. It returns false if it is interrupted, or `seconds`
  /// after the first wait of this call began.
  bool wait_until(const std::function<bool()>& done, double seconds);
  void raise_if_interrupted();

  /// Whether this thread is in one, as it is in a signal handler that a wait runs.
  static bool is_under_way();
  /// From now on, threads other than this one get `SystemExit`, which ends them without a word.
  static void begin_exit();
  static void leave_if_exiting();

 private:
  using Clock = std::chrono::steady_clock;

  template <class Body>
  auto guarded(const Body& body) {
    try {
      auto result = [&] {
        const Interruption interruption(
            [](void* self) noexcept { return static_cast<Call*>(self)->should_end(); }, this);
        return body();
      }();
      lock();
      if (interrupted_) raise_if_interrupted();
      return result;
    } catch (const nb::python_error&) {
      throw;
    } catch (...) {
      lock();
      raise_if_interrupted();
      throw;
    }
  }

  void enter(Resource& resource);
  void take(Resource& resource);
  bool should_end() noexcept;
  void unlock() noexcept;
  void lock() noexcept;
  template <class Visit>
  void for_each_used(const Visit& visit) const;

  std::array<Resource*, 24> used_;  // NOLINT(*-member-init)
  std::size_t count_ = 0;
  std::span<const Handle> more_;
  Resource* taken_ = nullptr;
  PyThreadState* unlocked_ = nullptr;
  Clock::time_point first_wait_{};
  Clock::time_point next_signals_{};
  std::optional<nb::python_error> raised_;  ///< By a signal handler.
  Signals signals_;
  bool interrupted_ = false;
};

}  // namespace wv::python
