#include "storage/kernel_service.hpp"

#include <algorithm>

#include "base/system.hpp"
#include "base/thread.hpp"
#include "nic/progress.hpp"

namespace wv::storage {

struct KernelService::Round {
  struct Asker {
    std::uint32_t slot = 0;
    std::uint64_t question = 0;
  };
  std::uint64_t file = 0;
  std::size_t count = 0;
  std::array<Piece, kPiecesPerTurn> pieces;
  std::array<Asker, kPiecesPerTurn> askers;
};

KernelService::KernelService(detail::IoHost& host, std::uint32_t threads, const Settings& settings)
    : host_(host),
      spin_(settings.spin),
      idle_poll_(settings.idle_poll),
      scarce_(base::usable_cores() <= threads) {
  threads_.reserve(threads);
  try {
    for (std::uint32_t i = 0; i < threads; ++i) {
      const std::uint32_t cursor = i * detail::kIoSlots / threads;
      threads_.push_back(base::start_thread("wv-kernel-io", [this, cursor] { work(cursor); }));
    }
  } catch (...) {
    stop();
    throw;
  }
}

KernelService::~KernelService() { stop(); }

void KernelService::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

std::uint64_t KernelService::add(std::shared_ptr<Backing> file) {
  const std::lock_guard lock(naming_);
  files_.emplace(++last_number_, std::move(file));
  return last_number_;
}

void KernelService::remove(std::uint64_t number) {
  const std::lock_guard lock(naming_);
  files_.erase(number);
}

/// Takes questions about one file, so that a slow file holds up no other. A flush goes alone.
void KernelService::collect(Round& round, std::uint32_t& cursor) {
  constexpr std::uint32_t kEnoughBytes = 2 * detail::kIoSlotPayload;
  round.count = 0;
  std::uint32_t bytes = 0;
  for (std::uint32_t left = detail::kIoSlots;
       left != 0 && round.count < kPiecesPerTurn && bytes < kEnoughBytes; --left) {
    const std::uint32_t slot = cursor++ % detail::kIoSlots;
    std::uint64_t number = taken_[slot].load(std::memory_order_acquire);
    detail::QuestionEntry entry{};
    if (!entry.load(host_.questions[slot], detail::QuestionEntry::lap(number, 1))) continue;
    const auto question = detail::Question::decode(entry);
    const bool flushes = question.kind == IoKind::flush;
    if (round.count != 0 && (question.file != round.file || flushes)) continue;
    if (!taken_[slot].compare_exchange_strong(number, number + 1)) continue;
    round.file = question.file;
    round.askers[round.count] = {slot, number};
    round.pieces[round.count++] = {question.kind, host_.buffers[slot] + question.skew,
                                   std::min(question.size, detail::kIoSlotPayload),
                                   question.offset};
    bytes += flushes ? kEnoughBytes : question.size;
  }
}

void KernelService::answer(Desk& desk, Round& round) {
  std::shared_ptr<Backing> file;
  {
    const std::lock_guard lock(naming_);
    if (const auto found = files_.find(round.file); found != files_.end()) file = found->second;
  }
  if (file) file->run(desk, std::span(round.pieces).first(round.count));
  for (std::size_t i = 0; i < round.count; ++i) {
    const IoResult result = file ? round.pieces[i].result : IoResult{0, IoStatus::closed};
    const auto [slot, question] = round.askers[i];
    detail::publish(&host_.answers[slot].word,
                    (question + 1) << detail::kOutcomeBits |
                        detail::outcome(result.status, result.code, result.bytes));
  }
}

/// The last thread that looks only naps, since a kernel cannot wake it. Returns whether this one
/// slept until there was work.
bool KernelService::rest(Duration quiet) {
  if (quiet < spin_) {
    if (scarce_) std::this_thread::yield();
    return false;
  }
  std::unique_lock lock(mutex_);
  if (stopping_) return false;
  if (looking_ == 1) {
    wake_.wait_for(lock, std::min(quiet / 8, idle_poll_));
    return false;
  }
  --looking_;
  wake_.wait(lock, [this] { return stopping_ || looking_ == 0; });
  ++looking_;
  return true;
}

void KernelService::work(std::uint32_t cursor) {
  Desk desk;
  Round round;
  const auto look_again = [this] {
    const std::lock_guard lock(mutex_);
    ++looking_;
    return nic::now();
  };
  for (Time last_work = look_again(); !stopping_;) {
    collect(round, cursor);
    if (round.count == 0) {
      if (rest(nic::now() - last_work)) last_work = nic::now();
      continue;
    }
    {
      const std::lock_guard lock(mutex_);
      if (--looking_ == 0) wake_.notify_one();
    }
    answer(desk, round);
    last_work = look_again();
  }
}

}  // namespace wv::storage
