// Packet rates and latency into a kernel, against recvmmsg with a copy and a launch for each batch.
// All traffic stays on a veth pair in a namespace of its own. docs/packets.md explains the figures.
#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <thread>

#include "base/system.hpp"
#include "common/flags.hpp"
#include "packets/frames.hpp"
#include "packets/veth.hpp"
#include "receivers.hpp"
#include "traffic.hpp"
#include "warpverbs/detail/ordering.hpp"
#include "warpverbs/gpus.hpp"

namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using wv::PacketSource;

constexpr double kUnlimited = 1e12;
constexpr const char* kUsage = R"(usage: packet_rates [OPTION...]   (as root)
  --senders N       sending threads, each with a queue and a flow (default: half the cores, up to 8)
  --milliseconds N  the length of a trial (default 400)
  --buffer N        MiB that Linux may hold for any receiver (default 256)
  --only PART       latency, loss-free or sustained
  --verbose         print every trial
)";

struct Plan {
  unsigned senders;
  std::chrono::milliseconds trial;
  std::uint64_t buffer;
  bool verbose;
};

struct Contender {
  const char* name;
  Setup setup;
};

struct Trial {
  double offered;    ///< Packets a second, as is the next.
  double delivered;  ///< While the senders ran.
  std::uint64_t lost;
  double receiver_cores;
  double sender_cores;
};

void enter_link(std::uint32_t frame_size, unsigned queues) {
  if (!wv::test::enter_namespace_with_veth(std::max(frame_size, 1500U), queues)) {
    wv::base::fail("cannot make a network namespace: {}; run as root", wv::base::error_text());
  }
}

std::unique_ptr<Receiver> start(Setup setup, const Plan& plan, std::uint32_t frame_size) {
  setup.senders = setup.for_latency ? 1 : plan.senders;
  setup.threads = std::min(setup.threads, setup.senders);
  setup.payload_size = frame_size - wv::test::kUdpHeaders;
  setup.buffer = setup.for_latency ? 4U << 20 : plan.buffer;
  return make_receiver(setup);
}

Trial run_trial(Traffic& traffic, Receiver& receiver, double rate, std::chrono::milliseconds time,
                bool verbose) {
  const std::uint64_t before = receiver.delivered();
  const auto counted_before = receiver.counters();
  const double cpu_before = cpu_seconds(CLOCK_PROCESS_CPUTIME_ID);
  const Traffic::Sent sent = traffic.send(rate, time);
  const double cpu = cpu_seconds(CLOCK_PROCESS_CPUTIME_ID) - cpu_before;
  const std::uint64_t in_time = receiver.delivered() - before;
  std::uint64_t in_all = in_time;
  for (std::uint64_t last = ~in_all; in_all != last && in_all != sent.packets;) {
    std::this_thread::sleep_for(30ms);
    last = std::exchange(in_all, receiver.delivered() - before);
  }
  const Trial trial{static_cast<double>(sent.packets) / sent.seconds,
                    static_cast<double>(in_time) / sent.seconds, sent.packets - in_all,
                    (cpu - sent.cpu_seconds) / sent.seconds, sent.cpu_seconds / sent.seconds};
  if (!verbose) return trial;
  fmt::print("    offered {:.3f} M/s, delivered {:.3f} M/s, lost {}", trial.offered / 1e6,
             trial.delivered / 1e6, trial.lost);
  if (const auto counted = receiver.counters()) {
    fmt::print("; the port counted {} drops, {} by its source",
               counted->dropped - counted_before->dropped,
               counted->dropped_by_source - counted_before->dropped_by_source);
  }
  fmt::print("\n");
  return trial;
}

/// The best of the trials that lost nothing, in a search by halves. It counts what was delivered
/// while the senders ran, so a backlog in a large buffer earns nothing.
double loss_free_rate(Traffic& traffic, Receiver& receiver, const Plan& plan) {
  double best = 0;
  double low = 0;
  double high = kUnlimited;
  for (int step = 0; step < 6; ++step) {
    const double rate = step == 0 ? high : step == 1 ? 0.9 * high : (low + high) / 2;
    const Trial trial = run_trial(traffic, receiver, rate, plan.trial, plan.verbose);
    if (trial.lost == 0) best = std::max(best, trial.delivered);
    if (trial.lost == 0 && step == 0) break;
    // A receiver may get faster once it is not flooded.
    if (step == 0) high = std::min(trial.offered, 1.5 * trial.delivered);
    if (step != 0) (trial.lost == 0 ? low : high) = rate;
  }
  return best;
}

void compare_loss_free(const Plan& plan, const std::vector<Contender>& contenders) {
  fmt::print("\nLoss-free rate of 64-byte frames, from {} senders\n", plan.senders);
  enter_link(64, plan.senders);
  Traffic traffic(plan.senders, 64);
  double usual = 0;
  for (const Contender& contender : contenders) {
    const auto receiver = start(contender.setup, plan, 64);
    run_trial(traffic, *receiver, kUnlimited, 50ms, false);
    const double rate = loss_free_rate(traffic, *receiver, plan);
    if (&contender == contenders.data()) usual = rate;
    fmt::print("  {:<26}{:>7.2f} M/s {:>6.2f} x\n", contender.name, rate / 1e6, rate / usual);
  }
}

