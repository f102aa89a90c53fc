#include "world/circle.hpp"

#include <bit>
#include <cstring>
#include <exception>
#include <functional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/fail.hpp"

namespace wv::world {
namespace {

using detail::kCollectiveLinks;
using detail::Mailbox;

static_assert(kMaxRanks <= 1 << (kCollectiveLinks - 1));

/// A link has at most two rounds on their way.
constexpr std::uint32_t kDepth = 16;

std::string text_of(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

std::vector<std::vector<std::byte>> gather(World& world, const std::string& text) {
  return world.all_gather(std::as_bytes(std::span(text)));
}

/// Throws on every rank if `step` throws on any.
void together(World& world, const std::function<void()>& step) {
  std::string error;
  try {
    step();
  } catch (const std::exception& caught) {
    error = caught.what();
  }
  const auto errors = gather(world, error.substr(0, 1024));
  for (std::size_t rank = 0; rank < errors.size(); ++rank) {
    if (errors[rank].empty()) continue;
    base::fail("rank {} could not set up its collectives: {}", rank, text_of(errors[rank]));
  }
}

/// Line `index` of a rank's addresses.
std::string line_of(std::string text, std::size_t index) {
  for (; index != 0; --index) text.erase(0, text.find('\n') + 1);
  return text.substr(0, text.find('\n'));
}

}  // namespace

/// A CPU thread has fewer inline bytes than a kernel, so a long message goes through an outbox.
class Circle::CpuLinks {
 public:
  CpuLinks(Circle& circle, Timeout timeout) : circle_(circle), timeout_(timeout) {}

  void post(std::uint32_t index, const Operation& operation) {
    Link& link = circle_.links_[index];
    if (operation.size() <= kMaxInlineSize) {
      dropped_ |= link.queue.post(operation).status == Status::interrupted;
      return;
    }
    // The peer has had the last one, so only its acknowledgement can be missing.
    Status status = Status::timeout;
    while (status == Status::timeout) status = link.queue.wait(link.outbox_free);
    dropped_ |= status == Status::interrupted;
    if (dropped_) return;
    const Span outbox = circle_.outboxes_.span(index * sizeof(Payload), operation.size());
    std::memcpy(outbox.data(), operation.local.data(), operation.size());
    link.outbox_free = link.queue.write(operation.remote, outbox, operation.extras);
    dropped_ = link.outbox_free.status == Status::interrupted;
  }

  /// Whether an interruption kept a message from being sent.
  bool dropped() const { return dropped_; }

  Status wait(std::uint32_t index, Signal signal, detail::Word value) const {
    if (dropped_) return Status::interrupted;
    return circle_.links_[index].queue.wait(signal, value, timeout_);
  }

 private:
  Circle& circle_;
  Timeout timeout_;
  bool dropped_ = false;
};

Circle::Circle(World& world, std::shared_ptr<api::NicState> nic, const CollectiveOptions& options)
    : nic_(std::move(nic)) {
  detail::CollectiveState state;
  together(world, [&] {
    allocate(world.nic(), options.memory);
    open_links(world, options, state);
  });
  std::string own;
  for (const Link& link : links_) {
    own += (link.peer < 0 ? "" : link.queue.address().to_string()) + '\n';
  }
  const auto addresses = gather(world, own);
  const std::vector<RemoteSpan> mailboxes = world.all_gather(mailboxes_.remote());
  together(world, [&] {
    for (std::size_t index = 0; index < links_.size(); ++index) {
      Link& link = links_[index];
      if (link.peer < 0) continue;
      const auto peer = static_cast<std::size_t>(link.peer);
      link.queue.connect(Address::parse(line_of(text_of(addresses[peer]), index)));
      state.links[index] = {on_gpu() ? link.queue.device() : DeviceQueue(),
                            mailboxes[peer].subspan(index * sizeof(Mailbox), sizeof(Mailbox))};
    }
    state.report = report_.get();
    state.partial = memory_->partial.data();
    state.mailboxes = mailboxes_.span();
    if (on_gpu()) return device().upload(&memory_->state, &state, sizeof state);
    memory_->state = state;
  });
}

void Circle::allocate(Nic& nic, MemoryKind kind) {
  if (kind == MemoryKind::gpu) {
    runtime_ = &nic_->bind(std::nullopt).runtime();
    memory_ = std::static_pointer_cast<Memory>(runtime_->borrow(kind, sizeof(Memory)));
    report_ = std::static_pointer_cast<detail::Word>(
        runtime_->borrow(MemoryKind::pinned, sizeof(detail::Word)));
  } else if (kind == MemoryKind::host) {
    memory_ = std::make_shared<Memory>();
    report_ = std::make_shared<detail::Word>();
    outboxes_ = nic.register_memory(&memory_->outboxes, sizeof memory_->outboxes, Access::none);
  } else {
    base::fail("CollectiveOptions::memory must be MemoryKind::gpu or MemoryKind::host");
  }
  mailboxes_ =
      nic.register_memory(&memory_->mailboxes, sizeof memory_->mailboxes, Access::remote_write);
}

void Circle::open_links(World& world, const CollectiveOptions& options,
                        detail::CollectiveState& state) {
  const auto size = static_cast<std::uint32_t>(world.size());
  const std::uint32_t hosts = std::bit_floor(size);
  state.rank = static_cast<std::uint32_t>(world.rank());
  state.is_guest = state.rank >= hosts;
  state.doublings = state.is_guest ? 0 : static_cast<std::uint32_t>(std::countr_zero(hosts));
  for (std::uint32_t index = 0; index <= state.doublings; ++index) {
    const std::uint32_t peer = state.rank ^ (index == 0 ? hosts : 1U << (index - 1));
    if (peer >= size) continue;
    links_[index].queue =
        world.nic().create_queue({.depth = kDepth,
                                  .receive_depth = 1,
                                  .timeout = options.timeout,
                                  .peer_timeout = options.peer_timeout,
                                  .name = fmt::format("collectives with rank {}", peer)});
    links_[index].peer = static_cast<int>(peer);
  }
}

Status Circle::run_on_cpu(const detail::CollectiveCall& call, Timeout timeout) {
  CpuLinks links(*this, timeout);
  const Status status = detail::CollectiveRound(detail::Solo(), links, memory_->state, call).run();
  if (status != Status::ok || !links.dropped()) return status;
  // A round's last message has no wait behind it.
  for (detail::Word* failure : {&memory_->state.failure, report_.get()}) {
    detail::publish(failure, static_cast<detail::Word>(Status::interrupted));
  }
  return Status::interrupted;
}

}  // namespace wv::world
