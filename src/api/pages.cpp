#include "warpverbs/pages.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "api/state.hpp"
#include "base/fail.hpp"
#include "gpu/page_launch.hpp"
#include "gpu/steps.hpp"
#include "warpverbs/device.hpp"
#include "warpverbs/interruption.hpp"
#include "warpverbs/stream.hpp"

namespace wv {
namespace {

/// Longer pages are cut, so that even a few of them use every queue.
constexpr std::uint32_t kLongestPiece = 256U << 10;
/// In a peer's mapped memory the warps do the copying, so there are more of them.
constexpr std::uint32_t kMappedPiece = 32U << 10;
constexpr std::uint32_t kMappedBlocks = 16;
constexpr std::uint32_t kRun = 4;

bool all_fit(const PageIndices& indices, std::uint64_t pages) {
  for (std::uint64_t at = 0; at < indices.size(); ++at) {
    if (static_cast<std::uint64_t>(indices[at]) >= pages) return false;
  }
  return true;
}

/// The NIC finishes or fails an operation within its own deadlines.
Status finish(Queue& queue, Ticket ticket) {
  Status status = Status::timeout;
  while (status == Status::timeout) status = queue.wait(ticket);
  return status;
}

/// A write or read of any length, as pages.
struct Whole {
  explicit Whole(const Operation& operation) {
    const std::uint64_t full =
        operation.size() > kMaxMessageSize ? operation.size() / kMaxMessageSize : 0;
    const PageIndices pages = PageIndices::first(full);
    head = {operation.kind, operation.local, operation.remote, pages, pages, kMaxMessageSize, {}};
    Operation rest = operation;
    rest.local = operation.local.subspan(full * kMaxMessageSize);
    rest.remote = operation.remote.subspan(full * kMaxMessageSize);
    const PageIndices page = PageIndices::first(rest.size() == 0 ? 0 : 1);
    const std::uint64_t size = std::max<std::uint64_t>(rest.size(), 1);
    tail = {rest.kind, rest.local, rest.remote, page, page, size, rest.extras};
    status = rest.is_inline ? Status::invalid_argument : rest.check();
    if (status == Status::ok) status = tail.check();
  }
  bool has_head() const { return head.local_pages.size() != 0; }

