#include "storage/pipeline.hpp"

#include <algorithm>
#include <array>

#include "base/thread.hpp"

namespace wv::storage {
namespace {

void end_if_done(Job& job, Job::Entry& entry) {
  if (entry.ended || entry.running != 0 || (entry.result.ok() && entry.handed < entry.size)) return;
  entry.ended = true;
  if (--job.unfinished == 0) job.finished.notify_all();
}

void fail_on_gpu(Piece& piece) { piece.result = {0, IoStatus::gpu_error, piece.result.route}; }

}  // namespace

/// Pieces of one job and one file, which a thread runs together.
struct Pipeline::Turn {
  Job* job = nullptr;
  std::size_t count = 0;
  std::array<Piece, kPiecesPerTurn> pieces;
  std::array<Job::Entry*, kPiecesPerTurn> entries{};
  bool copying = false;  ///< To the GPU, until the buffer's mark.
};

struct Pipeline::Worker {
  Desk desk;
  std::unique_ptr<Copier> copier;
  std::byte* staging = nullptr;
  std::thread thread;
};

Pipeline::Pipeline(std::uint32_t threads, std::uint32_t piece_size) : piece_size_(piece_size) {
  workers_.resize(threads);
  for (auto& worker : workers_) worker = std::make_unique<Worker>();
  try {
    for (auto& worker : workers_) {
      worker->thread = base::start_thread("wv-storage", [this, &worker] { work(*worker); });
    }
  } catch (...) {
    stop();
    throw;
  }
}

Pipeline::~Pipeline() { stop(); }

void Pipeline::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (auto& worker : workers_) {
    if (worker->thread.joinable()) worker->thread.join();
  }
}

void Pipeline::attach(GpuDriver& driver, std::byte* staging) {
  std::vector<std::unique_ptr<Copier>> copiers(workers_.size());
  for (auto& copier : copiers) copier = driver.make_copier();
  driver_ = &driver;
  for (std::size_t i = 0; i < workers_.size(); ++i) {
    workers_[i]->copier = std::move(copiers[i]);
    workers_[i]->staging = staging + i * 2 * buffer_size();
  }
}

void Pipeline::submit(Job& job) {
  const std::lock_guard lock(mutex_);
  job.unfinished = job.entries.size();
  for (Job::Entry& entry : job.entries) end_if_done(job, entry);
  if (job.unfinished == 0) return;
  jobs_.push_back(&job);
  if (job.entries.size() == 1 && job.entries[0].size <= piece_size_) return wake_.notify_one();
  wake_.notify_all();
}

bool Pipeline::wait(Job& job, Time deadline) {
  std::unique_lock lock(mutex_);
  return job.finished.wait_until(lock, deadline, [&] { return job.unfinished == 0; });
}

void Pipeline::cancel(Job& job) {
  std::unique_lock lock(mutex_);
  std::erase(jobs_, &job);
  for (Job::Entry& entry : std::span(job.entries).subspan(job.next)) {
    if (!entry.result.ok() || entry.handed == entry.size) continue;
    entry.result = {entry.handed, IoStatus::closed, entry.result.route};
    end_if_done(job, entry);
  }
  job.finished.wait(lock, [&] { return job.unfinished == 0; });
}

IoResult Pipeline::result(const Job& job, std::size_t index) {
  const std::lock_guard lock(mutex_);
  return job.entries[index].ended ? job.entries[index].result : IoResult();
}

/// Jobs take turns, so that a long one does not hold up a short one.
void Pipeline::take(Turn& turn) {
  Job& job = *jobs_.front();
  jobs_.pop_front();
  turn.job = &job;
  const std::size_t most =
      std::clamp<std::size_t>((job.entries.size() - job.next) / workers_.size(), 1, kPiecesPerTurn);
  for (std::uint64_t bytes = 0; job.next < job.entries.size();) {
    Job::Entry& entry = job.entries[job.next];
    if (!entry.result.ok() || entry.handed == entry.size) {
      ++job.next;
      continue;
    }
    // Cuts fall on multiples in the file, so that only the ends of a request can be unaligned.
    const std::uint64_t offset = entry.offset + entry.handed;
    const std::uint64_t room = piece_size_ - (entry.size > piece_size_ ? offset % piece_size_ : 0);
    const auto size = static_cast<std::uint32_t>(std::min(entry.size - entry.handed, room));
    bytes += size;
    if (turn.count == most || bytes > piece_size_ ||
        (turn.count != 0 && entry.file != turn.entries[0]->file)) {
      return jobs_.push_back(&job);
    }
    turn.entries[turn.count] = &entry;
    turn.pieces[turn.count++] = {entry.kind, entry.memory + entry.handed, size, offset};
    entry.handed += size;
    ++entry.running;
  }
}

