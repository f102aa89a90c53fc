// Files and NVMe over Fabrics namespaces, read into and written from host or GPU memory. Link
// `warpverbs::storage`. It needs no CUDA header and no nvcc. See docs/storage.md.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "warpverbs/error.hpp"
#include "warpverbs/queue.hpp"
#include "warpverbs/settings.hpp"
#include "warpverbs/storage_result.hpp"
#include "warpverbs/timeout.hpp"

namespace wv {

class DeviceFile;
class File;

namespace storage {
class Engine;
class OpenFile;
struct Job;
struct StorageMaker;
}  // namespace storage

inline constexpr std::size_t kMaxIoBatchSize = std::size_t{1} << 24;  ///< Entries in a batch.
inline constexpr std::uint32_t kMaxStorageThreads = 256;
inline constexpr std::uint32_t kMaxRemoteQueues = 128;  ///< I/O queues of one connection.
inline constexpr const char* kDefaultNqn = "nqn.2026-01.local.warpverbs:storage";

struct StorageOptions {
  /// For CPU calls, and as many again once kernels or streams make requests. Zero follows the cores
  /// that this process may use, from 4 to 16.
  std::uint32_t threads = 0;
  /// A long request is cut into pieces of this size: a multiple of 64 KiB, up to 64 MiB. Each
  /// thread pins two when GPU memory is first used.
  std::uint32_t piece_size = 2U << 20;
  /// The timeouts, `spin` and `idle_poll`, and the network for remote files.
  Settings settings = Settings::from_environment();
};

enum class FileMode : std::uint8_t {
  read,
  read_write,
  create,  ///< As `read_write`, but a missing file is made. An existing one keeps its contents.
};

struct FileOptions {
  FileMode mode = FileMode::read;
  /// Goes round the page cache, with O_DIRECT, if the file system can. Requests need no alignment.
  bool direct = false;
  /// `cufile`, `io_uring` or `threads`, or else `open` throws. Unset, the first of them that works.
  std::optional<IoRoute> route{};
};

struct RemoteOptions {
  std::string nqn = kDefaultNqn;  ///< Of the target's subsystem.
  std::uint32_t namespace_id = 1;
  bool writable = false;
  std::uint32_t queues = 0;  ///< The target may grant fewer. Zero is one for each lane, up to 4.
  /// Empty means that in /etc/nvme/hostnqn, or else one made from the host's name.
  std::string host_nqn{};
};

struct FileInfo {
  std::string name;
  bool writable = false;
  bool direct = false;
  IoRoute route = IoRoute::none;      ///< For host memory, kernels and streams.
  IoRoute gpu_route = IoRoute::none;  ///< For CPU calls on GPU memory; `none` before the first.
  std::string reason;                 ///< Why a route, or `direct`, was passed over.
  std::uint32_t block_size = 1;       ///< Requests on multiples of it are the fastest.
  std::uint32_t queues = 0;           ///< To a remote target.
};

/// One entry of a batch: a read or a write.
struct IoRequest {
  const File* file = nullptr;
  IoKind kind = IoKind::read;
  void* memory = nullptr;
  std::uint64_t size = 0;
  std::uint64_t offset = 0;
};

/// Requests that are under way, from `Storage::submit`. Destroying it drops those that have not
/// begun and waits for the others, so that their memory can then be freed.
class IoBatch {
 public:
  IoBatch(IoBatch&& other) noexcept = default;
  IoBatch& operator=(IoBatch&& other) noexcept;
  ~IoBatch();

  /// `ok` if every entry is, or else the status of the first that is not. If the deadline passes
  /// first it is `pending`, and the batch goes on.
  IoStatus wait(Timeout timeout = {}) const noexcept;

  /// Its status is `pending` until the entry has ended, and `invalid_argument` past the last.
  IoResult result(std::size_t index) const noexcept;
  std::size_t size() const noexcept;

 private:
  friend class Storage;
  IoBatch(std::shared_ptr<storage::Engine> engine, std::shared_ptr<storage::Job> job);
  std::shared_ptr<storage::Engine> engine_;
  std::shared_ptr<storage::Job> job_;
};

/// A file on a CUDA stream, from `File::on`. Each call launches one kernel, which may be captured
/// in a graph, and returns at once. The stream goes on when the request has ended, well or not, and
/// `*result` then says how. Both pointers must be to GPU or pinned memory, or the call throws
/// `Error`. The `File` must outlive the stream's work and any graph that captured it.
class StreamFile {
 public:
  void read(void* to, std::uint64_t size, std::uint64_t offset, IoResult* result,
            Timeout timeout = {}) const;
  void write(const void* from, std::uint64_t size, std::uint64_t offset, IoResult* result,
             Timeout timeout = {}) const;
  void flush(IoResult* result, Timeout timeout = {}) const;

 private:
  friend class File;
  StreamFile(std::shared_ptr<storage::OpenFile> file, CudaStream stream);
  std::shared_ptr<storage::OpenFile> file_;
  CudaStream stream_;
};

/// A local file or block device, or a remote namespace. Every call is thread-safe. Copies share the
/// file, which closes with the last of them and keeps its `Storage` running until then.
class File {
 public:
  /// These block, and take host or GPU memory at any offset, size and alignment. Earlier GPU work
  /// on the memory must have finished. A write may extend a local file, but not a remote one.
  [[nodiscard]] IoResult read(void* to, std::uint64_t size, std::uint64_t offset) const noexcept;
  [[nodiscard]] IoResult write(const void* from, std::uint64_t size,
                               std::uint64_t offset) const noexcept;

  /// Returns once every write that had completed, from anywhere, is on stable storage. When a
  /// local file's flush has failed, so do all its later ones, since the data may be gone.
  [[nodiscard]] IoResult flush() const noexcept;

  std::uint64_t size() const;
  FileInfo info() const;

  /// For kernels, with warpverbs/storage_device.hpp. The first call of this or `on` binds the
  /// `Storage` to the thread's GPU and makes CUDA calls, so make it before a kernel that waits.
  DeviceFile device() const;
  StreamFile on(CudaStream stream) const;

 private:
  friend class Storage;
  explicit File(std::shared_ptr<storage::OpenFile> state);
  const std::shared_ptr<storage::OpenFile>& state() const;
  std::shared_ptr<storage::OpenFile> state_;
};

/// The threads and pinned memory that files share. Every call is thread-safe. It serves one GPU,
/// the first whose memory it meets; a process may have several. It does not survive `fork`.
class Storage {
 public:
  /// Throws `Error` for an option that is out of range.
  explicit Storage(const StorageOptions& options = {});

  /// A regular file or a block device. Throws an `Error` that says why it cannot.
  File open(const std::string& path, const FileOptions& options = {}) const;

  /// A namespace of the NVMe over Fabrics target at HOST or HOST:PORT; the port is 4420 unless
  /// given. Throws an `Error` that says why it cannot.
  File connect(const std::string& address, const RemoteOptions& options = {}) const;

  /// Starts the requests, which run in any order, and returns at once. A bad one fails alone.
  /// Throws `Error` for more than `kMaxIoBatchSize`.
  [[nodiscard]] IoBatch submit(std::span<const IoRequest> requests) const;

 private:
  friend struct storage::StorageMaker;
  explicit Storage(std::shared_ptr<storage::Engine> engine);
  const std::shared_ptr<storage::Engine>& engine() const;
  std::shared_ptr<storage::Engine> engine_;
};

}  // namespace wv
