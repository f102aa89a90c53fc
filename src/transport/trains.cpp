// The requester's and the responder's short ways for trains. Whatever is out of the ordinary ends a
// train, and that packet takes the general way, which knows what to do about it.
#include <algorithm>
#include <array>
#include <cstring>

#include "transport/requester.hpp"
#include "transport/responder.hpp"

namespace wv::transport {
namespace {

constexpr std::uint32_t kLongestTrain = 64;

bool is_plain_write(const Work& work) {
  const SendRequest& request = work.request;
  return request.verb == Verb::write && work.plain && !work.fetches && work.error == Status::ok &&
         !request.has_immediate && (work.cars != nullptr || request.local.segments.size() == 1);
}

}  // namespace

/// Finds the packets from the next one on that could form a train.
std::uint32_t Requester::gather_train(std::span<wire::Car> cars, wire::Opcode opcode,
                                      std::uint32_t size) const {
  const std::uint32_t key = queue_[next_.index].request.remote_key;
  const bool middle = opcode == wire::Opcode::write_middle;
  std::uint32_t count = 0;
  Position position = next();
  for (std::uint64_t index = next_.index; index != queue_.tail(); ++index) {
    const Work& work = queue_[index];
    const SendRequest& request = work.request;
    if (!is_plain_write(work) || queue_.head() < work.after || request.remote_key != key ||
        middle == (request.split || work.packets == 1)) {
      break;
    }
    if (work.cars != nullptr) {
      if (work.size != size) break;
      const std::size_t more = std::min<std::size_t>(work.end() - position, cars.size() - count);
      std::copy_n(work.cars + (position - work.first), more, cars.begin() + count);
      count += more;
      position += more;
      if (count == cars.size()) break;
      continue;
    }
    const Segment& segment = request.local.segments.front();
    // Rule: the key is checked for every packet, and here for a few that leave together.
    const memory::Location at =
        request.local.is_inline ? memory::Location{memory::Reach::host, segment.address}
                                : context_.regions.locate(segment.key, context_.protection.domain,
                                                          segment.address, work.size, Access::none);
    if (at.reach != memory::Reach::host) break;
    for (; position != work.end(); ++position) {
      const std::uint64_t offset = (position - work.first) * context_.mtu();
      if (count == cars.size() || payload_size(work, position) != size ||
          (middle && position + 1 == work.end())) {
        return count;
      }
      cars[count++] = {detail::at_address(at.address + offset), request.remote_address + offset};
    }
    if (work.awaited) break;
  }
  return count;
}

/// Sends none that could have to ask for an acknowledgement, so it leaves the last that it finds.
bool Requester::send_train(Turn& turn, Position limit) {
  const Work& work = queue_[next_.index];
  const Position position = next();
  const bool only = work.request.split || work.packets == 1;
  if (!is_plain_write(work) || (!only && position == work.first)) return false;
  const std::uint32_t size = payload_size(work, position);
  const Position end = std::min({limit, run_end_, requested_ + packets_per_ack(size),
                                 position + std::min(turn.room_for(size), kLongestTrain)});
  if (end <= position + 2) return false;

  std::array<wire::Car, kLongestTrain> room;  // NOLINT(*-member-init)
  wire::Headers headers{.opcode = only ? wire::Opcode::write_only : wire::Opcode::write_middle,
                        .key = work.request.remote_key,
                        .length = size};
  const std::uint32_t count =
      gather_train(std::span(room).first(end - position), headers.opcode, size);
  if (count <= 2) return false;
  for (auto cars = std::span(room).first(count - 1); !cars.empty() && !turn.over();) {
    headers.psn = context_.send.first_psn + next();
    const std::uint32_t sent = turn.send_train(headers, cars);
    for (const Position to = next() + sent; next() != to;) {
      const Work& current = queue_[next_.index];
      // Packets that are repeated are counted one by one.
      advance(current, next() < sent_ ? next() + 1 : std::min(to, current.end()));
    }
    cars = cars.subspan(sent);
  }
  return true;
}

/// Where the leading packets of a train go, as far as they pass every check.
std::uint32_t Responder::locate_train(const wire::Packet& first, const wire::Train& train,
                                      std::span<std::uint64_t> targets, bool& on_gpu) const {
  const std::uint64_t size = first.payload.size();
  auto count = static_cast<std::uint32_t>(std::min<std::size_t>(train.count(), targets.size()));
  if (first.headers.opcode == wire::Opcode::write_middle) {
    if (!message_ || message_->family != wire::Family::write || size != context_.mtu() ||
        first.padding != 0) {
      return 0;
    }
    const std::uint64_t left = message_->length - message_->received;
    const memory::Location at = context_.locate_remote(
        message_->key, message_->address + message_->received, left, Access::remote_write);
    if (at.reach == memory::Reach::denied || count * size >= left) return 0;
    on_gpu = at.reach == memory::Reach::gpu;
    for (std::uint32_t i = 0; i < count; ++i) targets[i] = at.address + i * size;
    return count;
  }
  if (message_ || size > context_.mtu()) return 0;
  for (std::uint32_t i = 0; i < count; ++i) {
    const memory::Location at =
        context_.locate_remote(first.headers.key, train.address(i), size, Access::remote_write);
    const bool gpu = at.reach == memory::Reach::gpu;
    if (at.reach == memory::Reach::denied || (i != 0 && gpu != on_gpu)) return i;
    on_gpu = gpu;
    targets[i] = at.address;
  }
  return count;
}

std::uint32_t Responder::receive_train(const wire::Packet& first, const wire::Train& train) {
  if (first.headers.psn != expected_ || refused_ || retirer_.failed() || !early_.empty() ||
      !retirer_.has_room() || retirer_.holds_words()) {
    return 0;
  }
  std::array<std::uint64_t, kLongestTrain> targets;  // NOLINT(*-member-init)
  bool on_gpu = false;
  std::uint32_t count = locate_train(first, train, targets, on_gpu);
  const bool asks_for_ack = train.asks_for_ack();
  if (on_gpu) {
    count =
        context_.jobs.place_train(std::span(targets).first(count), first.payload, train.stride());
    if (count != 0) retirer_.follow(context_.jobs.last_posted());
  } else {
    for (std::uint32_t i = 0; i < count; ++i) {
      std::memcpy(detail::at_address(targets[i]), train.payload(i), first.payload.size());
    }
  }
  if (count == 0) return 0;
  if (message_) {
    message_->received += count * first.payload.size();
  } else {
    retirer_.count_message(count);
  }
  expected_ = expected_ + count;
  if (asks_for_ack && count == train.count()) retirer_.acknowledge(expected_.previous());
  nak_outstanding_ = false;
  rnr_naks_in_a_row_ = 0;
  return count;
}

}  // namespace wv::transport