void Pipeline::start(Worker& worker, Turn& turn, unsigned buffer) {
  Backing& file = *turn.entries[0]->file;
  std::array<Piece, kPiecesPerTurn> on_host;
  std::array<Piece*, kPiecesPerTurn> origins{};
  std::size_t count = 0;
  std::size_t used = 0;
  bool fetching = false;
  bool fetched = true;
  for (std::size_t i = 0; i < turn.count; ++i) {
    Piece& piece = turn.pieces[i];
    const Job::Reach reach = turn.entries[i]->reach;
    bool done = false;
    if (reach == Job::Reach::gpu) driver_->enter([&] { done = file.run_on_gpu(piece); });
    if (done) continue;
    origins[count] = &piece;
    Piece& staged = on_host[count++] = piece;
    if (reach == Job::Reach::host) continue;
    staged.memory = worker.staging + buffer * buffer_size() + used;
    used += round_up(piece.size, detail::kIoPage);
    if (piece.kind != IoKind::write) continue;
    fetching = true;
    fetched = worker.copier->from_gpu(staged.memory, piece.memory, piece.size) && fetched;
  }
  if (fetching && !(worker.copier->mark(buffer) && worker.copier->wait(buffer) && fetched)) {
    for (Piece* piece : std::span(origins).first(count)) fail_on_gpu(*piece);
    return;
  }

  file.run(worker.desk, std::span(on_host).first(count));
  for (std::size_t i = 0; i < count; ++i) {
    Piece& piece = *origins[i];
    const Piece& staged = on_host[i];
    piece.result = staged.result;
    if (piece.kind != IoKind::read || staged.memory == piece.memory || piece.result.bytes == 0) {
      continue;
    }
    turn.copying = true;
    if (!worker.copier->to_gpu(piece.memory, staged.memory, piece.result.bytes)) fail_on_gpu(piece);
  }
  if (turn.copying && !worker.copier->mark(buffer)) std::ranges::for_each(turn.pieces, fail_on_gpu);
}

/// An entry's count ends where its earliest failed piece stopped.
void Pipeline::report(Turn& turn) {
  for (std::size_t i = 0; i < turn.count; ++i) {
    Job::Entry& entry = *turn.entries[i];
    IoResult ended = turn.pieces[i].result;
    ended.bytes += turn.pieces[i].offset - entry.offset;
    const IoRoute route = std::max(entry.result.route, ended.route);  // The slowest that was used.
    if (!ended.ok() && ended.bytes < entry.result.bytes) entry.result = ended;
    entry.result.route = route;
    --entry.running;
    end_if_done(*turn.job, entry);
  }
  // A job whose last entry failed early may still be listed, and its owner is about to free it.
  if (turn.count != 0 && turn.job->unfinished == 0) std::erase(jobs_, turn.job);
  turn.count = 0;
  turn.copying = false;
}

void Pipeline::work(Worker& worker) {
  std::array<Turn, 2> turns;
  std::unique_lock lock(mutex_);
  for (unsigned buffer = 0;; buffer ^= 1) {
    Turn& turn = turns.at(buffer);
    Turn& earlier = turns.at(buffer ^ 1);
    if (earlier.count == 0) wake_.wait(lock, [this] { return stopping_ || !jobs_.empty(); });
    if (stopping_) return;
    // Another job's file may be slow, and must not delay the end of this one.
    if (!jobs_.empty() && (earlier.count == 0 || earlier.job == jobs_.front())) take(turn);
    lock.unlock();
    if (turn.count != 0) start(worker, turn, buffer);
    if (earlier.count != 0 && !worker.copier->wait(buffer ^ 1)) {
      std::ranges::for_each(earlier.pieces, fail_on_gpu);
    }
    lock.lock();
    report(earlier);
    if (!turn.copying) report(turn);
  }
}

}  // namespace wv::storage
