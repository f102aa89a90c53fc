#include "ibverbs/completion_queue.hpp"

#include <algorithm>
#include <chrono>

#include "ibverbs/adapter.hpp"
#include "nic/roce_path.hpp"

namespace wv::ibverbs {
namespace {

CompletionQueue& queue_of(ibv_cq* queue) {
  return as<CompletionQueue>(CompletionQueue::extended(queue));
}

void require_size(std::int64_t entries) {
  require(entries >= 1 && entries <= kMostCompletions, "cqe is not from 1 to max_cqe");
}

ibv_cq_ex* create_queue(ibv_context* context, ibv_cq_init_attr_ex* given) {
  return make([=] {
    constexpr std::uint32_t kMasks = IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD;
    constexpr std::uint32_t kFlags =
        IBV_CREATE_CQ_ATTR_SINGLE_THREADED | IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN;
    constexpr std::uint64_t kFields = std::uint64_t{IBV_WC_STANDARD_FLAGS} |
                                      IBV_WC_EX_WITH_COMPLETION_TIMESTAMP |
                                      IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;
    Context& owner = Context::of(context);
    require_size(given->cqe);
    require(given->comp_vector < kCompletionVectors, "comp_vector is past num_comp_vectors");
    require((given->comp_mask & ~kMasks) == 0, "comp_mask has unknown bits");
    require((given->wc_flags & ~kFields) == 0, "wc_flags asks for an absent field", EOPNOTSUPP);
    require((given->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS) == 0 || (given->flags & ~kFlags) == 0,
            "flags has unknown bits", EOPNOTSUPP);
    require(given->channel == nullptr || given->channel->context == context,
            "the channel is of another context", EBADF);
    Domain* parent = nullptr;
    if ((given->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD) != 0) {
      parent = &checked<Domain>(given->parent_domain, &owner);
      require(parent->is_parent(), "parent_domain is a plain protection domain");
    }
    return owner.create<CompletionQueue>(*given, parent);
  });
}

}  // namespace

Channel::Channel(Context& owner) : Object(owner), ibv_comp_channel{&owner.context, -1, 0} {
  fd = events.descriptor();
}

CompletionQueue::CompletionQueue(Context& owner, const ibv_cq_init_attr_ex& attributes,
                                 Domain* parent)
    : Object(owner, &Adapter::get()),
      ibv_cq_ex{},
      channel_(static_cast<Channel*>(attributes.channel)),
      parent_(parent),
      ignores_overrun_((attributes.comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS) != 0 &&
                       (attributes.flags & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN) != 0),
      completion_event_{{{.cq = ibv_cq_ex_to_cq(this)}, {}}, &unacknowledged},
      error_event_{{{.cq = ibv_cq_ex_to_cq(this)}, IBV_EVENT_CQ_ERR}, &unacknowledged},
      entries_(attributes.cqe),
      capacity_(std::bit_ceil(attributes.cqe)) {
  context = &owner.context;
  channel = attributes.channel;
  cq_context = attributes.cq_context;
  handle = id();
  cqe = static_cast<int>(capacity_);
  if (channel != nullptr) ++channel->refcnt;
  add_extended_verbs();
}

void CompletionQueue::retire() {
  owner().events.withdraw({&error_event_, 1});
  if (channel == nullptr) return;
  channel_->events.withdraw({&completion_event_, 1});
  --channel->refcnt;
}

template <class Visit>
void CompletionQueue::for_each_lane(Visit visit) const {
  for (std::uint32_t left = lanes(); left != 0; left &= left - 1) {
    visit(adapter().lane(std::countr_zero(left)));
  }
}

void CompletionQueue::add_lane(std::uint32_t index) {
  if ((lanes() >> index & 1) != 0) return;
  // No push is under way meanwhile, so every later one sees whether it needs the lock.
  adapter().path().with_lanes_held([&] { lanes_ |= 1U << index; });
}

bool CompletionQueue::push(const ibv_wc& completion, Time time, bool solicited) {
  std::unique_lock lock(filling_, std::defer_lock);
  if (!std::has_single_bit(lanes())) lock.lock();
  if (overflowed_.load(std::memory_order_relaxed)) return false;
  const std::uint64_t tail = tail_.load(std::memory_order_relaxed);
  if (tail - known_head_ >= capacity_) known_head_ = head_.load(std::memory_order_acquire);
  if (tail - known_head_ >= capacity_) {
    if (ignores_overrun_) return true;
    overflowed_.store(true);
    owner().events.raise(error_event_);
    return false;
  }
  entries_[tail] = {completion, time};
  tail_.store(tail + 1, std::memory_order_release);
  if (channel == nullptr) return true;
  // A read-modify-write, so that either this sees the arming or the next poll sees the entry.
  Arming arming = Arming::any;
  if (solicited || completion.status != IBV_WC_SUCCESS) {
    arming = arming_.exchange(Arming::none);
  } else if (!arming_.compare_exchange_strong(arming, Arming::none)) {
    return true;
  }
  if (arming != Arming::none) channel_->events.raise(completion_event_);
  return true;
}

void CompletionQueue::arm(bool solicited_only) {
  if (channel == nullptr) return;
  Arming unarmed = Arming::none;
  if (solicited_only) {
    arming_.compare_exchange_strong(unarmed, Arming::solicited);
  } else {
    arming_.exchange(Arming::any);
  }
  for_each_lane([](nic::Progress& lane) { lane.stand_down(); });
}

void CompletionQueue::resize(std::uint32_t capacity) {
  const std::lock_guard lock(taking_);
  require(tail_ - head_ <= capacity, "the queue holds more completions than the new size");
  base::Slots<Entry> entries(capacity);
  for (std::uint64_t index = head_; index != tail_; ++index) entries[index] = entries_[index];
  entries_ = std::move(entries);
  capacity_ = std::bit_ceil(capacity);
  cqe = static_cast<int>(capacity_);
}

void CompletionQueue::forget_queue_pair(std::uint32_t number) {
  const std::lock_guard lock(taking_);
  std::uint64_t kept = tail_;  // Other lanes may add more behind it.
  for (std::uint64_t index = kept; index-- != head_;) {
    if (entries_[index].completion.qp_num != number) entries_[--kept] = entries_[index];
  }
  head_ = kept;
}

int CompletionQueue::look() {
  if (adapter().inherited()) return EIO;
  if (!empty()) return 0;
  if (overflowed_.load(std::memory_order_relaxed)) return EOVERFLOW;
  const NoCancel no_cancel;
  // Whoever finds an armed queue empty is about to sleep.
  const bool again = arming_.load(std::memory_order_relaxed) == Arming::none;
  for_each_lane([again](nic::Progress& lane) { lane.drive(again); });
  return empty() ? ENOENT : 0;
}

int CompletionQueue::poll(int most, ibv_wc* completions) {
  if (const int code = look()) return code == ENOENT ? 0 : -code;
  const std::lock_guard lock(taking_);
  const std::uint64_t head = head_.load(std::memory_order_relaxed);
  const std::uint64_t count =
      std::min<std::uint64_t>(tail_.load(std::memory_order_acquire) - head, std::max(most, 0));
  for (std::uint64_t i = 0; i < count; ++i) completions[i] = entries_[head + i].completion;
  head_.store(head + count, std::memory_order_release);
  return static_cast<int>(count);
}

int CompletionQueue::take_next() {
  if (const int code = look()) return code;
  const std::lock_guard lock(taking_);
  if (empty()) return ENOENT;
  const std::uint64_t head = head_.load(std::memory_order_relaxed);
  current_ = entries_[head];
  head_.store(head + 1, std::memory_order_release);
  status = current_.completion.status;
  wr_id = current_.completion.wr_id;
  return 0;
}

void CompletionQueue::add_extended_verbs() {
  static constexpr auto kSelf = as<CompletionQueue, ibv_cq_ex>;
  start_poll = [](ibv_cq_ex* queue, ibv_poll_cq_attr* attributes) {
    if (attributes != nullptr && attributes->comp_mask != 0) return EINVAL;
    kSelf(queue).batch_.lock();
    const int code = kSelf(queue).take_next();
    if (code != 0) kSelf(queue).batch_.unlock();
    return code;
  };
  next_poll = [](ibv_cq_ex* queue) { return kSelf(queue).take_next(); };
  end_poll = [](ibv_cq_ex* queue) { kSelf(queue).batch_.unlock(); };

  static constexpr auto kNow = [](ibv_cq_ex* queue) -> const ibv_wc& {
    return kSelf(queue).current_.completion;
  };
  read_opcode = [](ibv_cq_ex* queue) { return kNow(queue).opcode; };
  read_vendor_err = [](ibv_cq_ex* queue) { return kNow(queue).vendor_err; };
  read_byte_len = [](ibv_cq_ex* queue) { return kNow(queue).byte_len; };
  read_imm_data = [](ibv_cq_ex* queue) { return kNow(queue).imm_data; };
  read_qp_num = [](ibv_cq_ex* queue) { return kNow(queue).qp_num; };
  read_src_qp = [](ibv_cq_ex* queue) { return kNow(queue).src_qp; };
  read_wc_flags = [](ibv_cq_ex* queue) { return kNow(queue).wc_flags; };
  read_slid = [](ibv_cq_ex* queue) -> std::uint32_t { return kNow(queue).slid; };
  read_sl = [](ibv_cq_ex* queue) { return kNow(queue).sl; };
  read_dlid_path_bits = [](ibv_cq_ex* queue) { return kNow(queue).dlid_path_bits; };
  read_completion_ts = [](ibv_cq_ex* queue) -> std::uint64_t {
    return kSelf(queue).current_.time.time_since_epoch().count();
  };
  read_completion_wallclock_ns = [](ibv_cq_ex* queue) -> std::uint64_t {
    const Duration age = nic::now() - kSelf(queue).current_.time;
    return Duration(std::chrono::system_clock::now().time_since_epoch() - age).count();
  };
}

void add_completion_verbs(verbs_context& table) {
  table.create_cq_ex = create_queue;
  table.context.ops.poll_cq = [](ibv_cq* queue, int most, ibv_wc* completions) {
    return queue_of(queue).poll(most, completions);
  };
  table.context.ops.req_notify_cq = [](ibv_cq* queue, int solicited_only) {
    if (queue_of(queue).inherited()) return EIO;
    queue_of(queue).arm(solicited_only != 0);
    return 0;
  };
}

}  // namespace wv::ibverbs

