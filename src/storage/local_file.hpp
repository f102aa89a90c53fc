#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <string>

#include "base/file_descriptor.hpp"
#include "storage/backing.hpp"
#include "storage/cufile.hpp"

namespace wv::storage {

/// A regular file or a block device.
class LocalFile final : public Backing {
 public:
  /// Throws an `Error` that names the path.
  LocalFile(const std::string& path, const FileOptions& options,
            std::string cufile_library = kCufileLibrary);

  IoResult flush() override;
  std::uint64_t size() const override;
  FileInfo info() const override;
  bool reaches_gpu(IoKind kind, std::uint64_t size, std::uint64_t offset) override;
  bool run_on_gpu(Piece& piece) override;

 private:
  void open_direct(int flags);
  void choose_route(std::optional<IoRoute> wanted);
  void pass_over(const std::string& reason);
  int descriptor() const { return direct_ ? direct_.get() : buffered_.get(); }

  void run_aligned(Desk& desk, std::span<Piece> pieces) override;
  IoResult write_unaligned(Desk& desk, const Piece& piece) override;

  const std::string path_;
  const std::string cufile_library_;
  base::FileDescriptor buffered_;
  base::FileDescriptor direct_;

  std::mutex flushing_;
  base::FileDescriptor folder_;  ///< Of a file that may be new, until its name has been flushed.
  int flush_error_ = 0;

  std::once_flag tried_cufile_;
  bool wants_cufile_ = false;
  std::optional<CufileHandle> cufile_;
  std::atomic<IoRoute> gpu_route_ = IoRoute::none;
  mutable std::mutex explaining_;
  std::string reason_;
};

}  // namespace wv::storage
