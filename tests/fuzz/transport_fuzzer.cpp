// Arbitrary packets, time steps and posts into a queue pair of any service with work outstanding.
// Fields are mostly drawn near the values that matter, since no fuzzer guesses a 32-bit key.
#include <fuzzer/FuzzedDataProvider.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "memory/fake_gpu.hpp"
#include "memory/window_table.hpp"
#include "transport/dcqcn.hpp"
#include "transport/early_packets.hpp"
#include "transport/queue_pair.hpp"
#include "transport/shared_receive_queue.hpp"
#include "wire/gap_report.hpp"

namespace wv::test {
namespace {

void require(bool holds, const char* promise) {
  if (holds) return;
  std::fprintf(stderr, "broken promise: %s\n", promise);
  std::abort();
}

/// A region between guard bytes. Only the guards hold `kGuard` at first, and no packet carries it.
class Guarded {
 public:
  static constexpr std::uint32_t kSize = 4096;
  static constexpr std::byte kGuard{0xa5};

  Guarded(memory::RegionTable& regions, Access access, ProtectionDomain domain, bool on_gpu,
          bool zero_based = false)
      : iova_(zero_based ? 0 : address_of(&bytes_[kMargin])),
        key_(regions.add(
            {address_of(&bytes_[kMargin]), kSize, access, domain, on_gpu, true, iova_})),
        frozen_(access != Access::all || domain != ProtectionDomain{}) {
    std::fill_n(&bytes_[kMargin], kSize, std::byte{});
    before_ = bytes_;
  }

  std::uint64_t at(std::int64_t offset) const { return iova_ + static_cast<std::uint64_t>(offset); }
  std::uint32_t key() const { return key_; }

  /// From now on nothing may write it.
  void freeze() {
    check();
    before_ = bytes_;
    frozen_ = true;
  }

  void check() const {
    const auto same = [this](std::size_t offset, std::size_t size) {
      return std::memcmp(&bytes_[offset], &before_[offset], size) == 0;
    };
    require(same(0, kMargin) && same(kMargin + kSize, kMargin), "guard bytes stay intact");
    require(!frozen_ || same(kMargin, kSize), "memory without the right is never written");
  }

 private:
  static constexpr std::size_t kMargin = 256;
  std::vector<std::byte> bytes_ = std::vector<std::byte>(kSize + 2 * kMargin, kGuard);
  std::vector<std::byte> before_;
  std::uint64_t iova_;
  std::uint32_t key_;
  bool frozen_;
};

class Target final : public wire::PacketSink {
 public:
  Target(FuzzedDataProvider& input, FakeGpu& gpu) : input_(input), gpu_(gpu) {
    gpu.attach(jobs_);
    queue_.initialize({});
    queue_.ready_to_receive({.first_psn = kFirst,
                             .mtu = mtu_,
                             .max_reads = number(0, 4),
                             .network = {.rails = rails_,
                                         .pool = selective_ ? &pool_ : nullptr,
                                         .rate_control = transport::dcqcn({})}});
    transport::SendAttributes attributes{.first_psn = kFirst,
                                         .timeout = 4,
                                         .rnr_retry = static_cast<std::uint8_t>(number(0, 7)),
                                         .max_reads = number(1, 4),
                                         .window = number(1, 32)};
    if (input.ConsumeBool()) attributes.patience = {Duration(1 << 24), Duration(1 << 26)};
    queue_.ready_to_send(attributes);
    for (int i = 0; i < 3; ++i) {
      post_send();
      post_receive();
    }
    turn();
  }

  void step() {
    switch (number(0, 15)) {
      case 0:
        return post_send();
      case 1:
        return post_receive();
      case 2:
        gpu_.serve(number(1, 40));
        return turn();
      case 3:
        now_ += Duration(std::int64_t{1} << number(0, 30));
        return turn();
      case 4:
        return number(0, 7) == 0 ? deregister() : deliver_raw();
      case 5:
        return number(0, 3) == 0 ? drain_or_resume() : turn();
      case 6:
      case 7:
        return turn();
      default:
        return deliver_formed();
    }
  }

  void finish() {
    turn();
    queue_.fail(Status::closed);
    turn();
    gpu_.serve();
    jobs_.collect();
    require(completed_ + shared_.size() == posted_, "all work completes");
    require(jobs_.idle() && take_staging(jobs_).size() == detail::kStagingBuffers,
            "all staging buffers come back");
    require(pool_.in_use() == 0, "all early packets are dropped");
    for (const Guarded& region : memory_) region.check();
  }

  bool send(const wire::Headers& headers, std::span<const std::byte> payload,
            Payload /*kind*/) override {
    const wire::OpcodeTraits& traits = wire::traits(headers.opcode);
    require(payload.size() <= mtu_ && (traits.payload || payload.empty()),
            "packets are well formed");
    // Atomics can make any one byte, but not a run of them.
    require(std::search_n(payload.begin(), payload.end(), 32, Guarded::kGuard) == payload.end(),
            "guard bytes never leave");
    require(
        wire::service_of(headers.opcode) == service_ || traits.family == wire::Family::notification,
        "packets belong to the service");
    if (traits.is_response()) {
      const bool is_nak = headers.syndrome.kind() != wire::AckKind::ack;
      if (headers.psn - expected_ >= 0 || is_nak) expected_ = headers.psn + (is_nak ? 0 : 1);
    }
    return false;
  }

