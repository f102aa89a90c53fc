#include "nic/roster.hpp"

#include <algorithm>
#include <limits>
#include <new>
#include <utility>

namespace wv::nic {

std::uint64_t Roster::add(Sampler sampler) noexcept {
  const std::lock_guard lock(mutex_);
  try {
    samplers_.emplace(++last_serial_, std::move(sampler));
    return last_serial_;
  } catch (const std::bad_alloc&) {
    return 0;
  }
}

void Roster::remove(std::uint64_t serial) noexcept {
  const std::lock_guard lock(mutex_);
  samplers_.erase(serial);
}

std::vector<QueueSample> Roster::sample() const {
  std::vector<QueueSample> samples;
  std::uint64_t newest = std::numeric_limits<std::uint64_t>::max();
  for (std::uint64_t serial = 0;;) {
    const std::lock_guard lock(mutex_);
    newest = std::min(newest, last_serial_);
    const auto next = samplers_.upper_bound(serial);
    if (next == samplers_.end() || next->first > newest) return samples;
    serial = next->first;
    samples.emplace_back(next->second()).serial = serial;
  }
}

}  // namespace wv::nic
