#include "base/file_descriptor.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <new>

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

/// Async-signal-safe. It leaves no note, so the child may do as it likes with the numbers.
void let_go_in_child() {
  const int error = errno;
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
  errno = error;
}

// Handlers run in a child in the order of registration, and the others may open descriptors.
__attribute__((constructor(101))) void watch_forks() {
  ::pthread_atfork(nullptr, nullptr, let_go_in_child);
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
