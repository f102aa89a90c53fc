#pragma once

#include <unistd.h>

#include <utility>

namespace wv::base {

/// Owns a file descriptor, which the child of a `fork` does not keep: ports, names, locks and
/// connections end with this object or this process. In the child the number stays taken, by a
/// socket that is connected to nothing. So the copy of an owner there reads and writes in vain, and
/// can close nothing that the child has opened.
class FileDescriptor {
 public:
  FileDescriptor() = default;
  /// Negative for none. It leaves `errno` alone.
  explicit FileDescriptor(int descriptor) noexcept;
  FileDescriptor(FileDescriptor&& other) noexcept
      : descriptor_(std::exchange(other.descriptor_, -1)) {}
  FileDescriptor& operator=(FileDescriptor&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  FileDescriptor(const FileDescriptor&) = delete;
  FileDescriptor& operator=(const FileDescriptor&) = delete;
  ~FileDescriptor() {
    if (descriptor_ >= 0) close();
  }

  /// One that the child of a `fork` shares with its parent.
  static FileDescriptor inheritable(int descriptor) noexcept {
    FileDescriptor owner;
    owner.descriptor_ = descriptor;
    return owner;
  }

  int get() const { return descriptor_; }
  explicit operator bool() const { return descriptor_ >= 0; }

 private:
  void close() const noexcept;

  int descriptor_ = -1;
};

}  // namespace wv::base
