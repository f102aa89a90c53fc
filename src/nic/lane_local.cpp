// The part of a lane that takes packets from shared memory.
#include <algorithm>

#include "nic/lane.hpp"

namespace wv::nic {
namespace {

constexpr Duration kSocketMemory = std::chrono::milliseconds(10);
constexpr Duration kIdleSocketPeriod = std::chrono::microseconds(200);

}  // namespace

/// Takes whole batches, until it has `enough` packets or there are no more.
bool Lane::receive(link::RingReader& inlet, std::size_t enough, Time now) {
  std::size_t packets = 0;
  while (packets < enough && inlet.has_packets()) {
    const std::span<const link::Arrival> arrivals = inlet.receive(local_.arrivals, counters_);
    jobs_.receive_space(0);  // Frees the copies that jobs have finished with.
    if (jobs_.attached()) jobs_.expect(static_cast<std::uint32_t>(arrivals.size()) + 2);
    jobs_.hold_next();
    dispatch(arrivals, now);
    jobs_.announce();
    inlet.release();
    packets += std::max<std::size_t>(arrivals.size(), 1);
  }
  return packets != 0;
}

void Lane::remove(link::RingReader& inlet, Time now) {
  receive(inlet, link::kRingBytes / link::ring_record_size(0), now);
  std::erase_if(local_.inlets, [&](const auto& each) { return each.get() == &inlet; });
}

/// Where every queue is on the local path, only probes need the socket and its system call.
bool Lane::socket_is_due(Time now) {
  if (local_.queues == 0) return true;
  if (receiving_ || local_.queues != endpoints_.size()) socket_busy_until_ = now + kSocketMemory;
  if (now >= socket_busy_until_ && now < next_socket_look_) return false;
  next_socket_look_ = now + kIdleSocketPeriod;
  return true;
}

}  // namespace wv::nic
