#include "verbs/regions.hpp"

#include <utility>

#include "base/fail.hpp"
#include "warpverbs/detail/copy.hpp"

namespace wv::verbs {
namespace {

/// Verbs grant no remote write without a local one. The table still refuses the local one.
int access_flags(const Device& device, Access access) {
  int flags = 0;
  if (!allows(Access::remote_read, access)) flags |= IBV_ACCESS_LOCAL_WRITE;
  if (allows(access, Access::remote_write)) flags |= IBV_ACCESS_REMOTE_WRITE;
  if (allows(access, Access::remote_read)) flags |= IBV_ACCESS_REMOTE_READ;
  if (allows(access, Access::remote_atomic) && device.has_atomics()) {
    flags |= IBV_ACCESS_REMOTE_ATOMIC;
  }
  return flags;
}

}  // namespace

Mapping map_host(const Device& device, const Domain& domain, const memory::Registration& region) {
  return {device.pin(domain, detail::at_address(region.address), region.size,
                     access_flags(device, region.access)),
          Home::host};
}

Mapping map_gpu(const Device& device, const Domain& domain, const memory::Registration& region,
                const gpu::Sharing& sharing) {
  if (!sharing.refusal.empty()) return {.how = sharing.refusal};
  const Library& library = device.library();
  const int access = access_flags(device, region.access);
  const Home home = sharing.shows_writes_in_order ? Home::ordered_gpu : Home::gpu;
  std::string dma_buf = sharing.dma_buf ? "libibverbs is too old" : "the GPU's driver exports none";
  if (sharing.dma_buf && library.reg_dmabuf_mr != nullptr) {
    if (ibv_mr* made = library.reg_dmabuf_mr(domain.handle.get(), sharing.offset, region.size,
                                             region.address, sharing.dma_buf.get(), access)) {
      return {{made, library.dereg_mr}, home, "dma-buf"};
    }
    dma_buf = base::error_text();
  }
  if (ibv_mr* made = (library.reg_mr)(domain.handle.get(), detail::at_address(region.address),
                                      region.size, access)) {
    return {{made, library.dereg_mr}, home, "nvidia-peermem"};
  }
  const std::string peermem = base::error_text();
  return {.how = fmt::format("{} takes it neither as a dma-buf ({}) nor through nvidia-peermem "
                             "({}); use NVIDIA's open kernel modules, or load nvidia-peermem",
                             device.port().device, dma_buf, peermem)};
}

void Regions::add(std::uint32_t key, Mapping mapping) {
  if (mapping.region) keys_[mapping.region->rkey] = key;
  reach_gpu_ |= mapping.region && mapping.home != Home::host;
  mappings_.emplace(key, std::move(mapping));
}

Mapping Regions::remove(std::uint32_t key) {
  auto node = mappings_.extract(key);
  if (node.empty()) return {};
  if (node.mapped().region) keys_.erase(node.mapped().region->rkey);
  return std::move(node.mapped());
}

Gather Regions::gather(const transport::Buffers& buffers, ProtectionDomain domain,
                       Access wanted) const {
  Gather gather;
  for (const transport::Segment& segment : buffers.segments) {
    gather.size += segment.size;
    if (buffers.is_inline || segment.size == 0) continue;  // To some devices, no bytes are 2 GiB.
    const auto found = mappings_.find(segment.key);
    if (found == mappings_.end() || table_.check(segment.key, domain, segment.address, segment.size,
                                                 wanted) == memory::Reach::denied) {
      gather.denied = true;
    } else if (!found->second.region || gather.count == max_segments_) {
      gather.staged = true;
    } else {
      gather.list[gather.count++] = {segment.address, segment.size, found->second.region->lkey};
      gather.on_gpu |= found->second.home != Home::host;
    }
  }
  return gather;
}

std::uint32_t Regions::key_for(std::uint64_t remote_address, std::uint32_t remote_key) const {
  if (home_of(remote_address) == Home::staged) return remote_key;
  const auto found = keys_.find(remote_key);
  return found == keys_.end() ? 0 : found->second;
}

}  // namespace wv::verbs
