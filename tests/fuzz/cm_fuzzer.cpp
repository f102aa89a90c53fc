// Any bytes through the connection manager's parser, and any run of messages, calls and pauses
// through its state machine.
#include <algorithm>
#include <cstdlib>
#include <vector>

#include "cm/manager.hpp"

namespace {

using namespace wv;
using namespace wv::cm;
using Input = std::span<const std::byte>;

constexpr std::size_t kStep = 16;

void require(bool holds) {
  if (!holds) std::abort();
}

void check_parser(Input bytes) {
  if (const auto message = parse(bytes)) require(parse(encode(*message)) == message);
  if (const auto header = parse_ip_header(bytes)) {
    Bytes<IpHeader::kSize> again{};
    encode_ip_header(*header, again);
    require(parse_ip_header(again) == header);
  }
}

// A valid header, so that the fuzzer's bytes reach the body.
Datagram with_header(std::uint8_t kind, Input body) {
  Datagram datagram = encode({});
  datagram[17] = static_cast<std::byte>(0x10 + kind % 10);
  std::ranges::copy(body.first(std::min<std::size_t>(body.size(), 232)), &datagram[24]);
  return datagram;
}

class Run {
 public:
  void step(Input input) {
    const auto at = [&](std::size_t i) { return static_cast<std::uint8_t>(input[i]); };
    const Id id = ids_[at(1) % ids_.size()];
    Peer peer{.queue_pair = 1U + at(2) % 2};
    switch (at(0) % 12) {
      case 0:
        ids_.push_back(manager_.open(peer, at(3) % 2 == 0 ? Body(Request{}) : Lookup{}, now_));
        manager_.keep_alive(ids_.back(), std::chrono::seconds(at(4) % 4));
        break;
      case 1:
        if (!manager_.accept(id, Reply{}, now_)) manager_.accept(id, LookupReply{}, now_);
        break;
      case 2:
        if (!manager_.establish(id, now_)) manager_.disconnect(id, now_);
        break;
      case 3:
        manager_.reject(id, Reason::consumer, input, now_);
        break;
      case 4:
        manager_.release(id, now_);
        break;
      case 5:
        manager_.lose(peer, now_ + std::chrono::seconds(at(3)));
        break;
      case 6:
        manager_.expire(now_ += timeout_of(at(3) % 24));
        break;
      default:
        if (auto message = parse(with_header(at(3), input.subspan(5)))) {
          message->sender = at(4) % 3;
          message->receiver = id;
          manager_.receive(peer, encode(*message), now_);
        }
    }
    drain();
  }

  // Whatever happened, nothing is left once the owner lets go.
  void finish() {
    for (const Id id : ids_) manager_.release(id, now_);
    while (manager_.deadline() != kNever) manager_.expire(manager_.deadline());
    require(manager_.size() == 0 && !manager_.next_event());
  }

 private:
  void drain() {
    while (const auto outgoing = manager_.next_outgoing()) {
      require(parse(outgoing->datagram).has_value());
    }
    while (const auto event = manager_.next_event()) {
      if (event->kind == Event::Kind::requested) ids_.push_back(event->id);
    }
  }

  Manager manager_{1, 1, {.retries = 2}};
  std::vector<Id> ids_{0};
  Time now_;
};

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const Input input = std::as_bytes(std::span(data, size));
  check_parser(input);
  if (size > 0) check_parser(with_header(data[0], input.subspan(1)));

  // A message's body is whatever follows its step.
  Run run;
  for (std::size_t at = 0; at + kStep <= size; at += kStep) run.step(input.subspan(at));
  run.finish();
  return 0;
}
