#include "link/fault_injector.hpp"

#include <algorithm>

namespace wv::link {

bool FaultInjector::send(const Route& route, const wire::Headers& headers,
                         std::span<const std::byte> payload) {
  Victim victim{route, headers, payload, dice_.roll()};
  if (victim.fate.drop) return false;
  if (victim.fate.reorder && !held_ && payload.size() <= held_payload_.size()) {
    std::copy(payload.begin(), payload.end(), held_payload_.begin());
    victim.payload = std::span(held_payload_).first(payload.size());
    held_ = victim;
    return false;
  }
  const bool filled = pass_on(victim);
  return release() || filled;
}

bool FaultInjector::release() {
  if (!held_) return false;
  const bool filled = pass_on(*held_);
  held_.reset();
  return filled;
}

bool FaultInjector::pass_on(const Victim& victim) {
  // Always a copy, so that corruption never reaches the application's memory.
  constexpr auto kCopied = wire::PacketSink::Payload::fleeting;
  const bool filled = sender_.send(victim.route, victim.headers, victim.payload, kCopied);
  if (victim.fate.corrupt) sender_.corrupt_last(*victim.fate.corrupt);
  if (!victim.fate.duplicate) return filled;
  return sender_.send(victim.route, victim.headers, victim.payload, kCopied) || filled;
}

}  // namespace wv::link
