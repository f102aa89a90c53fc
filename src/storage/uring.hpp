#pragma once

#include <memory>
#include <span>
#include <string>

#include "storage/piece.hpp"

struct io_uring;  // NOLINT(readability-identifier-naming)

namespace wv::storage {

/// An io_uring for one thread at a time. It is made on first use.
class Uring {
 public:
  /// Empty if this process can read and write through one.
  static std::string why_unusable();

  /// Tries each of at most `kPiecesPerTurn` pieces once, all together, and gives what `pread` or
  /// `pwrite` would have, with a negative `errno`. A piece that it could not start gets `-EAGAIN`.
  /// Returns false, having done nothing, if there is no ring.
  bool run(int descriptor, std::span<const Piece> pieces, std::span<int> counts);

 private:
  struct Close {
    void operator()(io_uring* ring) const;
  };
  int open();

  std::unique_ptr<io_uring, Close> ring_;
  bool tried_ = false;
};

}  // namespace wv::storage
