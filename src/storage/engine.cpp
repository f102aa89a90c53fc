#include "storage/engine.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/system.hpp"
#include "gpu/runtime.hpp"
#include "storage/local_file.hpp"

namespace wv::storage {
namespace {

StorageOptions checked(StorageOptions options) {
  constexpr std::uint32_t kPieceUnit = 64U << 10;
  constexpr std::uint32_t kLargestPiece = 64U << 20;
  options.settings.validate();
  if (options.threads > kMaxStorageThreads) {
    base::fail("a Storage has at most {} threads, not {}", kMaxStorageThreads, options.threads);
  }
  if (options.piece_size == 0 || options.piece_size % kPieceUnit != 0 ||
      options.piece_size > kLargestPiece) {
    base::fail("piece_size is {}; give a multiple of 64 KiB, up to 64 MiB", options.piece_size);
  }
  if (options.threads == 0) {
    options.threads = std::clamp(base::usable_cores() / options.settings.local_ranks, 4U, 16U);
  }
  return options;
}

}  // namespace

Engine::Engine(const StorageOptions& options, Machine machine)
    : options_(checked(options)),
      machine_(std::move(machine)),
      pipeline_(options_.threads, options_.piece_size) {}

std::shared_ptr<Backing> Engine::open(const std::string& path, const FileOptions& options) {
  auto file = std::make_shared<LocalFile>(path, options, machine_.cufile_library);
  if (options.route != IoRoute::cufile) return file;
  const std::lock_guard lock(mutex_);
  bind(machine_.platform->current_ordinal());
  driver_->enter([&] {
    if (file->reaches_gpu(IoKind::read, 0, 0)) return;
    base::fail("cannot open \"{}\" with cuFile: {}; leave the route unset", path,
               file->info().reason);
  });
  return file;
}

bool Engine::bind(int ordinal) {
  if (!runtime_) {
    auto runtime = gpu::Runtime::of(machine_.platform, ordinal, settings().log);
    driver_ = machine_.open_driver(ordinal);
    runtime_ = std::move(runtime);
  }
  return runtime_->ordinal() == ordinal;
}

std::byte* Engine::pin(std::size_t size) {
  std::size_t room = size + detail::kIoPage;
  void* memory = borrowed_.emplace_back(runtime_->borrow(MemoryKind::pinned, room)).get();
  return static_cast<std::byte*>(std::align(detail::kIoPage, size, memory, room));
}

IoStatus Engine::reach_gpu(int ordinal) {
  if (staged_for_ == ordinal) return IoStatus::ok;
  const std::lock_guard lock(mutex_);
  try {
    if (!bind(ordinal)) return IoStatus::wrong_gpu;
    if (staged_for_ < 0) pipeline_.attach(*driver_, pin(pipeline_.staging_size()));
  } catch (const Error& error) {
    base::log(settings().log, LogLevel::error, error.what());
    return IoStatus::gpu_error;
  }
  staged_for_ = ordinal;
  return IoStatus::ok;
}

Job::Entry Engine::prepare(std::shared_ptr<Backing> file, const IoRequest& request,
                           gpu::Location& known) {
  const auto refuse = [](IoStatus status) { return Job::Entry{.file = {}, .result = {0, status}}; };
  auto* memory = static_cast<std::byte*>(request.memory);
  const detail::IoCall call{request.kind, memory, request.size, request.offset, {}};
  if (!file || request.kind > IoKind::write) return refuse(IoStatus::invalid_argument);
  if (call.check() != IoStatus::ok) return refuse(call.check());
  Job::Entry entry{std::move(file), memory, request.size, request.offset, request.kind};
  entry.result = {request.size, IoStatus::ok};
  if (request.size == 0) return entry;

  const auto address = reinterpret_cast<std::uint64_t>(memory);
  if (address + request.size < address) return refuse(IoStatus::bad_address);
  if (known.kind != MemoryKind::gpu || address < known.begin ||
      address + request.size > known.end) {
    try {
      known = machine_.platform->locate(address, request.size);
    } catch (const Error&) {
      return refuse(IoStatus::bad_address);
    }
  }
  if (known.kind != MemoryKind::gpu) return entry;
  if (const IoStatus status = reach_gpu(known.ordinal); status != IoStatus::ok)
    return refuse(status);
  driver_->enter([&entry] {
    const bool reaches = entry.file->reaches_gpu(entry.kind, entry.size, entry.offset);
    entry.reach = reaches ? Job::Reach::gpu : Job::Reach::staged;
  });
  return entry;
}

IoResult Engine::run(const std::shared_ptr<Backing>& file, const IoRequest& request) {
  gpu::Location known;
  Job::Entry entry = prepare(file, request, known);
  if (!entry.result.ok()) return entry.result;
  // Writes stay on our threads, which a file size limit's signal cannot kill.
  if (entry.reach != Job::Reach::host || entry.size > options_.piece_size ||
      (entry.kind == IoKind::write && entry.size != 0)) {
    Job job;
    job.entries.push_back(std::move(entry));
    pipeline_.submit(job);
    while (!pipeline_.wait(job, std::chrono::steady_clock::now() + std::chrono::hours(1))) {
    }
    return job.entries[0].result;
  }
  std::unique_lock lock(lending_);
  if (desks_.empty()) desks_.push_back(std::make_unique<Desk>());
  std::unique_ptr<Desk> desk = std::move(desks_.back());
  desks_.pop_back();
  lock.unlock();
  const IoResult result = file->run(
      *desk, {entry.kind, entry.memory, static_cast<std::uint32_t>(entry.size), entry.offset});
  lock.lock();
  desks_.push_back(std::move(desk));
  return result;
}

detail::FileHandle Engine::expose(const std::shared_ptr<Backing>& file) {
  const std::lock_guard lock(mutex_);
  if (!kernels_) {
    bind(machine_.platform->current_ordinal());
    void* state =
        borrowed_.emplace_back(runtime_->borrow(MemoryKind::gpu, sizeof(detail::IoState))).get();
    slots_ = {.host = reinterpret_cast<detail::IoHost*>(pin(sizeof(detail::IoHost))),
              .state = static_cast<detail::IoState*>(state),
              .gpu = runtime_->state(),
              .gpu_host = runtime_->host(),
              .timeout = static_cast<std::uint64_t>(settings().timeout.count())};
    kernels_.emplace(*slots_.host, options_.threads, settings());
  }
  detail::FileHandle handle = slots_;
  handle.route = file->info().route;
  handle.file = kernels_->add(file);
  return handle;
}

void Engine::require_visible(const void* memory, std::uint64_t size, const char* what) const {
  const gpu::Location found =
      machine_.platform->locate(reinterpret_cast<std::uint64_t>(memory), size);
  if (found.kind == MemoryKind::host) {
    base::fail(
        "a stream cannot reach the {} at {}; use GPU memory, or pin it with cudaMallocHost or "
        "cudaHostRegister",
        what, memory);
  }
  if (found.kind == MemoryKind::gpu && found.ordinal != runtime_->ordinal()) {
    base::fail("cannot use the {} at {}: {}", what, memory, describe(IoStatus::wrong_gpu));
  }
}

void Engine::launch(const StreamCall& call, CudaStream stream) {
  if (call.call.check() != IoStatus::ok) throw Error(describe(call.call.check()));
  if (call.call.size != 0) require_visible(call.call.memory, call.call.size, "data");
  require_visible(call.result, sizeof(IoResult), "result");
  if (reinterpret_cast<std::uintptr_t>(call.result) % alignof(IoResult) != 0) {
    base::fail("the result at {} is not aligned to 8 bytes", static_cast<void*>(call.result));
  }
  driver_->launch(call, stream);
}

}  // namespace wv::storage
