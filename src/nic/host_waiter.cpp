#include "nic/host_waiter.hpp"

#include <cstring>
#include <optional>
#include <utility>

namespace wv::nic {
namespace {

/// Reads a word of GPU memory again and again, through jobs.
class GpuWordReader {
 public:
  GpuWordReader(Progress& progress, QueueEnd& connection, Span word)
      : progress_(progress), connection_(connection), word_(word) {}
  GpuWordReader(const GpuWordReader&) = delete;
  GpuWordReader& operator=(const GpuWordReader&) = delete;
  ~GpuWordReader() {
    if (staging_) Progress::Hold(progress_)->jobs().give_back(*staging_);
  }

  /// The latest value that has come back.
  std::uint64_t look() {
    // Holding the lane stops its progress thread, so leave that most of the time.
    const Time time = now();
    if (time < next_look_) return value_;
    next_look_ = time + std::chrono::microseconds(5);
    const Progress::Hold lane(progress_);
    memory::JobQueue& jobs = lane->jobs();
    if (staging_ && jobs.retired(staging_->job)) {
      std::memcpy(&value_, staging_->bytes, sizeof value_);
      jobs.give_back(*std::exchange(staging_, std::nullopt));
      ++readings_;
      return value_;
    }
    denied_ = lane->regions().check(word_.key(), connection_.options().domain, word_.address(), 8,
                                    Access::none) != memory::Reach::gpu;
    if (!staging_ && !denied_ && jobs.has_room(1, memory::Priority::response)) {
      // Unlike a fetch, adding nothing reads the word whole, and after the jobs before it.
      staging_ = jobs.take_staging();
      if (staging_) jobs.atomic(*staging_, detail::JobKind::fetch_add, word_.address(), 0, 0);
    }
    return value_;
  }

  std::uint64_t readings() const { return readings_; }
  bool denied() const { return denied_; }

 private:
  Progress& progress_;
  QueueEnd& connection_;
  Span word_;
  std::optional<memory::Staging> staging_;
  Time next_look_{};
  std::uint64_t value_ = 0;
  std::uint64_t readings_ = 0;
  bool denied_ = false;
};

}  // namespace

Status HostWaiter::wait(Signal signal, std::uint64_t value, Timeout timeout) {
  const Span word = signal.word;
  if (word.size() != 8) return Status::out_of_range;
  if (word.address() % 8 != 0) return Status::misaligned;
  if (word.kind() == MemoryKind::gpu) return wait_on_gpu(word, value, timeout);
  return wait({WaitKind::signal, value, word.address()}, timeout,
              [word] { return detail::acquire(word.data<detail::Word>()); });
}

Status HostWaiter::wait_on_gpu(Span word, std::uint64_t value, Timeout timeout) {
  GpuWordReader reader(progress_, connection_, word);
  const Status status = wait({WaitKind::signal, value, word.address(), true}, timeout, [&] {
    const std::uint64_t seen = reader.look();
    return reader.denied() ? value : seen;
  });
  if (reader.denied()) return Status::local_access_error;
  if (status == Status::ok || status == Status::interrupted) return status;

  // What it saw last may be from before the wait ended, or nothing at all if the wait was short.
  // A reading that begins now settles it.
  const std::uint64_t fresh = reader.readings() + 2;
  const Time limit = now() + std::chrono::milliseconds(100);
  for (Time time = now(); reader.readings() < fresh && time < limit; time = now()) {
    progress_.assist(time);
    if (reader.look() >= value) return Status::ok;
  }
  return status;
}

}  // namespace wv::nic
