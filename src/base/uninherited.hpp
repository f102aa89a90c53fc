#pragma once

#include "base/file_descriptor.hpp"

namespace wv::base {

/// Owns a socket that the child of a fork closes at once, so that its name ends with this process.
/// The child must not destroy it.
class Uninherited {
 public:
  struct Note;

  explicit Uninherited(FileDescriptor socket);
  Uninherited(const Uninherited&) = delete;
  Uninherited& operator=(const Uninherited&) = delete;
  ~Uninherited();

  int get() const { return socket_.get(); }

 private:
  FileDescriptor socket_;
  Note& note_;
};

}  // namespace wv::base
