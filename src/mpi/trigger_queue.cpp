#include "mpi/trigger_queue.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "mpi/shape.hpp"

namespace wv::mpi {
namespace {

using namespace std::chrono_literals;

/// How long a message is left for a wait that is already on its stream.
constexpr Duration kStreamsHeadStart = 1ms;
constexpr Duration kHealthCheckPeriod = 100ms;
constexpr std::size_t kMostAllocationsKept = 64;

constexpr const char* kGpuFailed = "the GPU has failed or stalled; see CUDA's own error";

}  // namespace

TriggerQueue::TriggerQueue(Engine& engine, std::optional<int> gpu, Fate fate)
    : engine_(engine),
      port_(gpu ? engine.take_port(*gpu) : nullptr),
      schedule_(engine.open_schedule(port_, std::move(fate))) {
  if (!port_) return;
  chutes_ = {&port_->chute(kStreamChute), &port_->chute(kSideChute)};
  last_batch_ = batch_waited_for_ = port_->batches();
}

bool TriggerQueue::is_on_gpu(const gpu::Strided& memory) {
  if (memory.size == 0) return false;
  const Bounds bounds = bounds_of(memory);
  if (bounds.begin == 0) base::fail("the buffer is null");
  const std::scoped_lock lock(mutex_);
  const auto holds_it = [&](const gpu::Location& known) {
    return bounds.begin >= known.begin && bounds.begin + bounds.size <= known.end;
  };
  last_found_ = {};
  if (std::ranges::any_of(allocations_, holds_it)) return true;
  const gpu::Location location = engine_.platform().locate(bounds.begin, bounds.size);
  if (location.kind != MemoryKind::gpu) return false;
  if (!port_) base::fail("MPIX_STREAM_CPU cannot reach GPU memory; use a CUDA stream");
  if (location.ordinal != port_->ordinal()) {
    base::fail("the buffer is on GPU {}, and the stream on GPU {}", location.ordinal,
               port_->ordinal());
  }
  last_found_ = location;
  return true;
}

std::uint64_t TriggerQueue::add(std::shared_ptr<Transfer> transfer) {
  const std::scoped_lock lock(mutex_);
  const gpu::Location found = std::exchange(last_found_, {});
  if (transfer->on_gpu && allocations_.size() < kMostAllocationsKept &&
      transfer->memory.address >= found.begin && transfer->memory.address < found.end) {
    allocations_.push_back(found);
  }
  enqueued_.push_back(std::move(transfer));
  return starts_.load();
}

void TriggerQueue::require_uncaptured(CudaStream stream) const {
  if (!port_ || !port_->device().is_capturing(stream)) return;
  base::fail("MPI operations cannot be captured in a CUDA graph; a wv::Sequence can");
}

void TriggerQueue::start(CudaStream stream) {
  const std::scoped_lock lock(mutex_);
  require_uncaptured(stream);
  auto batch = std::make_shared<Batch>();
  batch->transfers = std::exchange(enqueued_, {});
  allocations_.clear();
  enqueued_.reserve(batch->transfers.size());
  batch->number = last_batch_ = port_ ? port_->next_batch() : last_batch_ + 1;
  schedule_->unfinished.fetch_add(batch->transfers.size());
  uncollected_ += batch->transfers.size();
  round_collected_ = false;
  starts_.fetch_add(1);
  FailurePointer failure;
  try {
    // A wait ends only when the engine has read all that was packed before it.
    const std::uint64_t reusable = std::max(batch_waited_for_, schedule_->finished_to.load());
    if (port_) port_->launch_start(*batch, reusable, stream);
  } catch (const Error& error) {
    failure = failure_of(error.what());
  }
  engine_.post([schedule = schedule_, batch, failure] {
    if (failure) schedule->fail(failure);
    schedule->add(batch);
  });
  if (failure) throw Error(failure->text);
}

Duration TriggerQueue::patience() const { return engine_.settings().timeout + 10s; }

void TriggerQueue::wait(CudaStream stream, const std::function<void()>& meanwhile) {
  std::unique_lock lock(mutex_);
  const bool repeated = starts_.load() == starts_waited_for_;
  if (starts_.load() == 0 || ((repeated || round_collected_) && !enqueued_.empty())) {
    base::fail("a wait with no start: call MPIX_Enqueue_start first");
  }
  const std::uint64_t batch = last_batch_;
  if (port_ && !repeated) {
    require_uncaptured(stream);
    const std::uint64_t number = port_->launch_wait(kStreamChute, patience(), stream);
    engine_.post([schedule = schedule_, number, batch] { schedule->add_wait(number, batch); });
  }
  starts_waited_for_ = starts_.load();
  uncollected_ = 0;
  batch_waited_for_ = batch;
  if (port_) return;
  lock.unlock();
  const Waiting waiting(*this);
  for (const Backoff backoff(engine_.settings()); schedule_->finished_to.load() < batch;) {
    meanwhile();
    backoff.pause();
  }
}

bool TriggerQueue::is_placed(const Transfer& transfer) const {
  for (std::size_t chute = 0; chute < kChutes; ++chute) {
    const std::uint64_t parcel = transfer.last_parcels[chute];
    if (parcel != 0 && detail::acquire(&chutes_[chute]->placed) < parcel) return false;
  }
  return true;
}

bool TriggerQueue::poll(const Transfer& transfer, std::uint64_t starts_before) {
  if (transfer.ended.load(std::memory_order_acquire) &&
      (is_placed(transfer) || gpu_failed_.load())) {
    return true;
  }
  if (has_gpu()) help(transfer, starts_before);
  return false;
}

FailurePointer TriggerQueue::outcome(const Transfer& transfer) const {
  return transfer.failure || is_placed(transfer) ? transfer.failure : failure_of(kGpuFailed);
}

void TriggerQueue::note_collected(std::uint64_t starts_before) {
  const std::scoped_lock lock(mutex_);
  if (starts_before < starts_waited_for_) return;
  round_collected_ = --uncollected_ == 0 && enqueued_.empty();
}

/// Unpacks on a stream of the library's, and ends the wait for a GPU that will never get there.
void TriggerQueue::help(const Transfer& transfer, std::uint64_t starts_before) {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || !port_ || gpu_failed_.load()) return;
  const Time time = now();
  bool failed = std::ranges::any_of(
      chutes_, [](const gpu::Chute* chute) { return detail::acquire(&chute->abandoned) != 0; });
  if (time >= next_health_check_) {
    next_health_check_ = time + kHealthCheckPeriod;
    failed |= port_->device().has_failed();
  }
  const Time since = transfer.stranded_since.load();
  const bool stream_waits = starts_waited_for_ > starts_before;
  if (!failed && since != kNever && !transfer.ended.load() &&
      (!stream_waits || time - since > kStreamsHeadStart) &&
      detail::acquire(&chutes_[kSideChute]->left) == port_->waits(kSideChute)) {
    try {
      const std::uint64_t number =
          port_->launch_wait(kSideChute, patience(), port_->device().own_stream());
      engine_.post([schedule = schedule_, number] { schedule->add_side_wait(number); });
    } catch (const Error&) {
      failed = true;
    }
  }
  if (!failed) return;
  gpu_failed_.store(true);
  engine_.post([schedule = schedule_] { schedule->abandon(failure_of(kGpuFailed)); });
}

std::size_t TriggerQueue::pending() const {
  const std::scoped_lock lock(mutex_);
  return enqueued_.size() + schedule_->unfinished.load();
}

bool TriggerQueue::is_drained() const {
  const std::scoped_lock lock(mutex_);
  return starts_waited_for_ == starts_.load() &&
         (!port_ || detail::acquire(&chutes_[kStreamChute]->left) == port_->waits(kStreamChute));
}

void TriggerQueue::close() {
  const std::scoped_lock lock(mutex_);
  port_.reset();
  engine_.post([schedule = schedule_] { schedule->close(); });
}

}  // namespace wv::mpi
