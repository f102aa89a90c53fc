// Arbitrary packets, time steps and posts into a connected queue pair with work outstanding.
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
#include "transport/queue_pair.hpp"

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

  Guarded(memory::RegionTable& regions, Access access, ProtectionDomain domain, bool on_gpu)
      : key_(regions.add({at(0), kSize, access, domain, on_gpu})),
        frozen_(access != Access::all || domain != ProtectionDomain{}) {
    std::fill_n(&bytes_[kMargin], kSize, std::byte{});
    before_ = bytes_;
  }

  std::uint64_t at(std::int64_t offset) const {
    return address_of(&bytes_[kMargin]) + static_cast<std::uint64_t>(offset);
  }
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
  std::uint32_t key_;
  bool frozen_;
};

class Target final : public wire::PacketSink {
 public:
  Target(FuzzedDataProvider& input, FakeGpu& gpu) : input_(input), gpu_(gpu) {
    gpu.attach(jobs_);
    queue_.initialize({});
    queue_.ready_to_receive({.first_psn = kFirst, .mtu = mtu_, .max_reads = number(0, 4)});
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
    require(completed_ == posted_, "all work completes");
    require(jobs_.idle() && take_staging(jobs_).size() == detail::kStagingBuffers,
            "all staging buffers come back");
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
    const auto verb = static_cast<transport::Verb>(number(0, 4));
    const transport::SendRequest request{
        .verb = verb,
        .fence = input_.ConsumeBool(),
        .has_immediate = input_.ConsumeBool(),
        .split = input_.ConsumeBool(),
        .local = buffers(verb >= transport::Verb::fetch_add ? 8 : size())};
    if (queue_.post_send(request) == Status::ok) ++posted_;
  }

  void post_receive() {
    if (queue_.post_receive({0, buffers(size())}) == Status::ok) ++posted_;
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
        .opcode = static_cast<wire::Opcode>(number(0, is_wild() ? 255 : 0x14)),
        .ack_request = input_.ConsumeBool(),
        .syndrome = {input_.ConsumeIntegral<std::uint8_t>()},
        .address = in.at(std::int64_t{number(0, 520)} * 8 - 32 + (is_wild() ? number(1, 7) : 0)),
        .key = is_wild() ? 0 : in.key(),
        .length = is_wild() ? number(0, ~0U) : size(),
        .operand = number(0, 3),
        .compare = number(0, 3)};
    if (is_wild()) headers.address = input_.ConsumeIntegral<std::uint64_t>();
    const wire::OpcodeTraits& traits = wire::traits(headers.opcode);
    const wire::Psn near = traits.is_response() ? kFirst + queue_.progress() : expected_;
    headers.psn = near + (is_wild() ? number(0, wire::Psn::kMask) : number(0, 15) - 6);

    const std::size_t fitting = traits.first && traits.last ? std::min(headers.length, mtu_) : mtu_;
    const std::size_t payload = !traits.payload ? 0 : input_.ConsumeBool() ? fitting : size();
    std::vector<std::byte> bytes(wire::packet_size(headers.opcode, payload), std::byte{0x11});
    wire::encode_headers(headers, payload, bytes);
    deliver(bytes);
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
    if (const std::optional<wire::Packet> packet = wire::parse(bytes))
      queue_.receive(*packet, now_);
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
  memory::RegionTable regions_;
  std::array<Guarded, 4> memory_{
      Guarded(regions_, Access::all, {}, false), Guarded(regions_, Access::all, {}, true),
      Guarded(regions_, Access::remote_read, {}, false), Guarded(regions_, Access::all, {1}, true)};
  std::deque<std::array<transport::Segment, 2>> lists_;
  memory::JobQueue jobs_;
  transport::CompletionQueue completions_{2048};
  transport::QueuePair queue_{{8, 8}, regions_, jobs_, completions_, completions_};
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