using namespace wv::ibverbs;

WV_EXPORT ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  return make([context] { return Context::of(context).create<Channel>(); });
}

WV_EXPORT int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  return destroy<Channel>(channel);
}

WV_EXPORT ibv_cq* ibv_create_cq(ibv_context* context, int cqe, void* cq_context,
                                ibv_comp_channel* channel, int comp_vector) {
  ibv_cq_init_attr_ex attributes{};
  attributes.cqe = cqe;
  attributes.cq_context = cq_context;
  attributes.channel = channel;
  attributes.comp_vector = comp_vector;
  return ibv_cq_ex_to_cq(create_queue(context, &attributes));
}

WV_EXPORT int ibv_resize_cq(ibv_cq* cq, int cqe) {
  return call([=] {
    CompletionQueue& queue = checked<CompletionQueue>(CompletionQueue::extended(cq));
    require_size(cqe);
    queue.adapter().path().with_lanes_held([&] { queue.resize(cqe); });
  });
}

WV_EXPORT int ibv_destroy_cq(ibv_cq* cq) {
  return destroy<CompletionQueue>(CompletionQueue::extended(cq));
}

WV_EXPORT int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
  ibv_async_event event{};
  if (!as<Channel>(channel).events.take(event)) return -1;
  *cq = event.element.cq;
  *cq_context = queue_of(*cq).cq_context;
  return 0;
}

WV_EXPORT void ibv_ack_cq_events(ibv_cq* cq, unsigned nevents) {
  queue_of(cq).unacknowledged.remove(nevents);
}
