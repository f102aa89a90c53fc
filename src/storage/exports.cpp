#include "storage/exports.hpp"

#include <sys/stat.h>

#include <climits>
#include <cstdlib>
#include <cstring>
#include <map>

#include "base/fail.hpp"
#include "base/thread.hpp"
#include "storage/addresses.hpp"

namespace wv::storage {
namespace {

constexpr std::size_t kDiskThreads = 16;

nvme::Status status_of_write(const IoResult& result) {
  if (result.ok()) return nvme::kSuccess;
  if (result.status == IoStatus::no_space) return nvme::kCapacityExceeded;
  return result.status == IoStatus::read_only ? nvme::kWriteProtected : nvme::kWriteFault;
}

/// A host caches each namespace by itself, so writes to one would not show in its twin.
void refuse_twins(const std::vector<std::string>& paths) {
  std::map<std::pair<dev_t, ino_t>, std::string> seen;
  for (const std::string& path : paths) {
    struct stat found {};
    if (::stat(path.c_str(), &found) != 0) continue;  // Opening it says why.
    const auto [first, is_new] =
        seen.try_emplace(S_ISBLK(found.st_mode) ? std::pair(found.st_rdev, ino_t{0})
                                                : std::pair(found.st_dev, found.st_ino),
                         path);
    if (!is_new) {
      base::fail(R"(cannot export "{}" for writing: it is the same file as "{}"; name it once)",
                 path, first->second);
    }
  }
}

}  // namespace

Exports::Exports(const std::vector<std::string>& paths, Subsystem& subsystem)
    : subsystem_(subsystem) {
  if (subsystem.writable) refuse_twins(paths);
  // A thread has one command at a time, for which io_uring would gain nothing.
  const FileOptions options{.mode = subsystem.writable ? FileMode::read_write : FileMode::read,
                            .route = IoRoute::threads};
  std::array<char, HOST_NAME_MAX + 1> host{};
  ::gethostname(host.data(), host.size() - 1);
  for (const std::string& path : paths) {
    const std::uint64_t size =
        files_.emplace_back(std::make_unique<LocalFile>(path, options))->size();
    if (size == 0) {
      base::fail("cannot export \"{}\": it is empty; give it a size, as with `truncate -s 1G`",
                 path);
    }
    // A host that reconnects checks this, and so never takes another file for the one that it had.
    const std::unique_ptr<char, void (*)(void*)> real(::realpath(path.c_str(), nullptr), std::free);
    subsystem.namespaces.push_back(
        {size, uuid_of(fmt::format("{} {} {} {}", host.data(), subsystem.nqn, files_.size(),
                                   real ? real.get() : path.c_str()))});
  }
  subsystem.serial = fmt::format(
      "{:016x}", nvme::U64{0}(uuid_of(fmt::format("{} {}", host.data(), subsystem.nqn))));
  threads_.reserve(kDiskThreads);
  try {
    while (threads_.size() < kDiskThreads) {
      threads_.push_back(base::start_thread("wv-nvme-disk", [this] { work(); }));
    }
  } catch (...) {
    stop();
    throw;
  }
}

void Exports::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void Exports::post(std::function<void(Desk&)> task) {
  {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
  }
  wake_.notify_one();
}

void Exports::work() {
  for (Desk desk;;) {
    std::unique_lock lock(mutex_);
    wake_.wait(lock, [this] { return stopping_ || !tasks_.empty(); });
    if (stopping_) return;
    const std::function<void(Desk&)> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task(desk);
  }
}

IoResult Exports::flush_all() {
  IoResult first{0, IoStatus::ok};
  for (const auto& file : files_) {
    if (const IoResult result = file->flush(); first.ok()) first = result;
  }
  return first;
}

/// The padding of the last block is kept only if it holds something, so the file keeps its size.
nvme::Status Exports::write(Desk& desk, const Action& action, std::byte* data) {
  LocalFile& file = *files_[action.space];
  const std::uint64_t inside = subsystem_.namespaces[action.space].size - action.offset;
  const std::uint64_t on_disk = file.size();
  // If the file has shrunk, this would leave a hole where its data was, which reads as zeros.
  if (on_disk < action.offset) return nvme::kWriteFault;
  std::uint32_t size = action.size;
  if (inside < size && on_disk <= action.offset + inside &&
      std::all_of(data + inside, data + size, [](std::byte byte) { return byte == std::byte{}; })) {
    size = static_cast<std::uint32_t>(inside);
  }
  const IoResult result = file.run(desk, {IoKind::write, data, size, action.offset});
  return status_of_write(result.ok() && action.durable ? file.flush() : result);
}

nvme::Status Exports::perform(Desk& desk, const Action& action, std::byte* data) {
  if (action.kind == Action::Kind::write) return write(desk, action, data);
  if (action.kind == Action::Kind::flush) {
    return status_of_write(action.space == nvme::kAllNamespaces ? flush_all()
                                                                : files_[action.space]->flush());
  }
  const IoResult result =
      files_[action.space]->run(desk, {IoKind::read, data, action.size, action.offset});
  if (result.ok()) return nvme::kSuccess;
  // Only the padding may be missing. A file that has shrunk must not read as zeros.
  if (result.status != IoStatus::end_of_file ||
      action.offset + result.bytes < subsystem_.namespaces[action.space].size) {
    return nvme::kReadError;
  }
  std::memset(data + result.bytes, 0, action.size - result.bytes);
  return nvme::kSuccess;
}

}  // namespace wv::storage
