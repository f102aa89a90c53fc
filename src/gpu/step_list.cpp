#include "gpu/step_list.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "warpverbs/detail/post.hpp"

namespace wv::gpu {
namespace {

using detail::Carriage;
using detail::QueueHandle;

/// Copying more would hold the stream for longer than jobs take to fetch it, and crowd the lane.
constexpr std::uint32_t kMostSlotsInRun = 64;

std::uint32_t most_slots(std::uint32_t depth) { return std::min(depth, kMostSlotsInRun); }

bool is_wait(const Step& step) { return step.kind >= StepKind::wait_signal; }

template <class T>
std::span<T> first(T* items, std::size_t count) {
  return {items, count};
}

}  // namespace

detail::Descriptor plan_for_stream(const Operation& operation, std::uint32_t depth) {
  detail::Descriptor descriptor = detail::Draft::plan(operation);
  descriptor.from_stream = true;
  // With known bounds the parts cannot fail apart, as for the transport's own splitting.
  if (descriptor.carriage == Carriage::reference && operation.kind == OperationKind::write &&
      operation.local.kind() == MemoryKind::gpu && !operation.local.gpu_direct() &&
      descriptor.bounds_known && !descriptor.fence && !descriptor.has_immediate &&
      descriptor.size <= most_slots(depth) * detail::kBufferPayload) {
    descriptor.carriage = Carriage::staged;
  }
  return descriptor;
}

/// Fills one launch after another.
class StepList::Packer {
 public:
  explicit Packer(StepList& list) : launches_(list.launches_) {}

  void add(const Entry& entry) {
    if (entry.step.kind == StepKind::long_post) return add_long(entry);
    Step step = entry.step;
    step.cells = static_cast<std::uint8_t>(1 + (entry.bytes.size() + kCell - 1) / kCell);
    const bool has_queue = entry.queue.state != nullptr;
    if (steps_.cell_count + step.cells > WideSteps::kCells ||
        (has_queue && find(entry.queue) == WideSteps::kQueues)) {
      begin_next();
    }
    if (has_queue) step.queue = enter(entry.queue);
    Step& placed = steps_.cells[steps_.cell_count] = step;
    if (!entry.bytes.empty()) {
      std::memcpy(static_cast<void*>(&placed + 1), entry.bytes.data(), entry.bytes.size());
    }
    steps_.cell_count += step.cells;
    if (step.kind <= StepKind::receive) {
      join_run(placed, entry.queue);
    } else {
      end_runs();
    }
    waits_ |= is_wait(step);
    if (is_wait(step)) unguarded_ = used_;
    const bool is_post = step.kind == StepKind::post;
    short_post_ |= is_post;
    long_message_ |=
        step.kind <= StepKind::receive && step.descriptor.size > detail::kBufferPayload;
  }

  /// A failed wait fails the queues of its own launch and of later ones. So those that only earlier
  /// launches have used are named again at the end.
  void finish() {
    for (const QueueHandle& queue : std::exchange(unguarded_, {})) {
      if (find(queue) == WideSteps::kQueues) begin_next();
      enter(queue);
    }
    end_launch();
  }

 private:
  static constexpr std::size_t kCell = sizeof(Step);

  /// The launch before it names its queue, so that a failed wait stops it too.
  void add_long(const Entry& entry) {
    if (find(entry.queue) == WideSteps::kQueues) begin_next();
    enter(entry.queue);
    begin_next();
    const bool few =
        entry.step.descriptor.size <= LongStep::kMostShortSlices * LongStep::kLeastSlice;
    const std::uint32_t slice = (few ? 1 : 2) * LongStep::kLeastSlice;
    launches_.emplace_back(LongStep{entry.queue, entry.step.descriptor, slice});
  }

  void end_launch() {
    end_runs();
    if (steps_.cell_count == 0) return;
    if (!is_narrow()) {
      launches_.emplace_back(steps_);
      return;
    }
    NarrowSteps narrow;
    narrow.queue_count = steps_.queue_count;
    narrow.cell_count = steps_.cell_count;
    std::copy_n(steps_.queues, steps_.queue_count, narrow.queues);
    std::memcpy(narrow.cells, steps_.cells, steps_.cell_count * kCell);
    launches_.emplace_back(narrow);
  }

  /// A wait cannot know how much is coming. If it follows short posts, so will their answers be.
  bool is_narrow() const {
    return steps_.queue_count <= NarrowSteps::kQueues && steps_.cell_count <= NarrowSteps::kCells &&
           !long_message_ && (!waits_ || (short_post_ && steps_.home_count <= 1));
  }

