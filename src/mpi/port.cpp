#include "mpi/port.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

namespace wv::mpi {
namespace {

using gpu::Chute;
using gpu::Packing;

constexpr std::size_t kFirstStaging = std::size_t{4} << 20;
constexpr std::size_t kStagingAlignment = 128;

}  // namespace

std::size_t Feeder::feed(const gpu::Strided& to, std::uint32_t offset,
                         std::span<const std::byte> bytes) {
  const std::uint64_t end = detail::acquire(&chute_.placed) + Chute::kParcels;
  std::uint32_t fed = 0;
  for (; fed < bytes.size() && posted_ < end; ++posted_) {
    Chute::Parcel& parcel = chute_.parcels[posted_ % Chute::kParcels];
    const auto size =
        static_cast<std::uint32_t>(std::min<std::size_t>(bytes.size() - fed, Chute::kParcelSize));
    parcel.label = {to, {reinterpret_cast<detail::Word>(parcel.bytes), offset + fed, size}};
    std::memcpy(parcel.bytes, bytes.data() + fed, size);
    fed += size;
  }
  return fed;
}

/// A store that changes nothing would still take the line from under the kernel's reads.
void Feeder::publish(Time time) {
  const auto update = [](detail::Word& word, detail::Word value) {
    if (detail::peek(&word) != value) detail::publish(&word, value);
  };
  update(chute_.order, Chute::order_of(released_, posted_));
  update(chute_.pulse, static_cast<detail::Word>(time.time_since_epoch().count()) >> 24);
}

Port::Port(gpu::Runtime& runtime)
    : runtime_(runtime),
      shared_(*static_cast<Shared*>(device().allocate_pinned(sizeof(Shared)))),
      feeders_{Feeder(shared_.chutes[kStreamChute]), Feeder(shared_.chutes[kSideChute])} {
  add_staging(kFirstStaging);
}

Port::Staging& Port::add_staging(std::size_t size) {
  auto* bytes = static_cast<std::byte*>(device().allocate_pinned(size));
  return staging_.emplace_back(Staging{bytes, size});
}

std::byte* Port::stage(std::size_t size, std::uint64_t batch, std::uint64_t reusable) {
  size = (size + kStagingAlignment - 1) / kStagingAlignment * kStagingAlignment;
  const auto fits = [&](Staging& staging) {
    if (staging.last_batch <= reusable) staging.used = 0;
    return size <= staging.size - staging.used;
  };
  const auto found = std::find_if(staging_.begin(), staging_.end(), fits);
  Staging& staging =
      found != staging_.end() ? *found : add_staging(std::max(std::bit_ceil(size), kFirstStaging));
  staging.last_batch = batch;
  staging.used += size;
  return staging.bytes + staging.used - size;
}

void Port::launch_start(Batch& batch, std::uint64_t reusable, CudaStream stream) {
  Packing packing;
  std::uint32_t count = 0;
  const auto launch = [&] {
    const std::uint32_t blocks =
        std::clamp((packing.tiles + Packing::kTilesPerBlock - 1) / Packing::kTilesPerBlock, 1U,
                   Packing::kMostBlocks);
    device().launch(gpu::Kernel::pack, blocks, &packing, stream);
    count = packing.tiles = 0;
    return blocks;
  };
  for (const std::shared_ptr<Transfer>& send : batch.transfers) {
    if (send->role != Transfer::Role::send || !send->on_gpu) continue;
    if (count == Packing::kMostMessages) launch();
    const std::uint32_t size = send->memory.size;
    const gpu::Strided packed = gpu::Strided::dense(stage(size, batch.number, reusable), size);
    packing.tiles += (size + Packing::kTile - 1) / Packing::kTile;
    packing.end_tiles[count] = packing.tiles;
    packing.messages[count++] = {send->memory, packed.address};
    send->memory = packed;
  }
  packing.done = shared_.packed;
  packing.number = batch.number;
  batch.blocks = launch();
}

std::uint64_t Port::launch_wait(ChuteIndex chute, Duration patience, CudaStream stream) {
  const gpu::Unpacking wait{&shared_.chutes[chute], waits_[chute] + 1,
                            static_cast<detail::Word>(patience.count()), runtime_.state()};
  device().launch(gpu::Kernel::unpack, 1, &wait, stream);
  return ++waits_[chute];
}

bool Port::has_triggered(const Batch& batch) const {
  return std::all_of(shared_.packed, shared_.packed + batch.blocks, [&](const detail::Word& word) {
    return detail::acquire(&word) >= batch.number;
  });
}

std::shared_ptr<Port> PortPool::take() {
  std::unique_ptr<Port> port;
  if (const std::scoped_lock lock(mutex_); !spare_.empty()) {
    port = std::move(spare_.back());
    spare_.pop_back();
  }
  if (!port) port = std::make_unique<Port>(*runtime_);
  return {
      port.release(), [pool = shared_from_this()](Port* used) {
        std::unique_ptr<Port> owned(used);
        if (used->feeder(kStreamChute).is_abandoned() || used->feeder(kSideChute).is_abandoned()) {
          return;
        }
        const std::scoped_lock lock(pool->mutex_);
        pool->spare_.push_back(std::move(owned));
      }};
}

}  // namespace wv::mpi
