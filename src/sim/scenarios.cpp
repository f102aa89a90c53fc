#include "sim/scenarios.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

namespace wv::sim {
namespace {

constexpr std::size_t kMostSamples = 400;

std::uint64_t sum_of(const std::vector<std::uint64_t>& values) {
  return std::accumulate(values.begin(), values.end(), std::uint64_t{0});
}

/// The bytes on the wire of one message.
std::uint64_t framed_message(std::uint64_t size, std::uint32_t mtu) {
  std::uint64_t bytes = 0;
  for (std::uint64_t offset = 0; offset < size; offset += mtu) {
    const bool last = offset + mtu >= size;
    bytes += wire_size(wire::data_opcode(wire::Family::write, offset == 0, last, true),
                       last ? size - offset : mtu);
  }
  return bytes;
}

/// Bytes on the wire for each byte of a transfer.
double framing(std::uint64_t size, std::uint32_t mtu) {
  const std::uint64_t message = std::uint64_t{kPacketsPerMessage} * mtu;
  const std::uint64_t framed =
      size / message * framed_message(message, mtu) + framed_message(size % message, mtu);
  return static_cast<double>(framed) / static_cast<double>(size);
}

double jain_index(const std::vector<double>& rates) {
  const double sum = std::accumulate(rates.begin(), rates.end(), 0.0);
  const double squares = std::inner_product(rates.begin(), rates.end(), rates.begin(), 0.0);
  return squares == 0 ? 0 : sum * sum / (squares * static_cast<double>(rates.size()));
}

/// Runs a cluster and takes samples, whose step doubles whenever there are too many.
class Recorder {
 public:
  Recorder(Cluster& cluster, Instant step, std::function<void()> on_slice)
      : cluster_(cluster), step_(step), next_sample_(step), on_slice_(std::move(on_slice)) {}

  void run_until(Instant limit) {
    while (cluster_.busy() && cluster_.now() < limit) {
      cluster_.run_until(std::min({limit, next_sample_, cluster_.now() + step_ / 4}));
      const std::uint64_t deepest = cluster_.fabric().take_deepest_queue();
      for (std::uint64_t* most :
           {&deepest_in_step_, &report_.deepest_queue, &report_.deepest_queue_ever}) {
        *most = std::max(*most, deepest);
      }
      if (cluster_.now() == next_sample_) sample();
      on_slice_();
    }
  }

  void begin_measuring() {
    report_.measured_from = seconds(cluster_.now());
    report_.deepest_queue = 0;
    cluster_.fabric().take_mean_queue();
    earlier_pauses_ = cluster_.fabric().counters().pauses;
  }

  /// Everything but the rates.
  Report finish() {
    if (cluster_.now() != next_sample_ - step_) sample();
    report_.measured_until = seconds(cluster_.now());
    report_.mean_queue = cluster_.fabric().take_mean_queue();
    report_.fabric = cluster_.fabric().counters();
    report_.measured_pauses = report_.fabric.pauses - earlier_pauses_;
    report_.transport = cluster_.counters();
    return std::move(report_);
  }

 private:
  void sample() {
    std::vector<Sample>& samples = report_.samples;
    samples.push_back(
        {seconds(cluster_.now()), cluster_.delivered(), std::exchange(deepest_in_step_, 0)});
    if (samples.size() == kMostSamples) {
      for (std::size_t i = 0; i < kMostSamples; i += 2) {
        Sample& later = samples[i + 1];
        later.deepest_queue = std::max(later.deepest_queue, samples[i].deepest_queue);
        samples[i / 2] = std::move(later);
      }
      samples.resize(kMostSamples / 2);
      step_ *= 2;
    }
    next_sample_ += step_;
  }

