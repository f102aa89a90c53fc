#include "warpverbs/collectives.hpp"

#include "base/fail.hpp"
#include "warpverbs/device_collectives.hpp"
#include "world/circle.hpp"

namespace wv {

void Collectives::Release::operator()(world::Circle* circle) const noexcept { delete circle; }

Collectives::Collectives(World& world, const CollectiveOptions& options)
    : circle_(new world::Circle(world, world.nic().state().shared_from_this(), options)) {}

world::Circle& Collectives::on_gpu() const {
  if (!circle_) base::fail("this Collectives has been moved from");
  if (!circle_->on_gpu()) {
    base::fail("these collectives are for a CPU thread; streams and kernels need MemoryKind::gpu");
  }
  return *circle_;
}

void Collectives::enqueue(CudaStream stream, const detail::CollectiveCall& call, Timeout timeout) {
  const world::Circle& circle = on_gpu();
  if (const Status status = detail::check_call(call); status == Status::too_large) {
    base::fail("an all-reduce takes at most {} bytes, not {} elements of {}; make several calls",
               kMaxReduceSize, call.count, call.element_size());
  } else if (status != Status::ok) {
    base::fail("an all-reduce needs pointers that are not null, and sum, min or max");
  }
  if (call.count != 0) {
    const std::size_t size = call.count * call.element_size();
    circle.nic().require_on_gpu("result", call.to, size, call.element_size());
    circle.nic().require_on_gpu("input", call.from, size, call.element_size());
  }
  const gpu::CollectiveLaunch launch{circle.state(), call, timeout};
  circle.device().launch(gpu::Kernel::collective, 1, &launch, stream);
}

Status Collectives::run(const detail::CollectiveCall& call, Timeout timeout) noexcept {
  if (!circle_) return Status::closed;
  return circle_->on_gpu() ? Status::invalid_argument : circle_->run_on_cpu(call, timeout);
}

DeviceCollectives Collectives::device() { return DeviceCollectives(on_gpu().state()); }

Status Collectives::status() const noexcept { return circle_ ? circle_->status() : Status::closed; }

}  // namespace wv