void compare_sustained(const Plan& plan, const std::vector<Contender>& contenders) {
  fmt::print("\nSustained, with {} senders at full speed\n", plan.senders);
  fmt::print("  {:<26}{:>6}{:>9}{:>11}{:>8}{:>7}{:>16}{:>14}\n", "", "bytes", "offered",
             "delivered", "GB/s", "ratio", "receiver cores", "sender cores");
  for (const std::uint32_t size : {64, 1500, 9000}) {
    enter_link(size, plan.senders);
    Traffic traffic(plan.senders, size);
    double usual = 0;
    for (const Contender& contender : contenders) {
      const auto receiver = start(contender.setup, plan, size);
      run_trial(traffic, *receiver, kUnlimited, 50ms, false);
      const Trial trial = run_trial(traffic, *receiver, kUnlimited, plan.trial, plan.verbose);
      if (&contender == contenders.data()) usual = trial.delivered;
      fmt::print("  {:<26}{:>6}{:>7.2f} M{:>9.2f} M{:>8.2f}{:>7.2f}{:>16.2f}{:>14.2f}\n",
                 contender.name, size, trial.offered / 1e6, trial.delivered / 1e6,
                 trial.delivered * size / 1e9, trial.delivered / usual, trial.receiver_cores,
                 trial.sender_cores);
    }
  }
}

/// Adds microseconds, from before the sender's system call until it sees the kernel's store.
void sample_latency(Traffic& traffic, const Receiver& receiver, std::vector<double>& times) {
  constexpr std::uint32_t kWarmUps = 500;
  constexpr std::uint32_t kSamples = 2000;
  for (std::uint32_t number = 1; number <= kWarmUps + kSamples; ++number) {
    const Clock::time_point begun = Clock::now();
    traffic.send_one(number);
    while (wv::detail::acquire(receiver.latest()) != number) {
      if (Clock::now() - begun > 5s) wv::base::fail("packet {} did not reach the kernel", number);
    }
    const Clock::time_point seen = Clock::now();
    const std::chrono::duration<double, std::micro> time = seen - begun;
    if (number > kWarmUps) times.push_back(time.count());
    // Uneven, so that packets do not fall in step with a polling loop.
    while (Clock::now() < seen + 20us + number * 7919 % 10000 * 1ns) {
    }
  }
}

/// They take turns, since the cores that their threads happen to get make a difference.
void compare_latency(const Plan& plan, std::vector<Contender> contenders) {
  constexpr int kRounds = 5;
  fmt::print("\nFrom the sender's call to the kernel and back by one store, 64-byte frames\n");
  enter_link(64, 1);
  Traffic traffic(1, 64);
  std::vector<std::vector<double>> times(contenders.size());
  for (int round = 0; round < kRounds; ++round) {
    for (std::size_t i = 0; i < contenders.size(); ++i) {
      contenders[i].setup.for_latency = true;
      sample_latency(traffic, *start(contenders[i].setup, plan, 64), times[i]);
    }
  }
  const auto percentile = [&](std::size_t i, std::size_t percent) {
    return times[i][times[i].size() * percent / 100];
  };
  double usual = kUnlimited;
  for (std::size_t i = 0; i < contenders.size(); ++i) {
    std::ranges::sort(times[i]);
    if (contenders[i].setup.source == PacketSource::automatic)
      usual = std::min(usual, percentile(i, 50));
  }
  for (std::size_t i = 0; i < contenders.size(); ++i) {
    fmt::print("  {:<26}median {:>6.2f} us, p99 {:>6.2f} us {:>6.2f} x\n", contenders[i].name,
               percentile(i, 50), percentile(i, 99), percentile(i, 50) / usual);
  }
}

void run(Flags flags) {
  if (flags.has("--help")) return fmt::print("{}", kUsage);
  const auto cores = static_cast<int>(wv::base::usable_cores());
  const Plan plan{
      static_cast<unsigned>(flags.number("--senders", std::clamp(cores / 2, 1, 8), 1, 64)),
      std::chrono::milliseconds(flags.number("--milliseconds", 400, 10, 60'000)),
      static_cast<std::uint64_t>(flags.number("--buffer", 256, 1, 1024)) << 20,
      flags.has("--verbose")};
  const std::string only = flags.text("--only").value_or("");
  flags.finish();
  if (!only.empty() && only != "latency" && only != "loss-free" && only != "sustained") {
    wv::base::fail("--only takes latency, loss-free or sustained");
  }
  const wv::GpuSurvey survey = wv::survey_gpus();
  if (!survey.why_none.empty()) wv::base::fail("this needs a GPU: {}", survey.why_none);
  fmt::print("{}, {} cores\n", survey.gpus[0].name, cores);

  const Contender usual{"usual way", {}};
  const Contender xdp{"warpverbs, AF_XDP", {.source = PacketSource::xdp}};
  const Contender parsing{"the same, and parsed", {.source = PacketSource::xdp, .parses = true}};
  const Contender ring{"warpverbs, packet socket", {.source = PacketSource::packet_socket}};
  const Contender udp{"warpverbs, UDP socket", {.source = PacketSource::udp}};
  const std::vector<Contender> for_rates{
      usual, {"usual way, 4 threads", {.threads = 4}}, xdp, ring};
  if (only.empty() || only == "latency") {
    compare_latency(
        plan, {usual, {"usual way, pageable", {.is_pinned = false}}, xdp, parsing, ring, udp});
  }
  if (only.empty() || only == "loss-free") compare_loss_free(plan, for_rates);
  if (only.empty() || only == "sustained") compare_sustained(plan, for_rates);
}

}  // namespace

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  try {
    run(Flags(argc, argv));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "packet_rates: %s\n", error.what());
    return 1;
  }
}
