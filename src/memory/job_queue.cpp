#include "memory/job_queue.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/prefetch.hpp"

namespace wv::memory {
namespace {

using detail::JobEntry;
using detail::JobHeader;
using detail::JobKind;
using detail::JobOrder;
using detail::kInboundBytes;
using detail::kJobs;

/// The payloads of writes begin 28 bytes into their packets, so this aligns them to 16.
constexpr std::size_t kReceiveOffset = 4;
/// One packet's copies with their alignment, and as much again that a wrap may skip.
constexpr std::uint64_t kPacketRoom = std::uint64_t{4} * detail::kBufferPayload;
constexpr std::uint32_t kLongestStore = detail::kJobOperands * 8;

}  // namespace

void JobQueue::attach(detail::LaneHost* host, detail::Word* posted) {
  host_ = host;
  posted_word_ = posted;
  posted_ = retired_ = announced_ = detail::peek(posted);
  for (detail::Buffer& buffer : host->staging) spare_.push({buffer.bytes, 0});
  recycle();
}

std::uint64_t JobQueue::inbound_used() const {
  return head_ - (idle() ? floor_ : floors_[retired_]);
}

std::byte* JobQueue::inbound_at(std::uint64_t position) const {
  return host_->inbound + position % kInboundBytes;
}

std::uint64_t JobQueue::next_position(std::size_t offset, std::size_t size) const {
  const std::uint64_t position = head_ + (offset - head_) % 16;
  const std::uint64_t left = kInboundBytes - position % kInboundBytes;
  return size <= left ? position : position + left + offset;
}

std::uint32_t JobQueue::offset_of(const std::byte* pinned) const {
  return static_cast<std::uint32_t>(pinned - reinterpret_cast<const std::byte*>(host_));
}

std::span<std::byte> JobQueue::receive_space(std::size_t size) {
  if (!attached()) return {};
  // Bytes that no job needs are received over again while they are still in the cache.
  if (idle()) {
    head_ = 0;
  } else if (!floor_needed_) {
    head_ = floor_;
  }
  floor_ = head_;
  floor_needed_ = false;
  const std::uint64_t position = next_position(kReceiveOffset, size);
  if (inbound_used() + (position - head_) + size > kInboundBytes) return {};
  head_ = position;
  return {inbound_at(head_), size};
}

void JobQueue::received(std::size_t size) { head_ += size; }

bool JobQueue::has_room(std::uint32_t jobs, Priority priority) const {
  const std::uint32_t eighths = priority == Priority::request ? 7 : 8;
  return attached() && posted_ - retired_ + jobs <= std::uint64_t{kJobs} / 8 * eighths &&
         inbound_used() + kPacketRoom <= std::uint64_t{kInboundBytes} / 8 * eighths;
}

JobId JobQueue::post(const JobEntry& job) {
  JobEntry entry = job;
  entry.seal(JobEntry::lap(posted_, kJobs));
  entry.store(held_index_ == posted_ ? held_ : host_->jobs[posted_ % kJobs]);
  floors_[posted_] = floor_;
  return ++posted_;
}

/// `overlapped` is what the filter said of the next job, which writes within `next`.
JobHeader::Ordering JobQueue::order_after(JobId overlapped, const Written& next) {
  const auto collides = [&](const Written& other) {
    return !retired(other.job) && other.begin < next.end && next.begin < other.end;
  };
  const JobId lag = next.job - overlapped;
  const bool serial =
      overlapped != 0 && lag < detail::kLeastLag && std::ranges::any_of(recent_, collides);
  recent_.at(posted_ % recent_.size()) = next;
  if (serial) return {JobOrder::serial};
  if (overlapped == 0) return {};
  return {JobOrder::lagged,
          static_cast<std::uint32_t>(std::clamp<JobId>(lag, detail::kLeastLag, detail::kMostLag))};
}

JobHeader::Ordering JobQueue::note_write(std::uint64_t address, std::uint32_t size) {
  const JobHeader::Ordering ordering = order_after(
      overlaps_.note(address, size, posted_ + 1, retired_), {posted_ + 1, address, address + size});
  return is_signal_word(address, size) ? JobHeader::Ordering{JobOrder::serial} : ordering;
}

bool JobQueue::is_in_ring(const std::byte* bytes) const {
  return reinterpret_cast<std::uint64_t>(bytes) - reinterpret_cast<std::uint64_t>(host_->inbound) <
         kInboundBytes;
}

JobId JobQueue::store(std::uint64_t address, std::span<const std::byte> bytes) {
  const auto size = static_cast<std::uint32_t>(bytes.size());
  const JobKind kind = (address | size) % 8 == 0 ? JobKind::store_words : JobKind::store_bytes;
  JobEntry entry{{JobHeader(kind, note_write(address, size), size, 0).word(), address}};
  std::memcpy(entry.words + detail::kFirstJobOperand, bytes.data(), size);
  return post(entry);
}

JobId JobQueue::place(std::uint64_t address, std::span<const std::byte> bytes) {
  const auto size = static_cast<std::uint32_t>(bytes.size());
  if (size <= kLongestStore) return store(address, bytes);
  if (size <= 2 * kLongestStore && (address | size) % 8 == 0 && idle()) {
    // On a quiet lane a second job costs less than the GPU's second trip over the bus.
    const std::size_t half = std::size_t{size} / 16 * 8;
    store(address, bytes.first(half));
    return store(address + half, bytes.subspan(half));
  }
  const JobHeader::Ordering order = note_write(address, size);
  const std::byte* source = bytes.data();
  if (!is_in_ring(source) || reinterpret_cast<std::uint64_t>(source) % 16 != address % 16) {
    // The CPU realigns a packet far faster than the GPU reads it over the bus byte by byte.
    const std::uint64_t position = next_position(address % 16, size);
    source = static_cast<std::byte*>(std::memcpy(inbound_at(position), source, size));
    head_ = position + size;
  }
  floor_needed_ = true;
  return post({{JobHeader(JobKind::place, order, size, offset_of(source)).word(), address}});
}

/// One job for the leading payloads that are aligned and do not overlap each other.
std::uint32_t JobQueue::place_together(std::span<const std::uint64_t> addresses,
                                       std::span<const std::byte> first, std::uint32_t stride) {
  const auto size = static_cast<std::uint32_t>(first.size());
  const std::uint32_t offset = offset_of(first.data());
  std::byte* payload = reinterpret_cast<std::byte*>(host_) + offset;
  Written written{posted_ + 1, addresses.front(), addresses.front()};
  JobId overlapped = 0;
  std::uint32_t count = 0;
  for (const std::uint64_t address : addresses) {
    if (address % 16 != 0) break;
    const JobId other = overlaps_.note(address, size, written.job, retired_);
    if (other == written.job && count != 0) break;
    overlapped = std::max(overlapped, other);
    written.begin = std::min(written.begin, address);
    written.end = std::max(written.end, address + size);
    std::memcpy(payload + std::size_t{count++} * stride - sizeof address, &address, sizeof address);
  }
  floor_needed_ = true;
  const JobHeader header(JobKind::place_train, order_after(overlapped, written), size, offset);
  post({{header.word(), addresses.front(), detail::train_shape(count, stride)}});
  return count;
}

std::uint32_t JobQueue::place_train(std::span<const std::uint64_t> addresses,
                                    std::span<const std::byte> first, std::uint32_t stride) {
  const bool in_vectors = attached() && is_in_ring(first.data()) &&
                          (offset_of(first.data()) | first.size() | stride) % 16 == 0;
  const std::size_t most =
      std::min<std::size_t>(detail::kBufferPayload / first.size(), detail::kMostTrainPayloads);
  std::uint32_t done = 0;
  for (bool together = in_vectors; done < addresses.size() && has_room(1, Priority::request);) {
    const std::span<const std::byte> payload(first.data() + std::size_t{done} * stride,
                                             first.size());
    const std::size_t count = std::min(most, addresses.size() - done);
    if (together && count > 1 && addresses[done] % 16 == 0) {
      const std::uint32_t placed = place_together(addresses.subspan(done, count), payload, stride);
      together = placed > 1;
      done += placed;
    } else {
      place(addresses[done++], payload);
    }
  }
  return done;
}

void JobQueue::fetch(Staging& to, std::size_t offset, std::uint64_t address, std::uint32_t size) {
  const JobHeader header(JobKind::fetch, {}, size, offset_of(to.bytes + offset));
  to.job = post({{header.word(), address}});
}

void JobQueue::atomic(Staging& result, JobKind kind, std::uint64_t address, std::uint64_t operand,
                      std::uint64_t compare) {
  const JobHeader header(kind, note_write(address, 8), 8, offset_of(result.bytes));
  result.job = post({{header.word(), address, operand, compare}});
}

std::optional<Staging> JobQueue::take_staging() {
  if (reusable_ == 0 || !retired(spare_.front().job)) return std::nullopt;
  const Staging staging{spare_.front().bytes, 0};
  spare_.pop();
  --reusable_;
  return staging;
}

void JobQueue::expect(std::uint32_t jobs) const {
  for (JobId index = posted_; index != posted_ + jobs; ++index) {
    base::prefetch_to_write(host_->jobs[index % kJobs]);
  }
}

void JobQueue::hold_next() {
  if (idle()) held_index_ = posted_;
}

void JobQueue::release_held() {
  const std::optional<JobId> index = std::exchange(held_index_, std::nullopt);
  if (index && *index != posted_) held_.store(host_->jobs[*index % kJobs]);
}

void JobQueue::announce() {
  release_held();
  if (announced_ == posted_) return;
  announced_ = posted_;
  detail::publish(posted_word_, posted_);
}

bool JobQueue::collect() {
  const JobId before = retired_;
  while (!idle()) {
    const JobId end = detail::acquire(&host_->done[retired_ % kJobs]);
    if (end <= retired_ || end > posted_) break;
    retired_ = end;
  }
  return retired_ != before;
}

bool JobQueue::touches(JobId index, std::uint64_t address, std::uint64_t size) const {
  JobEntry entry{};
  return entry.load(held_index_ == index ? held_ : host_->jobs[index % kJobs],
                    JobEntry::lap(index, kJobs)) &&
         entry.words[1] - address < size;
}

JobId JobQueue::last_touching(std::uint64_t address, std::uint64_t size) const {
  for (JobId job = posted_; job > retired_; --job) {
    if (touches(job - 1, address, size)) return job;
  }
  return 0;
}

void JobQueue::cancel(std::uint64_t address, std::uint64_t size) {
  release_held();
  for (JobId index = retired_; index < posted_; ++index) {
    if (!touches(index, address, size)) continue;
    detail::Word* header = host_->jobs[index % kJobs].words;
    detail::publish(header, detail::peek(header) & ~JobHeader::kKindBits);
  }
}

}  // namespace wv::memory
