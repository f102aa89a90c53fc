#include "storage/local_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "base/text.hpp"

namespace wv::storage {
namespace {

constexpr std::uint32_t kCufileBlock = 4096;

IoStatus status_of_errno(int error) {
  switch (error) {
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
      return IoStatus::no_space;
    case EROFS:
      return IoStatus::read_only;
    case EFAULT:
      return IoStatus::bad_address;
    default:
      return IoStatus::io_error;
  }
}

/// Repeats a transfer that came short, until it is whole, fails or meets the end of the file.
/// `count` is from the first try, and `again` makes another from so many bytes on.
template <class Again>
IoResult complete(const Piece& piece, IoRoute route, std::uint32_t block, ssize_t count,
                  Again again) {
  for (std::uint64_t done = 0;; count = again(done)) {
    if (count == -EINTR) continue;
    if (count < 0) {
      const auto error = static_cast<std::uint16_t>(-count);
      return {done, status_of_errno(error), route, error};
    }
    done += static_cast<std::uint64_t>(count);
    const bool at_end = count == 0 || (piece.kind == IoKind::read && done % block != 0);
    if (done == piece.size || at_end) return {done, IoStatus::ok, route};
  }
}

ssize_t call_system(int descriptor, const Piece& piece, std::uint64_t done) {
  const auto offset = static_cast<off_t>(piece.offset + done);
  const ssize_t count = piece.kind == IoKind::read
                            ? ::pread(descriptor, piece.memory + done, piece.size - done, offset)
                            : ::pwrite(descriptor, piece.memory + done, piece.size - done, offset);
  return count < 0 ? -errno : count;
}

int sync_data(int descriptor) {
  while (::fdatasync(descriptor) != 0) {
    if (errno != EINTR) return errno;
  }
  return 0;
}

}  // namespace

LocalFile::LocalFile(const std::string& path, const FileOptions& options,
                     std::string cufile_library)
    : path_(path), cufile_library_(std::move(cufile_library)) {
  if (path.find('\0') != std::string::npos) {
    base::fail("cannot open {}: a path has no null character", base::quote(path));
  }
  choose_route(options.route);
  shape_.writable = options.mode != FileMode::read;
  const bool creates = options.mode == FileMode::create;
  const int flags = (shape_.writable ? O_RDWR : O_RDONLY) | O_CLOEXEC | O_NOCTTY;
  // Without O_NONBLOCK, opening a pipe would wait for its other end.
  buffered_ = base::FileDescriptor(
      ::open(path.c_str(), flags | O_NONBLOCK | (creates ? O_CREAT : 0), 0666));
  struct stat found {};
  if (!buffered_ || ::fstat(buffered_.get(), &found) != 0 ||
      ::fcntl(buffered_.get(), F_SETFL, 0) != 0) {
    const std::string cause = base::error_text();
    base::fail("cannot open \"{}\" for {}: {}", path, shape_.writable ? "writing" : "reading",
               cause);
  }
  if (!S_ISREG(found.st_mode) && !S_ISBLK(found.st_mode)) {
    base::fail("cannot open \"{}\": it is not a regular file or a block device", path);
  }
  if (creates) {
    const std::string folder = path.substr(0, path.rfind('/') + 1) + '.';
    folder_ = base::FileDescriptor(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  }
  if (options.direct) open_direct(flags);
}

void LocalFile::choose_route(std::optional<IoRoute> wanted) {
  if (wanted == IoRoute::none || wanted > IoRoute::threads) {
    base::fail("a local file has no route {}; use cufile, io_uring or threads", to_string(*wanted));
  }
  wants_cufile_ = !wanted || wanted == IoRoute::cufile;
  shape_.route = IoRoute::threads;
  if (wanted == IoRoute::threads) return;
  const std::string why_not = Uring::why_unusable();
  if (why_not.empty()) {
    shape_.route = IoRoute::io_uring;
  } else if (wanted == IoRoute::io_uring) {
    base::fail("cannot open \"{}\" with io_uring: {}; leave the route unset", path_, why_not);
  } else {
    pass_over(why_not);
  }
}

void LocalFile::open_direct(int flags) {
  base::FileDescriptor direct(::open(path_.c_str(), flags | O_DIRECT | O_NONBLOCK));
  if (!direct || ::fcntl(direct.get(), F_SETFL, O_DIRECT) != 0) {
    return pass_over("the file system refuses O_DIRECT: " + base::error_text());
  }
  struct stat first {};
  struct stat second {};
  if (::fstat(buffered_.get(), &first) != 0 || ::fstat(direct.get(), &second) != 0 ||
      first.st_dev != second.st_dev || first.st_ino != second.st_ino) {
    base::fail("\"{}\" was replaced while it was being opened; try again", path_);
  }
  direct_ = std::move(direct);
  // Whole pages, so that the cache never holds part of what goes round it.
  shape_.block = shape_.memory_alignment = static_cast<std::uint32_t>(::getpagesize());
}

void LocalFile::pass_over(const std::string& reason) {
  const std::lock_guard lock(explaining_);
  reason_ += (reason_.empty() ? "" : "; ") + reason;
}

std::uint64_t LocalFile::size() const {
  // Unlike fstat, this also measures a block device. No transfer uses the position.
  return static_cast<std::uint64_t>(std::max<off_t>(::lseek(buffered_.get(), 0, SEEK_END), 0));
}

FileInfo LocalFile::info() const {
  const std::lock_guard lock(explaining_);
  return {path_,   shape_.writable, static_cast<bool>(direct_), shape_.route, gpu_route_,
          reason_, shape_.block};
}

IoResult LocalFile::flush() {
  // Linux reports a failed write-back once, so only one thread asks, and the answer is kept.
  const std::lock_guard lock(flushing_);
  if (flush_error_ == 0) flush_error_ = sync_data(buffered_.get());
  // A file system that takes no writes may take no flush either.
  if (!shape_.writable && (flush_error_ == EINVAL || flush_error_ == EROFS)) flush_error_ = 0;
  if (flush_error_ == 0 && folder_) {
    if (::fsync(folder_.get()) != 0 && errno != EINVAL) flush_error_ = errno;
    folder_ = {};
  }
  return {0, flush_error_ == 0 ? IoStatus::ok : status_of_errno(flush_error_), shape_.route,
          static_cast<std::uint16_t>(flush_error_)};
}

void LocalFile::run_aligned(Desk& desk, std::span<Piece> pieces) {
  std::array<int, kPiecesPerTurn> counts{};
  const bool by_ring =
      shape_.route == IoRoute::io_uring && desk.uring.run(descriptor(), pieces, counts);
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    const auto call = [&](std::uint64_t done) {
      return call_system(descriptor(), pieces[i], done);
    };
    const bool began = by_ring && counts[i] != -EAGAIN;
    pieces[i].result = complete(pieces[i], began ? IoRoute::io_uring : IoRoute::threads,
                                shape_.block, began ? counts[i] : call(0), call);
  }
}

/// The page cache changes exactly these bytes, which O_DIRECT could not.
IoResult LocalFile::write_unaligned(Desk& desk, const Piece& piece) {
  const auto call = [&](std::uint64_t done) { return call_system(buffered_.get(), piece, done); };
  int count = 0;
  const bool began = shape_.route == IoRoute::io_uring &&
                     desk.uring.run(buffered_.get(), {&piece, 1}, {&count, 1}) && count != -EAGAIN;
  return complete(piece, began ? IoRoute::io_uring : IoRoute::threads, 1, began ? count : call(0),
                  call);
}

bool LocalFile::reaches_gpu(IoKind kind, std::uint64_t size, std::uint64_t offset) {
  std::call_once(tried_cufile_, [this] {
    try {
      if (wants_cufile_) cufile_.emplace(cufile_library_, descriptor());
    } catch (const Error& error) {
      pass_over(error.what());
    }
    gpu_route_ = cufile_ ? IoRoute::cufile : shape_.route;
  });
  // cuFile would read and write back the neighbours of an unaligned write.
  return gpu_route_ == IoRoute::cufile &&
         (kind == IoKind::read || (shape_.writable && (size | offset) % kCufileBlock == 0));
}

bool LocalFile::run_on_gpu(Piece& piece) {
  if (gpu_route_ != IoRoute::cufile) return false;
  std::shared_lock<std::shared_mutex> shared;
  if (piece.kind == IoKind::write) shared = share_for_writing();
  const auto call = [&](std::uint64_t done) { return cufile_->transfer(piece, done); };
  IoResult& result = piece.result = complete(piece, IoRoute::cufile, kCufileBlock, call(0), call);
  if (result.code >= CufileHandle::kOwnCodes && gpu_route_.exchange(shape_.route) != shape_.route) {
    pass_over(fmt::format("cuFile failed a transfer (code {})", result.code));
  }
  if (result.ok() && result.bytes < piece.size && piece.kind == IoKind::read) {
    result.status = IoStatus::end_of_file;
    return true;
  }
  return result.bytes == piece.size;  // The other route gives any failure its exact count.
}

}  // namespace wv::storage