 private:
  static constexpr wire::Psn kFirst{wire::Psn::kMask - 4};

  std::uint32_t number(std::uint32_t least, std::uint32_t most) {
    return input_.ConsumeIntegralInRange(least, most);
  }
  bool is_wild() { return number(0, 31) == 31; }
  Guarded& region() { return memory_[number(0, 7) == 7 ? number(2, 3) : number(0, 1)]; }

  wire::Service pick_service() {
    return input_.PickValueInArray({wire::Service::reliable, wire::Service::reliable,
                                    wire::Service::unreliable, wire::Service::datagram});
  }
  std::uint32_t window_key() { return (window_keys_[number(0, 1)] & ~0xffU) | number(0, 1); }

  void drain_or_resume() {
    const transport::State state = queue_.state();
    if (state == transport::State::ready_to_send) {
      queue_.drain(input_.ConsumeBool());
    } else if (state != transport::State::error) {
      if (queue_.drained())
        queue_.adjust({.max_peer_reads = number(0, 4), .max_reads = number(0, 4)});
      queue_.resume();
    }
  }

  const memory::Binding* binding() {
    const Guarded& in = region();
    return &bindings_.emplace_back(
        memory::Binding{.window = window_key(),
                        .tag = static_cast<std::uint8_t>(number(0, 1)),
                        .access = static_cast<Access>(15 - number(0, 15)),
                        .zero_based = number(0, 3) == 3,
                        .region = in.key(),
                        .address = in.at(number(0, 64)),
                        .size = Guarded::kSize - number(0, Guarded::kSize)});
  }

  std::uint32_t size() {
    const std::uint32_t kind = number(0, 3);
    if (kind == 3) return number(0, Guarded::kSize);
    return kind == 2 ? 8 : mtu_ * number(1, 1 + 3 * kind);
  }

  transport::Buffers buffers(std::uint32_t total) {
    const std::uint32_t first = number(0, total);
    std::array<transport::Segment, 2>& list = lists_.emplace_back();
    for (std::size_t i = 0; i < 2; ++i) {
      const Guarded& in = region();
      const std::uint32_t share = i == 0 ? first : total - first;
      list[i] = {in.at(number(0, Guarded::kSize - share + 1)), share, in.key()};
    }
    return {list};
  }

  void post_send() {
    auto verb = static_cast<transport::Verb>(number(0, 7));
    if (!supports(service_, verb) && !is_wild()) verb = transport::Verb::send;
    transport::SendRequest request{
        .verb = verb,
        .fence = input_.ConsumeBool(),
        .has_immediate = input_.ConsumeBool(),
        .split = input_.ConsumeBool(),
        .solicited = input_.ConsumeBool(),
        .invalidates = is_wild(),
        .immediate = window_key(),
        .local = buffers(verb >= transport::Verb::fetch_add ? 8 : size())};
    if (verb == transport::Verb::atomic_write) request.local = {};
    if (verb == transport::Verb::bind) request.binding = binding();
    if (queue_.post_send(request) == Status::ok) ++posted_;
  }

  void post_receive() {
    const transport::ReceiveRequest request{0, buffers(size())};
    if ((shares_ ? shared_.post(request) : queue_.post_receive(request)) == Status::ok) ++posted_;
  }

  void deregister() {
    Guarded& gone = region();
    regions_.remove(gone.key());
    gpu_.serve();
    gone.freeze();
  }

  void deliver_formed() {
    const Guarded& in = region();
    wire::Headers headers{
        .opcode = wire::in_service(static_cast<wire::Opcode>(number(0, is_wild() ? 255 : 0x1d)),
                                   service_),
        .ack_request = input_.ConsumeBool(),
        .syndrome = {input_.ConsumeIntegral<std::uint8_t>()},
        .address = in.at(std::int64_t{number(0, 520)} * 8 - 32 + (is_wild() ? number(1, 7) : 0)),
        .key = is_wild() ? 0 : in.key(),
        .length = is_wild() ? number(0, ~0U) : size(),
        .immediate = window_key(),
        .operand = number(0, 3),
        .compare = number(0, 3)};
    if (is_wild()) headers.opcode = wire::Opcode::congestion_notification;
    if (selective_ && input_.ConsumeBool()) {
      headers.syndrome = wire::Syndrome::nak(wire::NakCode::sequence_error);
      headers.message_number = wire::GapReport{number(0, 20), number(0, 20)}.message_number();
    }
    if (number(0, 3) == 3) headers.key = window_key();
    if (service_ == wire::Service::datagram && !is_wild()) headers.key = 0;
    if (service_ != wire::Service::reliable) expected_ = queue_.next_receive_psn();
    if (is_wild()) headers.address = input_.ConsumeIntegral<std::uint64_t>();
    const wire::OpcodeTraits& traits = wire::traits(headers.opcode);
    const wire::Psn near = traits.is_response() ? kFirst + queue_.progress() : expected_;
    headers.psn = near + (is_wild() ? number(0, wire::Psn::kMask) : number(0, 15) - 6);

    const std::size_t fitting = traits.first && traits.last ? std::min(headers.length, mtu_) : mtu_;
    const std::size_t payload = !traits.payload ? 0 : input_.ConsumeBool() ? fitting : size();
    std::vector<std::byte> bytes(wire::packet_size(headers.opcode, payload), std::byte{0x11});
    wire::encode_headers(headers, payload, bytes);
    const std::optional<wire::Packet> packet = wire::parse(bytes);
    if (packet && wire::Train::can_lead(*packet) && input_.ConsumeBool()) {
      return deliver_train(headers, payload);
    }
    deliver(bytes);
  }

