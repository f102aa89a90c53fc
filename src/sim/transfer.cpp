#include "sim/transfer.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "sim/agenda.hpp"

namespace wv::sim {
namespace {

constexpr std::uint64_t kMostPooledPackets = 1U << 18;
/// The transport counts whole nanoseconds. Without this, rounding would slow a fast sender.
constexpr Duration kClockSlack{4};
constexpr Duration kPatience = std::chrono::seconds(10);

std::uint64_t address_of(const std::vector<std::byte>& bytes) {
  return reinterpret_cast<std::uintptr_t>(bytes.data());
}

/// As the NIC chooses it: 4 ms, or three round trips of the empty network.
std::uint8_t first_timeout(const FabricModel& fabric) {
  const Duration round_trip = fabric.delay * (fabric.topology.leaves() > 1 ? 8 : 4);
  std::uint8_t code = 10;
  while (transport::timeout_duration(code) < 3 * round_trip) ++code;
  return code;
}

void require_success(const transport::Completion& completion) {
  if (completion.status == Status::ok) return;
  base::fail("a simulated connection failed with {}; try less loss, more buffer or a shorter pause",
             to_string(completion.status));
}

[[noreturn]] void fail_delivery(std::uint64_t message, const char* how) {
  base::fail("the transport is at fault: message {} {}; please report the command", message, how);
}

}  // namespace

Commons::Commons(Model simulated, std::uint32_t most_transfers)
    : model(std::move(simulated)),
      message_size(kPacketsPerMessage * model.fabric.mtu),
      source(message_size),
      target(message_size),
      pool(static_cast<std::uint32_t>(
          std::min(std::uint64_t{most_transfers} * transport::kMaxWindow, kMostPooledPackets))) {
  target_key = regions.add({address_of(target), message_size, Access::all});
}

Transfer::Transfer(Commons& commons, std::uint32_t number, std::uint32_t rails, std::uint64_t size)
    : commons_(commons),
      size_(size),
      messages_((size - 1) / commons.message_size + 1),
      depth_(static_cast<std::uint32_t>(
          std::min<std::uint64_t>(messages_, 2 * transport::kMaxWindow / kPacketsPerMessage))),
      whole_{address_of(commons.source), commons.message_size},
      last_{whole_.address, size_of(messages_ - 1)},
      send_completions_(depth_),
      receive_completions_(depth_),
      sender_({depth_, 1}, commons.regions, commons.jobs, send_completions_, send_completions_),
      receiver_({1, depth_}, commons.regions, commons.jobs, receive_completions_,
                receive_completions_),
      next_psn_(Dice(number).next()) {
  const TransportModel& model = commons.model.transport;
  for (transport::QueuePair* queue : {&sender_, &receiver_}) {
    queue->initialize({});
    queue->ready_to_receive({.peer_queue = number,
                             .first_psn = next_psn_,
                             .mtu = commons.model.fabric.mtu,
                             .network = {.rails = rails,
                                         .pool = model.selective_repeat ? &commons.pool : nullptr,
                                         .rate_control = model.rate_control,
                                         .burst = std::max(model.burst, kClockSlack)}});
    queue->ready_to_send({.first_psn = next_psn_,
                          .timeout = first_timeout(commons.model.fabric),
                          .window = model.window,
                          .patience = transport::Patience{kPatience, kPatience}});
  }
  for (std::uint32_t i = 0; i < depth_; ++i) receiver_.post_receive({});
}

std::uint32_t Transfer::size_of(std::uint64_t message) const {
  return static_cast<std::uint32_t>(
      std::min<std::uint64_t>(commons_.message_size, size_ - message * commons_.message_size));
}

bool Transfer::tend_sender() {
  for (transport::Completion completion; send_completions_.poll(completion); ++completed_) {
    require_success(completion);
    if (completion.id != completed_) fail_delivery(completed_, "completed out of order");
    if (completed_ >= received_) fail_delivery(completed_, "completed before it arrived");
  }
  const std::uint64_t before = posted_;
  for (; posted_ < std::min(messages_, completed_ + depth_); ++posted_) {
    sender_.post_send(
        {.id = posted_,
         .has_immediate = true,
         .immediate = static_cast<std::uint32_t>(posted_),
         .local = {.segments = {posted_ + 1 == messages_ ? &last_ : &whole_, 1}, .is_inline = true},
         .remote_address = address_of(commons_.target),
         .remote_key = commons_.target_key});
  }
  return posted_ != before;
}

std::uint64_t Transfer::tend_receiver() {
  for (transport::Completion completion; receive_completions_.poll(completion); ++received_) {
    require_success(completion);
    if (received_ >= posted_ || completion.immediate != static_cast<std::uint32_t>(received_) ||
        completion.size != size_of(received_)) {
      fail_delivery(received_, "did not arrive once, whole and in order");
    }
    receiver_.post_receive({});
  }
  const wire::Psn next = receiver_.next_receive_psn();
  const auto packets = static_cast<std::uint64_t>(next - next_psn_);
  next_psn_ = next;
  const std::uint64_t bytes = std::min(packets * commons_.model.fabric.mtu, size_ - placed_);
  placed_ += bytes;
  return bytes;
}

}  // namespace wv::sim
