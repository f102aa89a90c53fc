#include "mpi/binding/window.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "mpi/binding/errors.hpp"
#include "mpi/binding/library.hpp"
#include "mpi/shape.hpp"

namespace wv::mpi {
namespace {

constexpr std::size_t kMostPutsToOneRank = std::size_t{1} << 20;

void finish_wait(TriggerQueue& queue, void* stream) {
  queue.wait(static_cast<CudaStream>(stream), let_mpi_progress);
  require_none(queue.schedule().take_unreported(true));
}

}  // namespace

StreamWindow::StreamWindow(MPI_Win handle, std::shared_ptr<Context> context, void* base,
                           std::uint64_t size, std::vector<Part> parts)
    : handle_(handle),
      context_(std::move(context)),
      base_(base),
      size_(size),
      parts_(std::move(parts)) {
  if (size == 0) return;
  const gpu::Location location =
      engine().platform().locate(reinterpret_cast<std::uint64_t>(base), size);
  on_gpu_ = location.kind == MemoryKind::gpu;
  if (!on_gpu_) return;
  // Loading kernels waits for the GPU, which an epoch must not.
  access_.push_back({nullptr, std::make_unique<TriggerQueue>(engine(), location.ordinal, fate_)});
  exposure_.push_back({nullptr, std::make_unique<TriggerQueue>(engine(), location.ordinal, fate_)});
}

TriggerQueue& StreamWindow::queue_for(Queues& queues, void* stream) {
  const std::optional<int> gpu = gpu_of(stream);
  auto found = std::ranges::find(queues, stream, &StreamAndQueue::stream);
  if (found == queues.end()) {
    found = std::ranges::find_if(queues, [&](const StreamAndQueue& other) {
      return gpu && other.queue->has_gpu() && other.queue->is_drained();
    });
  }
  StreamAndQueue& chosen = found != queues.end()
                               ? *found
                               : queues.emplace_back(StreamAndQueue{
                                     stream, std::make_unique<TriggerQueue>(engine(), gpu, fate_)});
  chosen.stream = stream;
  chosen.queue->require_uncaptured(static_cast<CudaStream>(stream));
  return *chosen.queue;
}

std::vector<int> StreamWindow::members_of(MPI_Group group) const {
  if (group == MPI_GROUP_NULL) refuse(MPI_ERR_GROUP, "the group is MPI_GROUP_NULL");
  MPI_Group all = MPI_GROUP_NULL;
  PMPI_Win_get_group(handle_, &all);
  std::vector<int> ranks = ranks_of(group, all);
  PMPI_Group_free(&all);
  for (const int rank : ranks) {
    if (rank == MPI_UNDEFINED) refuse(MPI_ERR_GROUP, "the group has a rank outside the window");
  }
  return ranks;
}

void StreamWindow::start(MPI_Group group) {
  const std::vector<int> targets = members_of(group);
  puts_.emplace();
  for (const int rank : targets) (*puts_)[rank];
}

void StreamWindow::put(const gpu::Strided& origin, int rank, MPI_Aint displacement,
                       gpu::Strided target) {
  if (rank == MPI_PROC_NULL) return;
  context_->world_rank(rank);
  const auto found = puts_->find(rank);
  if (found == puts_->end()) {
    refuse(MPI_ERR_RMA_SYNC, "rank {} is not in the group given to MPI_Win_start", rank);
  }
  if (origin.size > target.size) {
    refuse(MPI_ERR_TRUNCATE, "put truncated: the origin has {} bytes, and the target {}",
           origin.size, target.size);
  }
  if (origin.size == 0) return;
  if (bounds_of(origin).begin == 0) refuse(MPI_ERR_BUFFER, "the buffer is null");
  const Part& part = parts_[static_cast<std::size_t>(rank)];
  std::int64_t offset = 0;
  const bool overflows = __builtin_mul_overflow(displacement, part.unit, &offset);
  target.address += static_cast<std::uint64_t>(offset);
  if (overflows || displacement < 0 || !lies_within(target, part.size)) {
    refuse(MPI_ERR_RMA_RANGE, "the put at displacement {} is outside rank {}'s window of {} bytes",
           displacement, rank, part.size);
  }
  if (found->second.size() == kMostPutsToOneRank) {
    refuse(MPI_ERR_OTHER, "an epoch has at most {} puts to one rank", kMostPutsToOneRank);
  }
  found->second.push_back({origin, target});
}

void StreamWindow::complete(void* stream) {
  if (!puts_) {
    refuse(MPI_ERR_RMA_SYNC,
           "a wait with no start: call MPI_Win_start with MPIX_MODE_STREAM first");
  }
  TriggerQueue& queue = queue_for(access_, stream);
  std::vector<std::shared_ptr<Transfer>> sends;
  for (const auto& [rank, puts] : *puts_) {
    const auto list = sends.emplace_back(std::make_shared<Transfer>());
    list->peer = context_->world_rank(rank);
    list->list.resize(puts.size() * sizeof(gpu::Strided));
    list->memory =
        gpu::Strided::dense(list->list.data(), static_cast<std::uint32_t>(list->list.size()));
    for (std::size_t index = 0; index < puts.size(); ++index) {
      const Put& put = puts[index];
      std::memcpy(&list->list[index * sizeof put.target], &put.target, sizeof put.target);
      Transfer& send = *sends.emplace_back(std::make_shared<Transfer>());
      send.peer = list->peer;
      send.key.tag = static_cast<std::int32_t>(index + 1);
      send.memory = put.origin;
      send.on_gpu = blaming(MPI_ERR_BUFFER, [&] { return queue.is_on_gpu(put.origin); });
    }
  }
  puts_.reset();
  Key epoch;
  for (std::shared_ptr<Transfer>& send : sends) {
    if (send->key.tag == 0) epoch = context_->next_key(send->peer, 0, true);
    send->key = {epoch.context, epoch.number, send->key.tag};
    queue.add(std::move(send));
  }
  queue.start(static_cast<CudaStream>(stream));
  finish_wait(queue, stream);
}

void StreamWindow::post(MPI_Group group, void* stream) {
  if (is_exposed()) {
    refuse(MPI_ERR_RMA_SYNC, "the window is exposed already; call MPIX_Win_wait_stream first");
  }
  if (on_gpu_ && !gpu_of(stream)) {
    refuse(MPI_ERR_BUFFER, "MPIX_STREAM_CPU cannot reach GPU memory; use a CUDA stream");
  }
  std::vector<int> origins = members_of(group);
  for (int& rank : origins) rank = context_->world_rank(rank);
  TriggerQueue& queue = queue_for(exposure_, stream);
  for (const int origin : origins) {
    auto exposure = std::make_shared<Transfer>();
    exposure->role = Transfer::Role::exposure;
    exposure->peer = origin;
    exposure->key = context_->next_key(origin, 0, false);
    exposure->memory = gpu::Strided::dense(base_, 0);
    exposure->window_size = size_;
    exposure->on_gpu = on_gpu_;
    queue.add(std::move(exposure));
  }
  queue.start(static_cast<CudaStream>(stream));
  exposed_to_ = &queue;
  exposed_on_ = stream;
}

void StreamWindow::wait(void* stream) {
  if (!is_exposed()) {
    refuse(MPI_ERR_RMA_SYNC, "a wait with no start: call MPIX_Win_post_stream first");
  }
  if (stream != exposed_on_) refuse(MPI_ERR_ARG, "a wait must be on the same stream as its post");
  exposed_to_->require_uncaptured(static_cast<CudaStream>(stream));
  finish_wait(*std::exchange(exposed_to_, nullptr), stream);
}

void StreamWindow::require_finished() const {
  if (is_accessing() || is_exposed()) {
    refuse(MPI_ERR_RMA_SYNC, "the window has work pending: a stream epoch is still open");
  }
  for (const Queues* queues : {&access_, &exposure_}) {
    for (const auto& [stream, queue] : *queues) {
      if (queue->pending() == 0) continue;
      refuse(MPI_ERR_RMA_SYNC, "the window has work pending; synchronise its streams first");
    }
  }
}

FailurePointer StreamWindow::close() {
  FailurePointer failure;
  for (const Queues* queues : {&access_, &exposure_}) {
    for (const auto& [stream, queue] : *queues) {
      queue->close();
      if (!failure) failure = queue->schedule().take_unreported(true);
    }
  }
  return failure;
}

}  // namespace wv::mpi
