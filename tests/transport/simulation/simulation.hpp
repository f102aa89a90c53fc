#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <deque>

#include "transport/simulation/host.hpp"

namespace wv::test {

/// What goes wrong in a run, on top of the network's moderate faults and a slow GPU.
enum class Trouble : std::uint8_t {
  none,
  bad_request,
  deregistration,
  heavy_faults,
  cut_link,
  dead_gpu,
  cut_rails,
};

/// Halves its rate at each notification, and slowly forgets them.
class Backoff final : public transport::RateControl {
 public:
  double rate(Time now) override {
    if (now - notified_ > std::chrono::milliseconds(20)) rate_ = transport::kUnpaced;
    return rate_;
  }
  void on_sent(std::uint64_t /*bytes*/, Time /*now*/) override {}
  void on_notification(const transport::Observed& /*observed*/, Time now) override {
    rate_ = std::clamp(rate_ / 2, 5e6, 1e9);
    notified_ = now;
  }

 private:
  double rate_ = transport::kUnpaced;
  Time notified_;
};

/// Two hosts, a few connections between them and traffic both ways on each, all drawn from a seed.
class Simulation {
 public:
  Simulation(std::uint64_t seed, Trouble trouble)
      : random_(seed),
        trouble_(trouble),
        uses_gpu_(trouble == Trouble::dead_gpu || random_.chance(0.75)),
        ipv6_(random_.chance(0.5)),
        rails_(trouble == Trouble::cut_rails ? random_.pick({2U, 4U, kMaxRails})
                                             : random_.pick({1U, 1U, 1U, 3U})),
        channels_{make_channel(0), make_channel(1)},
        hosts_{Host(random_, channels_[0], channels_[1], uses_gpu_),
               Host(random_, channels_[1], channels_[0], uses_gpu_)} {
    const std::uint32_t connections = random_.pick({1U, 1U, 2U, 3U});
    for (std::uint32_t number = 0; number < connections; ++number) connect(number);
    if (trouble == Trouble::none) return;
    // Trouble with one connection must leave the others alone.
    const bool contained = trouble == Trouble::bad_request || trouble == Trouble::deregistration;
    const std::size_t troubled = trouble == Trouble::cut_rails ? 0 : contained ? 2 : flows_.size();
    for (std::size_t i = 0; i < troubled; ++i) flows_[i].allow_failure();
    if (trouble == Trouble::bad_request) flows_[0].spoil_a_request();
    trouble_at_ = Time(random_.up_to(Duration(random_.pick({200'000, 3'000'000, 30'000'000}))));
  }

  /// Throws at the first thing that the model does not allow.
  void run() {
    for (Time now; !(trouble_ == Trouble::dead_gpu && finished());) {
      const Time next = std::min({hosts_[0].next_event(), hosts_[1].next_event(), trouble_at_});
      if (next == kNever) break;
      now = std::max(now + std::chrono::microseconds(1), next);
      require(now < Time(std::chrono::seconds(30)), "the run never ends");
      if (now >= trouble_at_) make_trouble(now);
      for (Host& host : hosts_) host.step(now);
    }
    require(finished(), "requests are outstanding, and nothing is due to happen");
    for (Host& host : hosts_) host.check_all_returned();
    for (Flow& flow : flows_) flow.check_final_memory();
    require(removed_ == nullptr || unchanged_since_removal(), "a deregistered region was written");
  }

  bool failed() const { return std::ranges::any_of(flows_, &Flow::failed); }
  std::uint64_t trace() const { return channels_[0].trace() * 3 + channels_[1].trace(); }

  std::uint64_t total(std::uint64_t QueueCounters::*counter) const {
    std::uint64_t sum = 0;
    for (const Host& host : hosts_) {
      for (const Host::End& end : host.ends) sum += end.queue.counters().*counter;
    }
    return sum;
  }

 private:
  Channel make_channel(std::uint8_t from) {
    const auto address = [this](int host) {
      const std::string text = fmt::format("{}{}", ipv6_ ? "2001:db8::" : "192.0.2.", host + 1);
      return base::SocketAddress{base::IpAddress::parse(text).value_or(base::IpAddress{}),
                                 wire::kRocePort};
    };
    const double scale = trouble_ == Trouble::heavy_faults ? 10 : 1;
    const Faults faults{.drop = scale * random_.pick({0.0, 0.005, 0.03}),
                        .duplicate = scale * random_.pick({0.0, 0.01, 0.05}),
                        .reorder = scale * random_.pick({0.0, 0.01, 0.05}),
                        .corrupt = scale * random_.pick({0.0, 0.01}),
                        .latency = random_.up_to(std::chrono::microseconds(60)),
                        .longest_delay = Duration(random_.pick({300'000, 20'000'000})),
                        .mark = random_.pick({0.0, 0.0, 0.02}),
                        .crowd = random_.pick({0.0, 0.0, 0.3}),
                        .skew = random_.up_to(std::chrono::microseconds(40))};
    return {random_, faults, wire::Icrc(address(from), address(1 - from))};
  }

  void connect(std::uint32_t number) {
    const std::uint32_t mtu = wire::kMinMtu << random_.below(5);
    const bool selective = rails_ > 1 || random_.chance(0.5);
    std::array<transport::SendAttributes, 2> sends{make_attributes(), make_attributes()};
    for (std::size_t side = 0; side < 2; ++side) {
      const Workload workload{.mtu = mtu,
                              .operations = random_.pick({3U, 40U, 150U}),
                              .area = random_.pick({2 * mtu, 6 * mtu, 40'000U}),
                              .uses_gpu = uses_gpu_};
      flows_.emplace_back(random_, workload, hosts_[side].regions, hosts_[1 - side].regions);
    }
    for (std::size_t side = 0; side < 2; ++side) {
      const transport::Capacity capacity{random_.pick({1U, 7U, 64U, 200U}),
                                         random_.pick({1U, 5U, 64U})};
      Host& host = hosts_[side];
      Flow& out = flows_[std::size_t{2} * number + side];
      Flow& in = flows_[std::size_t{2} * number + 1 - side];
      transport::QueuePair& queue = host.ends.emplace_back(capacity, host, out, in).queue;
      queue.initialize({});
      queue.ready_to_receive(
          {.peer_queue = number,
           .first_psn = sends[1 - side].first_psn,
           .mtu = mtu,
           .max_reads = sends[1 - side].max_reads,
           .rnr_timer = random_.pick<std::uint8_t>({10, 14}),
           .longest_rnr_timer = random_.pick<std::uint8_t>({0, 20}),
           .network = {.rails = rails_,
                       .first_rail = random_.below(rails_),
                       .pool = selective ? &host.pool : nullptr,
                       .rate_control = [] { return std::make_unique<Backoff>(); }}});
      queue.ready_to_send(sends[side]);
    }
  }

  transport::SendAttributes make_attributes() {
    const std::uint32_t before_wrap = random_.below(random_.pick({4U, 100U, wire::Psn::kMask}));
    transport::SendAttributes attributes{
        .first_psn = wire::Psn(wire::Psn::kMask - before_wrap),
        .timeout = random_.pick<std::uint8_t>({8, 10}),
        .max_reads = random_.pick({1U, 2U, 16U, transport::kMaxReads}),
        .window = random_.pick({1U, 3U, 16U, 128U, transport::kMaxWindow})};
    // Retry counts put no limit on a wait for a GPU.
    if (trouble_ == Trouble::dead_gpu || rails_ > 1 || random_.chance(0.5)) {
      attributes.patience = {.silence = std::chrono::milliseconds(200),
                             .stall = std::chrono::milliseconds(1200)};
    }
    return attributes;
  }

  void make_trouble(Time now) {
    trouble_at_ = kNever;
    const std::uint32_t side = random_.below(2);
    if (trouble_ == Trouble::cut_link) channels_[side].cut();
    if (trouble_ == Trouble::cut_rails) {
      // Any but one, in one direction or in both.
      const std::uint32_t rails =
          random_.pick({~0U, random_.below(256)}) & ~(1U << random_.below(rails_));
      channels_[side].cut(rails);
      if (random_.chance(0.5)) channels_[1 - side].cut(rails);
    }
    if (trouble_ == Trouble::dead_gpu) hosts_[side].kill_gpu();
    if (trouble_ == Trouble::deregistration) {
      Script& script = flows_[0].script();
      removed_ = &(side == 0 ? script.source : script.target)[random_.below(2)];
      hosts_[side].deregister(*removed_, now);
      at_removal_ = removed_->bytes;
    }
  }

  /// The flow itself wipes the buffers that it has checked.
  bool unchanged_since_removal() const {
    return std::ranges::equal(removed_->bytes, at_removal_, [](std::byte now, std::byte then) {
      return now == then || now == std::byte{};
    });
  }

  bool finished() const { return std::ranges::all_of(flows_, &Flow::finished); }

  Random random_;
  Trouble trouble_;
  bool uses_gpu_;
  bool ipv6_;
  std::uint32_t rails_;
  std::deque<Flow> flows_;
  std::array<Channel, 2> channels_;
  std::array<Host, 2> hosts_;
  Time trouble_at_ = kNever;
  const Arena* removed_ = nullptr;
  Bytes at_removal_;
};

}  // namespace wv::test