  void deliver_train(wire::Headers headers, std::size_t payload) {
    const std::size_t stride = wire::packet_size(headers.opcode, payload);
    const std::uint32_t count = number(1, 12);
    const std::span<std::byte> space = jobs_.receive_space(count * stride);
    if (space.empty()) return;
    jobs_.received(space.size());
    std::ranges::fill(space, std::byte{0x11});
    for (std::uint32_t i = 0; i < count; ++i, headers.psn = headers.psn + 1) {
      wire::encode_headers(headers, payload, space.subspan(i * stride));
      headers.address += input_.ConsumeBool() ? payload : number(0, 64);
    }
    const wire::Packet first = *wire::parse(space.first(stride));
    wire::Train train(first, space.first(stride));
    while (train.count() < count && train.continues()) train.extend();
    require(train.count() == count, "packets that are alike form a train");
    for (std::uint32_t i = queue_.receive_train(first, train); i < count; ++i) {
      queue_.receive(*wire::parse(train.bytes(i)), now_);
    }
  }

  void deliver_raw() {
    std::vector<std::byte> bytes = input_.ConsumeBytes<std::byte>(number(0, 80));
    std::ranges::replace(bytes, Guarded::kGuard, std::byte{});
    deliver(bytes);
  }

  void deliver(std::span<const std::byte> bytes) {
    const std::span<std::byte> space = jobs_.receive_space(bytes.size());
    if (!space.empty() && input_.ConsumeBool()) {
      std::ranges::copy(bytes, space.begin());
      jobs_.received(bytes.size());
      bytes = space;
    }
    if (const std::optional<wire::Packet> packet = wire::parse(bytes)) {
      queue_.receive(*packet, now_, {number(0, rails_ - 1), is_wild()});
      queue_.receive_datagram(*packet, {});
    }
  }

  void turn() {
    jobs_.collect();
    for (int turns = 0; queue_.transmit(*this, now_) != 0; ++turns) {
      require(turns < 100, "transmitting comes to an end");
    }
    require(queue_.deadline() > now_, "a deadline that has been met moves on");
    jobs_.announce();
    jobs_.recycle();
    for (transport::Completion completion; completions_.poll(completion);) ++completed_;
  }

  FuzzedDataProvider& input_;
  FakeGpu& gpu_;
  std::uint32_t mtu_ = wire::kMinMtu << number(0, 2);
  wire::Service service_ = pick_service();
  bool selective_ = service_ == wire::Service::reliable && input_.ConsumeBool();
  std::uint32_t rails_ = selective_ ? number(1, 3) : 1;
  transport::PacketPool pool_{8};
  bool shares_ = input_.ConsumeBool();
  memory::RegionTable regions_;
  memory::WindowTable windows_;
  std::array<std::uint32_t, 2> window_keys_{windows_.add(memory::WindowType::per_domain, {}),
                                            windows_.add(memory::WindowType::per_queue, {})};
  std::deque<memory::Binding> bindings_;
  transport::SharedReceiveQueue shared_{{}, 8, 2};
  std::array<Guarded, 4> memory_{Guarded(regions_, Access::all, {}, false, input_.ConsumeBool()),
                                 Guarded(regions_, Access::all, {}, true, input_.ConsumeBool()),
                                 Guarded(regions_, Access::remote_read, {}, false),
                                 Guarded(regions_, Access::all, {1}, true)};
  std::deque<std::array<transport::Segment, 2>> lists_;
  memory::JobQueue jobs_;
  transport::CompletionQueue completions_{2048};
  transport::QueuePair queue_{{8, 8},       regions_,
                              jobs_,        completions_,
                              completions_, {service_, 2, shares_ ? &shared_ : nullptr, &windows_}};
  Time now_;
  wire::Psn expected_ = kFirst;  ///< As far as the queue pair's responses show.
  std::size_t posted_ = 0;
  std::size_t completed_ = 0;
};

}  // namespace
}  // namespace wv::test

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  // A lane is too large to make for every input, and each input leaves it with no jobs.
  static wv::test::FakeGpu gpu;
  FuzzedDataProvider input(data, size);
  wv::test::Target target(input, gpu);
  for (int steps = 0; steps < 1000 && input.remaining_bytes() != 0; ++steps) target.step();
  target.finish();
  return 0;
}
