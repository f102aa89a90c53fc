#include "base/file_descriptor.hpp"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <new>
#include <tuple>

namespace wv::base {
namespace {

/// What a child must know of a descriptor number: `kNothing`, `kOwned`, or the inode of the socket
/// that was last closed under it. A fork copies descriptors first and memory later, so a socket
/// that another thread closes meanwhile is open in the child, and has no owner there.
using Note = std::atomic<ino_t>;
constexpr ino_t kNothing = 0;
constexpr ino_t kOwned = ~ino_t{0};

/// The notes, by number. Pages are never freed. They then need no lock, which a fork would have to
/// take in the right order with those of other libraries.
struct Page {
  static constexpr int kNotes = 1024;

  std::array<Note, kNotes> notes{};
  std::atomic<Page*> next{nullptr};
};

constinit Page first_page;

/// Null if memory has run out.
Page* page_after(Page& page) {
  Page* next = page.next.load();
  if (next != nullptr) return next;
  const int error = errno;
  auto* added = new (std::nothrow) Page;
  errno = error;
  if (page.next.compare_exchange_strong(next, added)) return added;
  delete added;
  return next;
}

Note* note_of(int descriptor) {
  Page* page = &first_page;
  for (; page != nullptr && descriptor >= Page::kNotes; descriptor -= Page::kNotes) {
    page = page_after(*page);
  }
  return page == nullptr ? nullptr : &page->notes[descriptor];
}

/// `kNothing` unless it is a socket, since other inodes are shared with what the program opens.
ino_t socket_inode(int descriptor) {
  struct stat status {};
  return ::fstat(descriptor, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : kNothing;
}

/// It closes first, since there may be no other number left.
bool replace_by_dead_socket(int descriptor) {
  ::close(descriptor);
  const int dead = ::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (dead >= 0 && dead != descriptor) {
    ::dup3(dead, descriptor, O_CLOEXEC);
    ::close(dead);
  }
  return dead >= 0;
}

/// It leaves no note, so the child may do as it likes with the numbers.
void let_go() {
  int dead = -1;
  int descriptor = 0;
  for (Page* page = &first_page; page != nullptr; page = page->next.load()) {
    for (Note& note : page->notes) {
      const ino_t noted = note.load();
      if (noted != kNothing) note.store(kNothing);
      if (noted == kOwned || (noted != kNothing && noted == socket_inode(descriptor))) {
        if (dead >= 0) {
          ::dup3(dead, descriptor, O_CLOEXEC);
        } else if (replace_by_dead_socket(descriptor)) {
          dead = descriptor;
        }
      }
      ++descriptor;
    }
  }
}

bool owns_any() {
  for (const Page* page = &first_page; page != nullptr; page = page->next.load()) {
    if (std::ranges::any_of(page->notes, [](const Note& note) { return note == kOwned; })) {
      return true;
    }
  }
  return false;
}

/// A fork neither reports its handlers' errors nor is a cancellation point.
class Unnoticed {
 public:
  Unnoticed() { ::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state_); }
  Unnoticed(const Unnoticed&) = delete;
  Unnoticed& operator=(const Unnoticed&) = delete;
  ~Unnoticed() {
    ::pthread_setcancelstate(cancel_state_, nullptr);
    errno = error_;
  }

 private:
  const int error_ = errno;
  int cancel_state_ = 0;
};

/// The pipe by which the child of this thread's fork says that it has let go. A parent that did not
/// wait for that could close a port, and find it still taken.
constinit thread_local std::array<int, 2> receipt{-1, -1};

void before_fork() {
  const Unnoticed unnoticed;
  if (!owns_any() || ::pipe2(receipt.data(), O_CLOEXEC) != 0) receipt = {-1, -1};
}

/// Async-signal-safe.
void in_child() {
  const Unnoticed unnoticed;
  let_go();
  if (receipt[0] < 0) return;
  // Closing is not enough, since the child of another thread may have the pipe too.
  std::ignore = ::write(receipt[1], "", 1);
  for (const int end : receipt) ::close(end);
}

void in_parent() {
  if (receipt[0] < 0) return;
  const Unnoticed unnoticed;
  ::close(receipt[1]);  // That ends the wait if there is no child.
  using Clock = std::chrono::steady_clock;
  const auto deadline = Clock::now() + std::chrono::seconds(2);  // A debugger may hold the child.
  pollfd event{receipt[0], POLLIN, 0};
  while (::poll(&event, 1, 100) <= 0 && Clock::now() < deadline) {
  }
  ::close(receipt[0]);
}

// Handlers run in a child in the order of registration, and the others may open descriptors.
__attribute__((constructor(101))) void watch_forks() {
  ::pthread_atfork(before_fork, in_parent, in_child);
}

}  // namespace

FileDescriptor::FileDescriptor(int descriptor) noexcept : descriptor_(descriptor) {
  if (descriptor < 0) return;
  if (Note* note = note_of(descriptor)) note->store(kOwned);
}

void FileDescriptor::close() const noexcept {
  Note* note = note_of(descriptor_);
  if (note != nullptr && note->load() == kOwned) note->store(socket_inode(descriptor_));
  ::close(descriptor_);
}

}  // namespace wv::base
