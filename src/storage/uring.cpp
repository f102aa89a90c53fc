#include "storage/uring.hpp"

#include <algorithm>

#include "base/fail.hpp"

#if WARPVERBS_HAVE_URING
#include <liburing.h>
#endif

namespace wv::storage {

#if WARPVERBS_HAVE_URING

void Uring::Close::operator()(io_uring* ring) const {
  io_uring_queue_exit(ring);
  delete ring;
}

int Uring::open() {
  tried_ = true;
  std::unique_ptr<io_uring> ring(new (std::nothrow) io_uring);
  if (!ring) return ENOMEM;
  if (const int error = io_uring_queue_init(kPiecesPerTurn, ring.get(), 0)) return -error;
  ring_.reset(ring.release());
  // This feature came with plain reads and writes, in Linux 5.6.
  if ((ring_->features & IORING_FEAT_RW_CUR_POS) != 0) return 0;
  ring_.reset();
  return ENOSYS;
}

std::string Uring::why_unusable() {
  const int error = Uring().open();
  return error == 0 ? "" : "this system refuses io_uring: " + base::error_text(error);
}

bool Uring::run(int descriptor, std::span<const Piece> pieces, std::span<int> counts) {
  if (!tried_) open();
  if (!ring_) return false;
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    const Piece& piece = pieces[i];
    io_uring_sqe* entry = io_uring_get_sqe(ring_.get());
    io_uring_prep_rw(piece.kind == IoKind::read ? IORING_OP_READ : IORING_OP_WRITE, entry,
                     descriptor, piece.memory, piece.size, piece.offset);
    entry->user_data = i;
    counts[i] = -EAGAIN;
  }
  const int started = std::max(io_uring_submit(ring_.get()), 0);
  // The kernel owns the memory until each has completed, so nothing may cut this short.
  for (int left = started; left > 0;) {
    io_uring_cqe* completion = nullptr;
    if (io_uring_wait_cqe(ring_.get(), &completion) != 0) continue;
    counts[completion->user_data] = completion->res;
    io_uring_cqe_seen(ring_.get(), completion);
    --left;
  }
  if (static_cast<std::size_t>(started) == pieces.size()) return true;
  // What was not started must not run later, so the ring goes. The next call makes another.
  ring_.reset();
  tried_ = false;
  return started != 0;
}

#else

void Uring::Close::operator()(io_uring* /*ring*/) const {}

std::string Uring::why_unusable() { return "this build has no io_uring, for want of liburing-dev"; }

bool Uring::run(int /*descriptor*/, std::span<const Piece> /*pieces*/, std::span<int> /*counts*/) {
  tried_ = true;
  return false;
}

#endif

}  // namespace wv::storage