  PageOperation head;  ///< Pages of the longest size, if one would not do.
  PageOperation tail;  ///< One page or none, and the signal.
  Status status = Status::ok;
};

void require_good(Status status) {
  if (status == Status::ok) return;
  base::fail("cannot put this transfer on a stream ({}): {}", to_string(status), describe(status));
}

}  // namespace

Status PageOperation::check() const noexcept {
  if (!local.valid() || !remote.valid()) return Status::out_of_range;
  if (page_size > kMaxMessageSize || local_pages.size() > kMaxPages) return Status::too_large;
  const auto exists = [](const PageIndices& pages) {
    return !pages.is_listed() || pages.data() != nullptr;
  };
  const bool has_indices = exists(local_pages) && exists(remote_pages);
  if ((kind != OperationKind::write && kind != OperationKind::read) || page_size == 0 ||
      local_pages.size() != remote_pages.size() || (local_pages.size() != 0 && !has_indices) ||
      extras.fence || extras.has_immediate) {
    return Status::invalid_argument;
  }
  return extras.signal_action == SignalAction::none ? Status::ok : op::signal(extras).check();
}

QueueGroup::QueueGroup(std::span<Queue* const> queues) : queues_(queues.begin(), queues.end()) {
  if (queues.empty() || queues.size() > kMaxGroupQueues) {
    base::fail("a group has from 1 to {} queues, not {}", kMaxGroupQueues, queues.size());
  }
  for (const Queue* queue : queues) {
    if (queue == nullptr || !queue->state_) base::fail("a queue of this group is empty");
    if (queue->state_->nic != queues.front()->state_->nic) {
      base::fail("the queues of a group must belong to one NIC");
    }
  }
}

Status QueueGroup::transfer(const PageOperation& operation) const noexcept {
  if (queues_.empty()) return Status::closed;
  if (const Status status = operation.check(); status != Status::ok) return status;
  if (!all_fit(operation.local_pages, operation.local.size() / operation.page_size) ||
      !all_fit(operation.remote_pages, operation.remote.size() / operation.page_size)) {
    return Status::out_of_range;
  }
  const gpu::Pieces pieces(operation, kLongestPiece);
  std::array<Ticket, kMaxGroupQueues> last{};
  Status status = Status::ok;
  for (std::uint64_t number = 0; number < pieces.count() && status == Status::ok; ++number) {
    // Its waits for room may all be too short to ask.
    if (number % 256 == 255 && Interruption::is_requested()) return Status::interrupted;
    const std::size_t turn = number % queues_.size();
    last[turn] = queues_[turn]->post(pieces[number]);
    status = last[turn].status;
  }
  // After a failure too, so that the caller has its memory back.
  for (std::size_t turn = 0; turn < queues_.size(); ++turn) {
    const Status outcome = finish(*queues_[turn], last[turn]);
    if (status == Status::ok) status = outcome;
  }
  if (status != Status::ok || operation.extras.signal_action == SignalAction::none) return status;
  return finish(*queues_.front(), queues_.front()->signal(operation.extras));
}

Status QueueGroup::transfer(const Operation& operation) const noexcept {
  const Whole whole(operation);
  Status status = whole.status;
  if (status == Status::ok && whole.has_head()) status = transfer(whole.head);
  return status == Status::ok ? transfer(whole.tail) : status;
}

void QueueGroup::transfer(CudaStream stream, const Operation& operation) const {
  const Whole whole(operation);
  require_good(whole.status);
  if (whole.has_head()) transfer(stream, whole.head);
  transfer(stream, whole.tail);
}

void QueueGroup::wait(CudaStream stream, Signal signal, std::uint64_t value,
                      Timeout timeout) const {
  if (queues_.empty()) base::fail("this QueueGroup has been moved from");
  Sequence waits(queues_.front()->state_->nic);
  // A launch polls the lanes of the queues that it names, as these waits for nothing do.
  const std::size_t named = std::min<std::size_t>(queues_.size(), gpu::WideSteps::kQueues);
  for (std::size_t index = 1; index < named; ++index) waits.wait(*queues_[index], signal, 0);
  waits.wait(*queues_.front(), signal, value, timeout).enqueue(stream);
}

void QueueGroup::prepare() const {
  if (queues_.empty()) base::fail("this QueueGroup has been moved from");
  for (Queue* queue : queues_) queue->device();
  queues_.front()->state_->nic->binding()->runtime().load_pages();
}

void QueueGroup::transfer(CudaStream stream, const PageOperation& operation) const {
  prepare();
  require_good(operation.check());
  gpu::PageLaunch launch;
  launch.run = kRun;
  for (Queue* queue : queues_) {
    const auto handle = std::bit_cast<detail::QueueHandle>(queue->device());
    launch.queues[launch.queue_count++] = handle;
    launch.run = std::min(launch.run, handle.depth);
  }
  const std::shared_ptr<api::NicState>& nic = queues_.front()->state_->nic;
  Sequence ending(nic);
  for (Queue* queue : queues_) ending.wait_all(*queue);
  if (operation.extras.signal_action != SignalAction::none) {
    ending.signal(*queues_.front(), operation.extras);
  }

  if (operation.local_pages.size() != 0) {
    for (const PageIndices& indices : {operation.local_pages, operation.remote_pages}) {
      if (!indices.is_listed()) continue;
      nic->require_on_gpu("page indices", indices.data(), indices.size() * indices.width(),
                          indices.width());
    }
    std::uint32_t piece = kLongestPiece;
    std::uint32_t blocks = launch.queue_count;
    if (operation.local.kind() != MemoryKind::host &&
        queues_.front()->why_not_mapped(operation.remote).empty()) {
      piece = kMappedPiece;
      blocks *= kMappedBlocks / blocks;
    } else if (operation.kind == OperationKind::write &&
               operation.local.kind() == MemoryKind::gpu && !operation.local.gpu_direct()) {
      piece = detail::kBufferPayload;  // The posting warp then copies it out, and it needs no job.
    }
    launch.pieces = gpu::Pieces(operation, piece);
    nic->binding()->runtime().device().launch(gpu::Kernel::pages, blocks, &launch, stream);
  }
  ending.enqueue(stream);
}

}  // namespace wv
