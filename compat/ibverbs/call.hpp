// The edge between C callers and C++: one lock for set-up, and exceptions turned into `errno`.
#pragma once

#include <pthread.h>

#include <cerrno>
#include <mutex>

/// Marks a function of the library's interface. verbs.map.in gives it its version.
#define WV_EXPORT extern "C" __attribute__((visibility("default")))

namespace wv::ibverbs {

/// Ends the verb with this `errno`, and logs why at the level `info`.
[[noreturn]] void refuse(int code, const char* why);

inline void require(bool condition, const char* otherwise, int code = EINVAL) {
  if (!condition) refuse(code, otherwise);
}

/// Only the verbs that wait for an event are cancellation points, but our system calls all are.
class NoCancel {
 public:
  NoCancel() { ::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_); }
  NoCancel(const NoCancel&) = delete;
  NoCancel& operator=(const NoCancel&) = delete;
  ~NoCancel() { ::pthread_setcancelstate(before_, nullptr); }

 private:
  int before_ = 0;
};

/// Guards all objects against each other's making, changing and ending. The data path never takes
/// it, and it comes before every other lock but a work queue's `posting`.
std::mutex& setup_mutex();
inline thread_local bool in_verb = false;  ///< This thread holds it.

/// Call in a handler. An `Error` of the NIC is logged, and counts as `if_error`.
int errno_of_exception(int if_error);

/// Runs a verb that returns zero or an `errno`, which is also left in `errno`.
template <class Verb>
int call(Verb verb, int if_error = ENOMEM) {
  int code = 0;
  {
    const NoCancel no_cancel;
    const std::lock_guard lock(setup_mutex());
    in_verb = true;
    try {
      verb();
    } catch (...) {
      code = errno_of_exception(if_error);
    }
    in_verb = false;
  }
  if (code != 0) errno = code;
  return code;
}

/// Runs a verb that returns a pointer, which is null on failure.
template <class Verb>
auto make(Verb verb, int if_error = ENOMEM) {
  decltype(verb()) made = nullptr;
  call([&] { made = verb(); }, if_error);
  return made;
}

}  // namespace wv::ibverbs