  Cluster& cluster_;
  Instant step_;
  Instant next_sample_;
  std::function<void()> on_slice_;
  std::uint64_t deepest_in_step_ = 0;
  std::uint64_t earlier_pauses_ = 0;
  Report report_;
};

}  // namespace

Report simulate(const Model& model, const Incast& incast, const Progress& progress) {
  const FabricModel& fabric = model.fabric;
  const std::uint32_t senders = fabric.topology.hosts - 1;
  const std::uint32_t rails = fabric.topology.rails;
  const Instant start = incast.stagger * (senders - 1) + incast.warm_up;
  const Instant end = start + incast.duration;
  Cluster cluster(model, senders, senders);
  Recorder recorder(cluster, end / 250, [&] {
    if (progress) progress(seconds(cluster.now()) / seconds(end));
  });
  for (std::uint32_t sender = 0; sender < senders; ++sender) {
    recorder.run_until(incast.stagger * sender);
    cluster.start(sender, {.from = (sender + 1) * rails, .to = 0, .rails = rails}, kEndless);
  }
  recorder.run_until(start);
  recorder.begin_measuring();
  const std::vector<std::uint64_t> before = cluster.delivered();
  if (incast.receiver_pause > Duration::zero()) {
    for (std::uint32_t nic = 0; nic < rails; ++nic) {
      cluster.fabric().pause_from(nic, incast.receiver_pause);
    }
  }
  recorder.run_until(end);

  Report report = recorder.finish();
  for (std::uint32_t sender = 0; sender < senders; ++sender) {
    const auto bytes = static_cast<double>(cluster.delivered()[sender] - before[sender]);
    report.sender_goodput.push_back(bytes / seconds(incast.duration));
    report.goodput += report.sender_goodput.back();
  }
  report.capacity = rails * fabric.bottleneck.value_or(fabric.link_rate);
  report.utilization = report.goodput / report.capacity *
                       framing(std::uint64_t{kPacketsPerMessage} * fabric.mtu, fabric.mtu);
  report.fairness = jain_index(report.sender_goodput);
  return report;
}

Report simulate(const Model& model, const AllToAll& all_to_all, const Progress& progress) {
  const Topology& topology = model.fabric.topology;
  const std::uint32_t rails = all_to_all.striped ? topology.rails : 1;
  const std::uint32_t per_host = topology.rails / rails;
  const std::uint32_t endpoints = topology.hosts * per_host;
  const std::uint32_t rounds = endpoints - per_host;
  const std::uint32_t at_once = std::min(all_to_all.rounds_at_once, rounds);
  const double bytes_each = static_cast<double>(all_to_all.size) * rounds;

  std::vector<std::uint32_t> next_round(endpoints);
  std::vector<Instant> finished(endpoints);
  Cluster::OnFinish open_next;
  Cluster cluster(model, endpoints, endpoints * at_once,
                  [&open_next](std::uint32_t endpoint) { open_next(endpoint); });
  open_next = [&](std::uint32_t endpoint) {
    finished[endpoint] = cluster.now();
    if (next_round[endpoint] == rounds) return;
    const std::uint32_t round = next_round[endpoint]++;
    const std::uint32_t host = (endpoint / per_host + 1 + round / per_host) % topology.hosts;
    const std::uint32_t peer = host * per_host + (endpoint + round) % per_host;
    cluster.start(endpoint, {endpoint * rails, peer * rails, rails}, all_to_all.size);
  };
  const double capacity = rails * model.fabric.link_rate;
  const std::chrono::duration<double> ideal(bytes_each / capacity);
  Recorder recorder(cluster, std::chrono::ceil<Duration>(ideal / 200), [&] {
    if (!progress) return;
    progress(static_cast<double>(sum_of(cluster.delivered())) / bytes_each / endpoints);
  });
  for (std::uint32_t round = 0; round < at_once; ++round) {
    for (std::uint32_t endpoint = 0; endpoint < endpoints; ++endpoint) open_next(endpoint);
  }
  recorder.run_until(Instant::max());

  Report report = recorder.finish();
  for (std::uint32_t endpoint = 0; endpoint < endpoints; ++endpoint) {
    report.sender_goodput.push_back(static_cast<double>(cluster.delivered()[endpoint]) /
                                    seconds(finished[endpoint]));
  }
  report.capacity = capacity;
  report.goodput =
      static_cast<double>(sum_of(cluster.delivered())) / endpoints / report.measured_until;
  report.utilization = report.goodput / capacity * framing(all_to_all.size, model.fabric.mtu);
  report.fairness = jain_index(report.sender_goodput);
  return report;
}

}  // namespace wv::sim
