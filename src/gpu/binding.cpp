#include "gpu/binding.hpp"

namespace wv::gpu {

Binding::~Binding() {
  for (const std::uint32_t index : lanes_) runtime_->give_back_lane(index);
}

void Binding::attach(nic::Path& path) {
  std::vector<nic::GpuLane> lanes;
  for (std::uint32_t left = path.info().lanes; left != 0; --left) {
    lanes_.push_back(runtime_->take_lane());
    lanes.push_back(runtime_->lane(lanes_.back()));
  }
  path.attach(lanes);
}

Handle::Handle(const Binding& binding, nic::PathQueue& queue, const QueueOptions& options,
               const Settings& settings)
    : runtime_(binding.runtime()) {
  const QueueInfo info = queue.info();
  const std::uint32_t lane = binding.lane_index(info.lane);
  const nic::KernelPort port = runtime_.take_port(options.receive_depth);
  const Duration timeout = nic::timeout_of(options, settings);
  const Duration verdict =
      timeout + 2 * nic::peer_timeout_of(options, settings) + std::chrono::seconds(1);
  handle_ = {.gpu = runtime_.state(),
             .gpu_host = runtime_.host(),
             .lane_host = runtime_.lane(lane).host,
             .host = port.host,
             .state = port.state,
             .timeout = static_cast<std::uint64_t>(timeout.count()),
             .room_timeout = static_cast<std::uint64_t>(verdict.count()),
             .lane = lane,
             .number = info.number,
             .depth = options.depth,
             .receive_depth = options.receive_depth};
  queue.attach(port);
}

Handle::~Handle() { runtime_.give_back_port({handle_.host, handle_.state}, handle_.receive_depth); }

}  // namespace wv::gpu
