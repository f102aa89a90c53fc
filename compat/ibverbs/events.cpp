#include "ibverbs/events.hpp"

#include <fcntl.h>
#include <sys/socket.h>

#include <array>
#include <memory>
#include <set>

#include "ibverbs/call.hpp"

namespace wv::ibverbs {
namespace {

std::set<EventQueue*>& all_queues() {
  static auto* all = new std::set<EventQueue*>;  // Verbs are also called during exit.
  return *all;
}

// Unlike an eventfd, a socket can be waited on without being emptied, and emptied without blocking
// whatever flags the application has set.
bool open_pair(base::FileDescriptor& reader, base::FileDescriptor& writer) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) return false;
  // A child reads the application's flags from it, and then renews it.
  reader = base::FileDescriptor::inheritable(ends[0]);
  writer = base::FileDescriptor::inheritable(ends[1]);
  return true;
}

}  // namespace

void Unacknowledged::add() { count_.fetch_add(1); }

void Unacknowledged::remove(std::uint32_t count) {
  if (count_.fetch_sub(static_cast<std::int32_t>(count)) > 0) count_.notify_all();
}

void Unacknowledged::wait() {
  for (std::int32_t count = count_.load(); count > 0; count = count_.load()) count_.wait(count);
}

EventQueue::EventQueue() {
  if (!open_pair(reader_, writer_)) refuse(errno, "there is no descriptor left for events");
  all_queues().insert(this);
}

EventQueue::~EventQueue() { all_queues().erase(this); }

void EventQueue::renew_all() {
  for (EventQueue* queue : all_queues()) {
    std::construct_at(&queue->mutex_);  // Its holder may have stayed with the parent.
    queue->first_ = nullptr;
    queue->end_ = &queue->first_;
    queue->readable_ = false;
    base::FileDescriptor reader;
    queue->writer_ = {};
    if (!open_pair(reader, queue->writer_)) continue;
    ::fcntl(reader.get(), F_SETFL, ::fcntl(queue->descriptor(), F_GETFL));
    ::dup3(reader.get(), queue->descriptor(), O_CLOEXEC);
  }
}

void EventQueue::append(Event& event) {
  event.next = nullptr;
  *end_ = &event;
  end_ = &event.next;
}

void EventQueue::show_whether_empty() {
  if (readable_ == (first_ != nullptr)) return;
  readable_ = !readable_;
  char byte = 0;
  if (readable_) {
    ::send(writer_.get(), &byte, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
  } else {
    ::recv(reader_.get(), &byte, 1, MSG_DONTWAIT);  // NOLINT(*BlockInCriticalSection)
  }
}

void EventQueue::raise(Event& event) {
  const std::lock_guard lock(mutex_);
  if (event.pending++ == 0) append(event);
  if (readable_) {  // A fresh byte, for those who wait for an edge.
    char byte = 0;
    ::send(writer_.get(), &byte, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
    ::recv(reader_.get(), &byte, 1, MSG_DONTWAIT);  // NOLINT(*BlockInCriticalSection)
  }
  show_whether_empty();
}

void EventQueue::withdraw(std::span<Event> events) {
  const std::lock_guard lock(mutex_);
  for (Event& event : events) event.pending = 0;
  end_ = &first_;
  for (Event* next = std::exchange(first_, nullptr); next != nullptr;) {
    Event& event = *std::exchange(next, next->next);
    if (event.pending != 0) append(event);
  }
  show_whether_empty();
}

bool EventQueue::pop(ibv_async_event& what) {
  const NoCancel no_cancel;
  const std::lock_guard lock(mutex_);
  if (first_ == nullptr) return false;
  Event& event = *std::exchange(first_, first_->next);
  if (first_ == nullptr) end_ = &first_;
  if (--event.pending != 0) append(event);
  what = event.what;
  event.unacknowledged->add();
  show_whether_empty();
  return true;
}

bool EventQueue::take(ibv_async_event& what) {
  while (!pop(what)) {
    char byte = 0;
    const ssize_t size = ::recv(reader_.get(), &byte, 1, MSG_PEEK);
    if (size == 0) ::pause();  // The queue is gone. A read of the kernel's would wait on, too.
    if (size <= 0) return false;
  }
  return true;
}

}  // namespace wv::ibverbs
