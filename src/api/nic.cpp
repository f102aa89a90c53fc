#include "warpverbs/nic.hpp"

#include <utility>

#include "api/make_nic.hpp"
#include "api/state.hpp"
#include "base/fail.hpp"
#include "memory/host_range.hpp"

namespace wv {
namespace {

void validate(const QueueOptions& options) {
  for (const auto& [name, depth] :
       {std::pair("depth", options.depth), std::pair("receive_depth", options.receive_depth)}) {
    if (depth == 0 || depth > kMaxQueueDepth) {
      base::fail("a queue's {} is {}; use 1 to {}", name, depth, kMaxQueueDepth);
    }
  }
  constexpr std::uint64_t kLeast = 1'000'000;
  for (const auto& [name, time] :
       {std::pair("timeout", options.timeout), std::pair("peer_timeout", options.peer_timeout)}) {
    if (time.nanoseconds_or(kLeast) < kLeast) {
      base::fail("a queue's {} must be 1 ms or more; a single wait can be given a shorter one",
                 name);
    }
  }
}

}  // namespace

struct api::NicMaker {
  static Nic from(std::shared_ptr<NicState> state) { return Nic(std::move(state)); }
};

Nic api::make_nic(const Settings& settings, std::shared_ptr<gpu::Platform> platform,
                  std::string why_not_verbs) {
  return NicMaker::from(
      std::make_shared<NicState>(settings, std::move(platform), std::move(why_not_verbs)));
}

Nic::Nic(const Settings& settings) : Nic(api::make_nic(settings, gpu::cuda_platform())) {}

Nic::Nic(std::shared_ptr<api::NicState> state) : state_(std::move(state)) {}

api::NicState& Nic::state() const {
  if (!state_) base::fail("this Nic has been moved from");
  return *state_;
}

Region Nic::register_memory(void* address, std::uint64_t size, Access access,
                            ProtectionDomain domain) {
  api::NicState& nic = state();
  nic.require_domain(domain);
  const auto start = reinterpret_cast<std::uint64_t>(address);
  const gpu::Location location = nic.platform().locate(start, size);
  const bool on_gpu = location.kind == MemoryKind::gpu;
  if (on_gpu) {
    nic.bind(location.ordinal);
  } else {
    memory::require_mapped(start, size, !allows(Access::remote_read, access));
  }
  auto state = std::make_unique<api::RegionState>(
      api::RegionState{state_, {start, size, access, domain, on_gpu}, {}});
  const std::uint32_t key = nic.local() != nullptr && location.kind != MemoryKind::host
                                ? nic.local()->add_region(state->registration, location.ordinal)
                                : nic.path().add_region(state->registration);
  state->exposure = nic.path().exposure(key, state->registration);
  state->span = Span(start, size, key, location.kind, state->exposure.gpu_direct);
  Region region;
  region.state_.reset(state.release());
  return region;
}

ProtectionDomain Nic::create_domain() { return state().create_domain(); }

Queue Nic::create_queue(const QueueOptions& options) {
  validate(options);
  state().require_domain(options.domain);
  Queue queue;
  queue.state_.reset(
      new api::QueueState{state_, options, {}, {}, state().path().create_queue(options)});
  if (local::Service* service = state().local()) {
    queue.state_->member.emplace(*service, *queue.state_->queue, options.domain);
  }
  return queue;
}

const Settings& Nic::settings() const { return state().settings(); }

NicInfo Nic::info() const {
  NicInfo info = state().path().info();
  if (const gpu::Binding* binding = state().binding()) info.gpu = binding->runtime().ordinal();
  return info;
}

NicCounters Nic::counters() const {
  NicCounters counters = state().path().counters();
  if (const gpu::Binding* binding = state().binding()) {
    counters.mover_launches = binding->runtime().mover_launches();
  }
  return counters;
}

std::vector<WaitReport> Nic::wait_reports() const { return state().path().wait_reports(); }

}  // namespace wv
