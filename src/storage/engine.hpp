// What is behind a `Storage` and a `File`.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "storage/kernel_service.hpp"
#include "storage/pipeline.hpp"

namespace wv::gpu {
class Runtime;
}

namespace wv::storage {

class Engine {
 public:
  Engine(const StorageOptions& options, Machine machine);

  const Settings& settings() const { return options_.settings; }
  Pipeline& pipeline() { return pipeline_; }

  std::shared_ptr<Backing> open(const std::string& path, const FileOptions& options);

  /// Checks a request and finds its memory. `known` remembers the last GPU allocation.
  Job::Entry prepare(std::shared_ptr<Backing> file, const IoRequest& request, gpu::Location& known);
  IoResult run(const std::shared_ptr<Backing>& file, const IoRequest& request);

  detail::FileHandle expose(const std::shared_ptr<Backing>& file);
  void withdraw(const detail::FileHandle& handle) { kernels_->remove(handle.file); }
  void launch(const StreamCall& call, CudaStream stream);

 private:
  /// These need the lock, and throw `Error`. The first returns whether that GPU is the one served.
  bool bind(int ordinal);
  std::byte* pin(std::size_t size);

  IoStatus reach_gpu(int ordinal);
  void require_visible(const void* memory, std::uint64_t size, const char* what) const;

  const StorageOptions options_;
  const Machine machine_;

  std::mutex mutex_;
  std::shared_ptr<gpu::Runtime> runtime_;
  std::unique_ptr<GpuDriver> driver_;
  std::vector<std::shared_ptr<void>> borrowed_;
  std::atomic<int> staged_for_ = -1;  ///< The GPU, once the pipeline can copy to it.
  detail::FileHandle slots_;

  std::mutex lending_;
  std::vector<std::unique_ptr<Desk>> desks_;  ///< For callers that run a short read themselves.

  Pipeline pipeline_;
  std::optional<KernelService> kernels_;
};

class OpenFile {
 public:
  OpenFile(std::shared_ptr<Engine> owner, std::shared_ptr<Backing> opened)
      : engine(std::move(owner)), backing(std::move(opened)) {}
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile() {
    if (handle_) engine->withdraw(*handle_);
  }

  detail::FileHandle handle() {
    const std::lock_guard lock(mutex_);
    if (!handle_) handle_ = engine->expose(backing);
    return *handle_;
  }

  const std::shared_ptr<Engine> engine;
  const std::shared_ptr<Backing> backing;

 private:
  std::mutex mutex_;
  std::optional<detail::FileHandle> handle_;
};

/// For tests, which bring a GPU of their own.
struct StorageMaker {
  static Storage make(const StorageOptions& options, Machine machine) {
    return Storage(std::make_shared<Engine>(options, std::move(machine)));
  }
};

}  // namespace wv::storage
