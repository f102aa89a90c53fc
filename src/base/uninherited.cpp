#include "base/uninherited.hpp"

#include <pthread.h>
#include <sys/stat.h>

#include <atomic>
#include <utility>

namespace wv::base {

/// Notes are reused and never freed. Their list then needs no lock, which a fork would have to take
/// in the right order with those of other libraries.
struct Uninherited::Note {
  std::atomic<int> descriptor{-1};
  std::atomic<ino_t> inode{0};
  Note* next = nullptr;
};

namespace {

std::atomic<Uninherited::Note*> first_note{nullptr};

ino_t inode_of(int descriptor) {
  struct stat status {};
  return ::fstat(descriptor, &status) == 0 ? status.st_ino : 0;
}

void close_noted_sockets() {
  for (Uninherited::Note* note = first_note.load(); note != nullptr; note = note->next) {
    const int descriptor = note->descriptor.exchange(-1);
    // A fork copies descriptors and memory at different moments, so the number may be another's.
    if (descriptor >= 0 && inode_of(descriptor) == note->inode.load()) ::close(descriptor);
  }
}

Uninherited::Note& take_note(int descriptor) {
  for (Uninherited::Note* note = first_note.load(); note != nullptr; note = note->next) {
    if (int none = -1; note->descriptor.compare_exchange_strong(none, descriptor)) return *note;
  }
  auto* note = new Uninherited::Note{descriptor, 0, first_note.load()};
  while (!first_note.compare_exchange_weak(note->next, note)) {
  }
  if (note->next == nullptr) ::pthread_atfork(nullptr, nullptr, close_noted_sockets);
  return *note;
}

}  // namespace

Uninherited::Uninherited(FileDescriptor socket)
    : socket_(std::move(socket)), note_(take_note(socket_.get())) {
  note_.inode.store(inode_of(socket_.get()));
}

Uninherited::~Uninherited() { note_.descriptor.store(-1); }

}  // namespace wv::base
