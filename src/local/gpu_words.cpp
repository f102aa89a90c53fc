#include "local/gpu_words.hpp"

#include <algorithm>
#include <cstring>
#include <thread>

namespace wv::local {

using detail::Word;
using memory::JobQueue;

template <class Attempt>
bool GpuWords::retry(Time deadline, const Attempt& attempt) {
  const Time start = nic::now();
  for (Time time = start;; time = nic::now()) {
    {
      const nic::Progress::Hold lane(lane_);
      if (attempt(lane->jobs())) return true;
      if (time >= deadline || lane->gpu_is_broken()) return false;
    }
    lane_.stand_down();
    std::this_thread::sleep_for(std::clamp<Duration>(
        (time - start) / 4, std::chrono::microseconds(1), std::chrono::milliseconds(5)));
  }
}

bool GpuWords::store(void* to, std::initializer_list<Word> words, Time deadline) {
  return retry(deadline, [&](JobQueue& jobs) {
    if (!jobs.has_room(1, memory::Priority::response)) return false;
    jobs.place(reinterpret_cast<Word>(to), std::as_bytes(std::span(words)));
    return true;
  });
}

bool GpuWords::finish(const void* begin, std::size_t size, Time deadline) {
  const memory::JobId last =
      nic::Progress::Hold(lane_)->jobs().last_touching(reinterpret_cast<Word>(begin), size);
  return retry(deadline, [last](const JobQueue& jobs) { return jobs.retired(last); });
}

void GpuWords::cancel(const void* begin, std::size_t size) {
  nic::Progress::Hold(lane_)->jobs().cancel(reinterpret_cast<Word>(begin), size);
}

// NOLINTNEXTLINE(readability-non-const-parameter): a job writes it.
std::optional<Word> GpuWords::add(Word* word, Word value, Time deadline) {
  std::optional<memory::Staging> result;
  Word old = 0;
  const bool done = retry(deadline, [&](JobQueue& jobs) {
    if (!result && jobs.has_room(1, memory::Priority::response)) {
      result = jobs.take_staging();
      if (result) {
        jobs.atomic(*result, detail::JobKind::fetch_add, reinterpret_cast<Word>(word), value, 0);
      }
    }
    if (!result || !jobs.retired(result->job)) return false;
    std::memcpy(&old, result->bytes, sizeof old);
    return true;
  });
  if (result) nic::Progress::Hold(lane_)->jobs().give_back(*result);
  return done ? std::optional(old) : std::nullopt;
}

}  // namespace wv::local
