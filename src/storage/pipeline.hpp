// The threads that run the requests of CPU callers. Data for the GPU passes through two pinned
// buffers for each thread: one is filled from the file while a copy engine empties the other.
#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "storage/backing.hpp"
#include "storage/gpu_driver.hpp"

namespace wv::storage {

/// The requests of one call. Once submitted, it is guarded by the pipeline's mutex.
struct Job {
  enum class Reach : std::uint8_t { host, staged, gpu };

  struct Entry {
    std::shared_ptr<Backing> file;
    std::byte* memory = nullptr;
    std::uint64_t size = 0;
    std::uint64_t offset = 0;
    IoKind kind = IoKind::read;
    Reach reach = Reach::host;
    bool ended = false;
    std::uint32_t running = 0;  ///< Pieces.
    std::uint64_t handed = 0;   ///< Bytes that threads have taken.
    IoResult result{};          ///< As it stands; a failure before `submit` refuses the entry.
  };

  std::vector<Entry> entries;
  std::size_t next = 0;  ///< No entry before it has a piece left to take.
  std::size_t unfinished = 0;
  std::condition_variable finished;
};

class Pipeline {
 public:
  Pipeline(std::uint32_t threads, std::uint32_t piece_size);
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;
  ~Pipeline();

  std::size_t staging_size() const { return workers_.size() * 2 * buffer_size(); }
  /// Comes once, before any job on GPU memory. `staging` is pinned, and starts a page.
  void attach(GpuDriver& driver, std::byte* staging);

  /// The job must stay until it has finished.
  void submit(Job& job);
  /// Whether it finished by then.
  bool wait(Job& job, Time deadline);
  /// Drops what has not begun, and waits for the rest.
  void cancel(Job& job);
  IoResult result(const Job& job, std::size_t index);

 private:
  struct Turn;
  struct Worker;

  std::size_t buffer_size() const { return piece_size_ + kPiecesPerTurn * detail::kIoPage; }
  void stop();
  void work(Worker& worker);
  void take(Turn& turn);
  void start(Worker& worker, Turn& turn, unsigned buffer);
  void report(Turn& turn);

  const std::uint32_t piece_size_;
  GpuDriver* driver_ = nullptr;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<Job*> jobs_;
  bool stopping_ = false;
  std::vector<std::unique_ptr<Worker>> workers_;
};

}  // namespace wv::storage
