#include "mpi/link.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <exception>

#include "base/fail.hpp"
#include "base/thread.hpp"

namespace wv::mpi {
namespace {

using Inbox = Rings::Inbox;

/// Together these keep a link's operations below the queue's depth, where a post would wait.
constexpr std::uint64_t kPostsPerCheckpoint = 128;
constexpr std::size_t kMostCheckpoints = 6;

constexpr std::size_t padded(std::size_t size) {
  return (size + sizeof(Record) - 1) / sizeof(Record) * sizeof(Record);
}

}  // namespace

void Rings::Unmap::operator()(std::byte* memory) const { ::munmap(memory, size); }

Rings::Mapping Rings::map(std::size_t size) {
  void* memory = ::mmap(nullptr, size, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) {
    base::fail("cannot map {} bytes for messages: {}; raise `ulimit -v`", size, base::error_text());
  }
  return {static_cast<std::byte*>(memory), Unmap{size}};
}

Rings::Rings(World& world)
    : world_(world),
      inbox_memory_(map(world.size() * sizeof(Inbox))),
      outbox_memory_(map(world.size() * kSize)),
      outboxes_(
          world.nic().register_memory(outbox_memory_.get(), world.size() * kSize, Access::none)),
      inboxes_(
          world.expose(inbox_memory_.get(), world.size() * sizeof(Inbox), Access::remote_write)) {}

Link::Link(Rings& rings, int peer)
    : peer_(peer),
      to_self_(peer == rings.world_.rank()),
      inbox_(reinterpret_cast<Inbox*>(rings.inbox_memory_.get())[peer]),
      own_word_(rings.inboxes_.span().subspan(peer * sizeof(Inbox), 8)),
      outbox_(to_self_ ? rings.inboxes_.span().subspan(peer * sizeof(Inbox) + offsetof(Inbox, ring),
                                                       Rings::kSize)
                       : rings.outboxes_.span(peer * Rings::kSize, Rings::kSize)),
      remote_(
          rings.inboxes_.remote(peer).subspan(rings.world_.rank() * sizeof(Inbox), sizeof(Inbox))) {
  if (to_self_) return;
  try {
    connecting_ = base::start_thread("wv-mpi-connect", [this, &world = rings.world_] {
      try {
        queue_ = world.connect(peer_, {.receive_depth = 1});
      } catch (const std::exception& error) {
        why_unconnected_ = error.what();
      }
      settled_.store(true);
    });
  } catch (const Error& error) {
    why_unconnected_ = error.what();
    settled_.store(true);
  }
}

Link::~Link() {
  if (connecting_.joinable()) connecting_.join();
}

void Link::drain() {
  if (connecting_.joinable()) connecting_.join();
  if (!connected()) return;
  send_appended();
  queue_.wait_all();
}

std::size_t Link::room() const {
  const std::uint64_t consumed = detail::acquire(&inbox_.consumed);
  const std::uint64_t freed = to_self_ ? consumed : std::min(consumed, acknowledged_);
  return std::min(Rings::kSize - (appended_ - freed), Rings::kSize - appended_ % Rings::kSize);
}

std::span<std::byte> Link::append(Record record, std::uint32_t wanted) {
  record.length = static_cast<std::uint16_t>(
      std::min<std::size_t>({wanted, Record::kMostPayload, room() - sizeof record}));
  std::byte* at = outbox_.data() + appended_ % Rings::kSize;
  std::memcpy(at, &record, sizeof record);
  appended_ += sizeof record + padded(record.length);
  return {at + sizeof record, record.length};
}

const Record* Link::take() {
  if (consumed_ >= detail::acquire(&inbox_.written)) return nullptr;
  const std::size_t offset = consumed_ % Rings::kSize;
  const auto* record = reinterpret_cast<const Record*>(inbox_.ring + offset);
  const std::size_t size = sizeof(Record) + padded(record->length);
  if (offset + size > Rings::kSize) {
    if (!failure_) failure_ = failure_of(fmt::format("rank {} sent a malformed record", peer_));
    return nullptr;
  }
  consumed_ += size;
  return record;
}

void Link::tell(std::size_t word, std::uint64_t value) {
  queue_.signal(then_set(RemoteSignal(remote_.subspan(word)), value));
}

void Link::send_appended() {
  while (sent_ != appended_) {
    const std::size_t offset = sent_ % Rings::kSize;
    const std::size_t size = std::min(appended_ - sent_, Rings::kSize - offset);
    sent_ += size;
    const Ticket ticket =
        queue_.write(remote_.subspan(offsetof(Inbox, ring) + offset), outbox_.subspan(offset, size),
                     then_set(RemoteSignal(remote_), sent_));
    if (sent_ - last_checkpoint_.position >= Rings::kSize / 4 ||
        ticket.number - last_checkpoint_.ticket.number >= kPostsPerCheckpoint) {
      last_checkpoint_ = checkpoints_.emplace_back(Checkpoint{ticket, sent_});
    }
  }
}

bool Link::flush() {
  const std::uint64_t before = sent_;
  if (to_self_) {
    inbox_.written = sent_ = appended_;
    inbox_.consumed = consumed_;
    inbox_.refunded = refunded_;
  } else if (connected()) {
    while (!checkpoints_.empty() && queue_.poll(checkpoints_.front().ticket) == Status::ok) {
      acknowledged_ = checkpoints_.front().position;
      checkpoints_.pop_front();
    }
    if (checkpoints_.size() < kMostCheckpoints) send_appended();
    if (consumed_ - told_consumed_ >= Rings::kSize / 4) {
      tell(offsetof(Inbox, consumed), told_consumed_ = consumed_);
    }
    if (refunded_ - told_refunded_ >= kRefundStep) {
      tell(offsetof(Inbox, refunded), told_refunded_ = refunded_);
    }
  }
  return sent_ != before;
}

std::uint64_t Link::refunded_by_peer() const { return detail::acquire(&inbox_.refunded); }

void Link::watch() {
  if (connected()) queue_.wait(Signal(own_word_), consumed_ + 1, Timeout::seconds(0));
}

const FailurePointer& Link::failure() {
  if (failure_ || !settled_.load()) return failure_;
  if (connecting_.joinable()) connecting_.join();
  if (!why_unconnected_.empty()) {
    failure_ = failure_of(fmt::format("cannot reach rank {}: {}", peer_, why_unconnected_));
  } else if (const Status status = queue_.status(); status != Status::ok) {
    failure_ = failure_of(
        fmt::format("lost rank {} ({}): {}", peer_, to_string(status), describe(status)));
  }
  return failure_;
}

}  // namespace wv::mpi
