// What a port's thread does.
#include <sys/eventfd.h>

#include <algorithm>

#include "base/thread.hpp"
#include "packets/port.hpp"
#include "warpverbs/packet_headers.hpp"

namespace wv::packets {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr std::chrono::nanoseconds kCheckPeriod = 100ms;
/// A sleep may overrun by this much, so the wait for a frame's time ends in polling.
constexpr std::chrono::nanoseconds kOversleep = 200us;
constexpr std::chrono::nanoseconds kLongestLastSends = 1s;

}  // namespace

void Port::run() {
  base::wake_eagerly();
  Clock::time_point last_work = Clock::now();
  Clock::time_point last_check = last_work;
  while (!closing_) {
    const bool received = receiving_ && receive();
    const bool sent = send();
    const Clock::time_point now = Clock::now();
    if (receiving_ && now - last_check >= kCheckPeriod) {
      check_source();
      last_check = now;
    }
    if (receiving_ && (left_ == 0 || source_->info.state != PacketPortInfo::State::open)) {
      end_receiving();
    }
    if (received || sent) {
      last_work = now;
    } else {
      rest(now - last_work);
    }
  }
  if (receiving_) end_receiving();
  end_sending();
}

bool Port::receive() {
  bool any = false;
  // A file gives its packets one by one.
  for (std::size_t calls = info_.source == PacketSource::file ? kBurst : 1; calls != 0; --calls) {
    const std::span<const Packet> packets = source_->next();
    for (const Packet& packet : packets) steer(packet);
    any = any || !packets.empty();
    if (packets.empty() || left_ == 0) break;
  }
  for (ReceiveQueue& queue : receive_queues_) queue.announce();
  return any;
}

void Port::steer(const Packet& packet) {
  if (left_ == 0) return;
  const std::uint32_t index =
      info_.source == PacketSource::xdp ? rules_.match_steered(packet) : rules_.match(packet);
  matches_[index].add(1);
  if (index == rules_.size() || rules_.all()[index].queues == 0) return;
  const PacketRule& rule = rules_.all()[index];
  const std::uint64_t hash = rule.queues > 1 ? flow_hash(packet, parse_headers(packet)) : 0;
  ReceiveQueue& queue = receive_queues_[rule.first_queue + (hash * rule.queues >> 32)];
  if (queue.push(packet, index) || wait_for_room(queue, packet, index)) {
    --left_;
  } else {
    queue.dropped.add(1);
  }
}

/// Only a file can wait, and it does so until the port is closed.
bool Port::wait_for_room(ReceiveQueue& queue, const Packet& packet, std::uint32_t rule) {
  if (info_.source != PacketSource::file) return false;
  const Clock::time_point start = Clock::now();
  while (keep_waiting()) {
    if (queue.push(packet, rule)) return true;
    rest(Clock::now() - start);
  }
  return false;
}

bool Port::keep_waiting() {
  for (ReceiveQueue& queue : receive_queues_) queue.announce();
  for (std::size_t bursts = 0; bursts < kBurst && send();) ++bursts;
  return !closing_;
}

bool Port::send() {
  bool any = false;
  for (SendQueue& queue : send_queues_) any = queue.serve(*source_) || any;
  return any;
}

/// Packets wake it. A commit or a release cannot, so while it may get one it sleeps only briefly.
void Port::rest(std::chrono::nanoseconds idle) {
  const bool polls = has_senders_ || (receiving_ && info_.source == PacketSource::file);
  std::chrono::nanoseconds time = idle < settings_.spin ? 0ns
                                  : polls               ? std::min(settings_.idle_poll, idle / 4)
                                                        : kCheckPeriod;
  for (const SendQueue& queue : send_queues_) {
    if (queue.is_blocked()) time = std::min(time, kOversleep);
    if (queue.due() == 0) continue;
    const std::chrono::nanoseconds left(static_cast<std::int64_t>(queue.due() - wall_clock()));
    time = std::min(time, left - kOversleep);
  }
  if (time <= 0ns) {
    if (shares_cores_) std::this_thread::yield();
    return;
  }
  const timespec limit{0, std::min(time, kCheckPeriod).count()};
  if (::ppoll(awaited_.data(), awaited_.size(), &limit, nullptr) <= 0) return;
  eventfd_t rings = 0;
  if (awaited_[0].revents != 0) ::eventfd_read(bell_.get(), &rings);
}

void Port::check_source() {
  source_->check();
  // Linux's counts of drops wrap unless they are read now and then.
  PacketCounters unused;
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (lock && info_.source != PacketSource::xdp) source_->count(unused);
}

void Port::end_receiving() {
  std::unique_lock lock(mutex_);
  source_->stop();
  lock.unlock();
  while (receive()) {
  }
  lock.lock();
  source_->finish();
  const bool was_open = source_->info.state == PacketPortInfo::State::open;
  info_.state = was_open ? PacketPortInfo::State::ended : source_->info.state;
  info_.problem = source_->info.problem;
  lock.unlock();
  for (ReceiveQueue& queue : receive_queues_) queue.announce(true);
  awaited_.resize(1);
  receiving_ = false;
}

void Port::end_sending() {
  const Clock::time_point deadline = Clock::now() + kLongestLastSends;
  while ((send() || std::ranges::any_of(send_queues_, &SendQueue::is_blocked)) &&
         Clock::now() < deadline) {
  }
  const std::lock_guard lock(mutex_);
  for (SendQueue& queue : send_queues_) queue.close();
  closed_ = true;
}

}  // namespace wv::packets
