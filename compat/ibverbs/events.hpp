// Completion events and asynchronous events, on their way from the lane to the application.
#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <cstdint>
#include <mutex>
#include <span>

#include "base/file_descriptor.hpp"

namespace wv::ibverbs {

/// Counts the events of one object that the application has taken and not yet acknowledged.
class Unacknowledged {
 public:
  void add();
  void remove(std::uint32_t count);
  /// An object outlives these events, so destroying it waits here.
  void wait();

 private:
  std::atomic<std::int32_t> count_{0};
};

/// One kind of event of one object. It is its own list node, so raising it never allocates.
struct Event {
  ibv_async_event what{};
  Unacknowledged* unacknowledged = nullptr;
  std::uint64_t pending = 0;
  Event* next = nullptr;
};

/// Events behind a descriptor that is readable while there are any. Every call is thread-safe.
class EventQueue {
 public:
  /// Making and destroying one needs the set-up lock.
  EventQueue();
  EventQueue(const EventQueue&) = delete;
  EventQueue& operator=(const EventQueue&) = delete;
  ~EventQueue();

  int descriptor() const { return reader_.get(); }

  void raise(Event& event);
  /// Drops those of the events that nobody has taken.
  void withdraw(std::span<Event> events);
  /// Waits as a `read` of the descriptor would. Returns false, with `errno`, where that fails.
  bool take(ibv_async_event& what);

  /// Empties every queue in the child of a fork, and parts it from the parent's.
  static void renew_all();

 private:
  bool pop(ibv_async_event& what);
  void append(Event& event);
  void show_whether_empty();

  base::FileDescriptor reader_;
  base::FileDescriptor writer_;
  std::mutex mutex_;
  Event* first_ = nullptr;
  Event** end_ = &first_;
  bool readable_ = false;
};

}  // namespace wv::ibverbs
