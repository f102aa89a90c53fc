#include "call.hpp"

#include <cxxabi.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

namespace wv::python {
namespace {

using namespace std::chrono_literals;

/// Taking the GIL from a busy thread stops a wait for 5 ms, so it is done seldom.
constexpr auto kSignalPeriod = 50ms;

thread_local std::uint32_t calls_under_way = 0;
std::atomic<pid_t> exiting_thread{0};

bool must_leave() {
  const pid_t exiting = exiting_thread.load(std::memory_order_relaxed);
  return exiting != 0 && exiting != ::gettid() && ::gettid() != ::getpid();
}

}  // namespace

Call::Call(Signals signals) : signals_(signals) { ++calls_under_way; }

template <class Visit>
void Call::for_each_used(const Visit& visit) const {
  for (Resource* resource : std::span(used_).first(count_)) visit(*resource);
  for (const Handle& resource : more_) visit(*resource);
}

Call::~Call() {
  lock();
  if (taken_ != nullptr) taken_->taken_ = false;
  bool any_due = false;
  for_each_used([&any_due](Resource& resource) {
    --resource.calls_;
    any_due = any_due || resource.due_;
  });
  --calls_under_way;
  any_due ? sweep() : sweep_if_wanted();
}

void Call::enter(Resource& resource) {
  resource.require_open();
  used_.at(count_) = &resource;
  ++count_;
  ++resource.calls_;
}

void Call::take(Resource& resource) {
  if (resource.taken_) {
    throw Error(std::string("another call is using this ") + resource.name_ +
                "; make one at a time");
  }
  resource.taken_ = true;
  taken_ = &resource;
}

void Call::use_all(std::span<const Handle> resources) {
  for (const Handle& resource : resources) resource->require_open();
  for (const Handle& resource : resources) ++resource->calls_;
  more_ = resources;
}

void Call::unlock() noexcept {
  if (unlocked_ == nullptr) unlocked_ = PyEval_SaveThread();
}

void Call::lock() noexcept {
  if (unlocked_ == nullptr) return;
  try {
    PyEval_RestoreThread(std::exchange(unlocked_, nullptr));
  } catch (const abi::__forced_unwind&) {
    park();
  }
}

bool Call::should_end() noexcept {
  unlock();
  if (signals_ == Signals::ignored || interrupted_) return interrupted_;
  const Clock::time_point time = Clock::now();
  if (next_signals_ == Clock::time_point()) next_signals_ = time + kSignalPeriod;
  if (time >= next_signals_) {
    if (::gettid() == ::getpid()) {  // Only the main thread runs handlers.
      lock();
      if (PyErr_CheckSignals() != 0) raised_.emplace();
      unlock();
    }
    next_signals_ = Clock::now() + kSignalPeriod;
  }
  interrupted_ = raised_.has_value() || must_leave();
  for_each_used([this](const Resource& one) { interrupted_ = interrupted_ || one.is_closed(); });
  return interrupted_;
}

void Call::raise_if_interrupted() {
  if (!interrupted_) return;
  if (raised_) {
    raised_->restore();
    raised_.reset();
    throw nb::python_error();
  }
  leave_if_exiting();
  for_each_used([](const Resource& resource) { resource.require_open(); });
}

void Call::require(Status status) const {
  if (status == Status::ok) return;
  for_each_used([](const Resource& resource) { resource.require_open(); });
  raise_status(status);
}

bool Call::run_in_slices(double seconds, const std::function<bool(Timeout)>& wait) {
  constexpr double kSlice = 0.02;
  return run([&] {
    const Clock::time_point start = Clock::now();
    for (double left = seconds; !wait(Timeout::seconds(std::min(left, kSlice)));) {
      left = seconds - std::chrono::duration<double>(Clock::now() - start).count();
      if (left <= 0 || Interruption::is_requested()) return false;
    }
    return true;
  });
}

bool Call::wait_until(const std::function<bool()>& done, double seconds) {
  if (first_wait_ == Clock::time_point()) first_wait_ = Clock::now();
  for (const Clock::time_point start = Clock::now(); !done(); lock()) {
    const Clock::time_point time = Clock::now();
    if (std::chrono::duration<double>(time - first_wait_).count() >= seconds || should_end()) break;
    if (time - start < 200us) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::min<Clock::duration>((time - start) / 16, 5ms));
    }
  }
  lock();
  return done();
}

bool Call::is_under_way() { return calls_under_way != 0; }

void Call::begin_exit() { exiting_thread.store(::gettid()); }

void Call::leave_if_exiting() {
  if (!must_leave()) return;
  PyErr_SetNone(PyExc_SystemExit);
  throw nb::python_error();
}

}  // namespace wv::python
