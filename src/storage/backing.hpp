// What local and remote files have in common: any request becomes whole blocks.
#pragma once

#include <cstdint>
#include <mutex>
#include <shared_mutex>
#include <span>

#include "storage/pages.hpp"
#include "storage/piece.hpp"
#include "storage/uring.hpp"
#include "warpverbs/storage.hpp"

namespace wv::storage {

/// What a thread needs to run pieces. One thread at a time may use it.
struct Desk {
  /// At least `size` bytes on a page boundary, or null. A larger request loses the contents.
  std::byte* scratch(std::size_t size);

  Uring uring;
  Pages pages;
};

class Backing {
 public:
  virtual ~Backing() = default;

  /// Runs at most `kPiecesPerTurn` pieces, in any order, and fills in their results.
  void run(Desk& desk, std::span<Piece> pieces);
  IoResult run(Desk& desk, Piece piece) {
    run(desk, {&piece, 1});
    return piece.result;
  }

  virtual IoResult flush() = 0;
  virtual std::uint64_t size() const = 0;
  virtual FileInfo info() const = 0;

  /// Whether a request on GPU memory may go without staging. This and the next need the GPU's
  /// context.
  virtual bool reaches_gpu(IoKind /*kind*/, std::uint64_t /*size*/, std::uint64_t /*offset*/) {
    return false;
  }
  /// False if the piece must be staged after all.
  virtual bool run_on_gpu(Piece& /*piece*/) { return false; }

 protected:
  struct Shape {
    std::uint32_t block = 1;             ///< Offsets and sizes must be multiples of it,
    std::uint32_t memory_alignment = 1;  ///< and addresses of this.
    std::uint64_t end = ~std::uint64_t{0};
    bool writable = false;
    IoRoute route = IoRoute::none;
  };
  Shape shape_;

  /// Writes of whole blocks share the file. One that changes part of a block has it alone.
  std::shared_lock<std::shared_mutex> share_for_writing();

 private:
  class Turn;

  IoResult write_alone(Desk& desk, const Piece& piece);

  /// A result may be `ok` with fewer bytes than were asked for, at the end of the file.
  virtual void run_aligned(Desk& desk, std::span<Piece> pieces) = 0;
  virtual IoResult write_unaligned(Desk& desk, const Piece& piece) = 0;

  std::mutex turnstile_;  ///< So that a stream of sharers cannot keep the others out.
  std::shared_mutex writers_;
};

}  // namespace wv::storage
