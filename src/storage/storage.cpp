// The public classes, which only pass their calls on.
#include "warpverbs/storage.hpp"

#include "base/fail.hpp"
#include "storage/engine.hpp"
#include "storage/remote_file.hpp"
#include "warpverbs/storage_device.hpp"

namespace wv {
namespace {

IoResult run_request(const storage::OpenFile* file, const IoRequest& request) noexcept {
  if (file == nullptr) return {0, IoStatus::closed};
  try {
    return file->engine->run(file->backing, request);
  } catch (const std::exception&) {
    return {0, IoStatus::io_error, IoRoute::none, ENOMEM};
  }
}

}  // namespace

Storage::Storage(const StorageOptions& options)
    : Storage(storage::StorageMaker::make(options, {})) {}

Storage::Storage(std::shared_ptr<storage::Engine> engine) : engine_(std::move(engine)) {}

const std::shared_ptr<storage::Engine>& Storage::engine() const {
  if (!engine_) base::fail("this Storage has been moved from");
  return engine_;
}

File Storage::open(const std::string& path, const FileOptions& options) const {
  return File(std::make_shared<storage::OpenFile>(engine(), engine()->open(path, options)));
}

File Storage::connect(const std::string& address, const RemoteOptions& options) const {
  return File(std::make_shared<storage::OpenFile>(
      engine(), storage::open_remote(address, options, engine()->settings())));
}

IoBatch Storage::submit(std::span<const IoRequest> requests) const {
  if (requests.size() > kMaxIoBatchSize) {
    base::fail("a batch has at most {} requests, not {}; submit several", kMaxIoBatchSize,
               requests.size());
  }
  storage::Engine& owner = *engine();
  auto job = std::make_shared<storage::Job>();
  job->entries.reserve(requests.size());
  gpu::Location known;
  for (const IoRequest& request : requests) {
    const storage::OpenFile* file = request.file != nullptr ? request.file->state_.get() : nullptr;
    const bool is_ours = file != nullptr && file->engine == engine_;
    job->entries.push_back(owner.prepare(is_ours ? file->backing : nullptr, request, known));
  }
  owner.pipeline().submit(*job);
  return {engine_, std::move(job)};
}

IoBatch::IoBatch(std::shared_ptr<storage::Engine> engine, std::shared_ptr<storage::Job> job)
    : engine_(std::move(engine)), job_(std::move(job)) {}

IoBatch& IoBatch::operator=(IoBatch&& other) noexcept {
  IoBatch old(std::move(other));
  std::swap(engine_, old.engine_);
  std::swap(job_, old.job_);
  return *this;
}

IoBatch::~IoBatch() {
  if (job_) engine_->pipeline().cancel(*job_);
}

IoStatus IoBatch::wait(Timeout timeout) const noexcept {
  if (!job_) return IoStatus::closed;
  const Duration limit(timeout.nanoseconds_or(engine_->settings().timeout.count()));
  if (!engine_->pipeline().wait(*job_, std::chrono::steady_clock::now() + limit)) {
    return IoStatus::pending;
  }
  for (const storage::Job::Entry& entry : job_->entries) {
    if (!entry.result.ok()) return entry.result.status;
  }
  return IoStatus::ok;
}

IoResult IoBatch::result(std::size_t index) const noexcept {
  return index < size() ? engine_->pipeline().result(*job_, index)
                        : IoResult{0, IoStatus::invalid_argument};
}

std::size_t IoBatch::size() const noexcept { return job_ ? job_->entries.size() : 0; }

File::File(std::shared_ptr<storage::OpenFile> state) : state_(std::move(state)) {}

const std::shared_ptr<storage::OpenFile>& File::state() const {
  if (!state_) base::fail("this File has been moved from");
  return state_;
}

IoResult File::read(void* to, std::uint64_t size, std::uint64_t offset) const noexcept {
  return run_request(state_.get(), {this, IoKind::read, to, size, offset});
}

IoResult File::write(const void* from, std::uint64_t size, std::uint64_t offset) const noexcept {
  return run_request(state_.get(), {this, IoKind::write, const_cast<void*>(from), size, offset});
}

IoResult File::flush() const noexcept {
  return state_ ? state_->backing->flush() : IoResult{0, IoStatus::closed};
}

std::uint64_t File::size() const { return state()->backing->size(); }
FileInfo File::info() const { return state()->backing->info(); }
DeviceFile File::device() const { return DeviceFile(state()->handle()); }

StreamFile File::on(CudaStream stream) const {
  state()->handle();
  return {state_, stream};
}

StreamFile::StreamFile(std::shared_ptr<storage::OpenFile> file, CudaStream stream)
    : file_(std::move(file)), stream_(stream) {}

void StreamFile::read(void* to, std::uint64_t size, std::uint64_t offset, IoResult* result,
                      Timeout timeout) const {
  const detail::IoCall call{IoKind::read, static_cast<std::byte*>(to), size, offset, timeout};
  file_->engine->launch({file_->handle(), call, result}, stream_);
}

void StreamFile::write(const void* from, std::uint64_t size, std::uint64_t offset, IoResult* result,
                       Timeout timeout) const {
  auto* memory = static_cast<std::byte*>(const_cast<void*>(from));
  file_->engine->launch({file_->handle(), {IoKind::write, memory, size, offset, timeout}, result},
                        stream_);
}

void StreamFile::flush(IoResult* result, Timeout timeout) const {
  file_->engine->launch({file_->handle(), {IoKind::flush, nullptr, 0, 0, timeout}, result},
                        stream_);
}

}  // namespace wv