  /// The queue's index, or else the next free one.
  std::uint8_t find(const QueueHandle& queue) const {
    const auto known = first(steps_.queues, steps_.queue_count);
    return static_cast<std::uint8_t>(std::ranges::find(known, queue.state, &QueueHandle::state) -
                                     known.begin());
  }

  std::uint8_t enter(const QueueHandle& queue) {
    const std::uint8_t index = find(queue);
    if (index < steps_.queue_count) return index;
    steps_.queues[steps_.queue_count++] = queue;
    const auto is_this = [&](const QueueHandle& other) { return other.state == queue.state; };
    std::erase_if(used_, is_this);
    std::erase_if(unguarded_, is_this);
    const auto shares_lane = [&](std::uint8_t home) {
      return steps_.queues[home].lane == queue.lane;
    };
    if (steps_.home_count < kMostHomes &&
        std::ranges::none_of(first(steps_.homes, steps_.home_count), shares_lane)) {
      steps_.homes[steps_.home_count++] = index;
    }
    return index;
  }

  void begin_next() {
    end_launch();
    used_.insert(used_.end(), steps_.queues, steps_.queues + steps_.queue_count);
    if (steps_.queue_count != 0 && (waits_ || link_.state != nullptr)) link_ = steps_.queues[0];
    steps_ = {};
    waits_ = short_post_ = long_message_ = false;
    if (link_.state == nullptr) return;
    steps_.cells[steps_.cell_count++] = {
        .kind = StepKind::inherit, .queue = enter(link_), .descriptor = {}};
  }

  void join_run(Step& step, const QueueHandle& queue) {
    const std::uint32_t slots = slots_for(step.descriptor);
    Step* run = runs_.empty() ? nullptr : runs_.back();
    if (run == nullptr || run->queue != step.queue || run->kind != StepKind::post ||
        step.kind != StepKind::post || run->run_slots + slots > most_slots(queue.depth)) {
      run = runs_.emplace_back(&step);
    }
    run->run_cells += step.cells;
    run->run_slots += slots;
  }

  /// Runs to one queue keep their order by going to one warp. A run that is alone gets them all.
  void end_runs() {
    for (Step* run : runs_) {
      const bool alone = runs_.front()->queue == runs_.back()->queue;
      run->warp = alone && run->run_slots > 1 ? Step::kWholeGroup : run->queue % WideSteps::kWarps;
      run->joins = alone || run == runs_.back();
    }
    runs_.clear();
  }

  std::vector<Launch>& launches_;
  WideSteps steps_;
  std::vector<Step*> runs_;             ///< Since the last step that was no post.
  std::vector<QueueHandle> used_;       ///< By earlier launches, and not by this one.
  std::vector<QueueHandle> unguarded_;  ///< By none since that of the latest wait began.
  bool waits_ = false;
  bool short_post_ = false;
  bool long_message_ = false;
  QueueHandle link_;  ///< Once a launch has had a wait: a queue that its failure would fail.
};

void StepList::add(const QueueHandle& queue, const Step& step, std::span<const std::byte> bytes) {
  entries_.push_back({queue, step, {bytes.begin(), bytes.end()}, entries_.size()});
  launches_.clear();
}

/// Within each stretch of posts, brings those to one queue together.
void StepList::group_posts() {
  const auto is_post = [](const Entry& entry) { return entry.step.kind <= StepKind::receive; };
  for (auto at = entries_.begin(); at != entries_.end();) {
    const auto end = std::find_if_not(at, entries_.end(), is_post);
    std::ranges::sort(
        at, end, {}, [](const Entry& entry) { return std::pair(entry.queue.state, entry.number); });
    at = std::find_if(end, entries_.end(), is_post);
  }
}

std::size_t StepList::launches() {
  if (launches_.empty()) {
    group_posts();
    Packer packer(*this);
    for (const Entry& entry : entries_) packer.add(entry);
    packer.finish();
  }
  return launches_.size();
}

void StepList::launch(Device& device, CudaStream stream) {
  launches();
  for (const auto& steps : launches_) {
    if (const auto* narrow = std::get_if<NarrowSteps>(&steps)) {
      device.launch(Kernel::narrow_steps, 1, narrow, stream);
    } else if (const auto* step = std::get_if<LongStep>(&steps)) {
      device.launch(Kernel::long_step, (step->descriptor.size - 1) / step->slice + 1, step, stream);
    } else {
      device.launch(Kernel::wide_steps, 1, &std::get<WideSteps>(steps), stream);
    }
  }
}

}  // namespace wv::gpu
