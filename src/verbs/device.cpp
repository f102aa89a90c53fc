#include "verbs/device.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "warpverbs/limits.hpp"

namespace wv::verbs {
namespace {

std::byte* map_pages(std::size_t size) {
  void* pages = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) base::fail("cannot allocate a queue's buffers: {}", base::error_text());
  ::madvise(pages, size, MADV_DONTFORK);  // Copy-on-write would part these pages from the NIC's.
  return static_cast<std::byte*>(pages);
}

}  // namespace

Device::Device(const Library& library, Port port)
    : library_(library), port_(std::move(port)), context_(open_device(library, port_.device)) {
  if (const int error = library.query_device(context(), &limits_)) fail("ask for limits", error);
}

std::uint32_t Device::max_segments() const {
  const int for_reads = limits_.max_sge_rd > 0 ? limits_.max_sge_rd : limits_.max_sge;
  return std::min({limits_.max_sge, for_reads, static_cast<int>(kMaxSegments)});
}

std::uint32_t Device::max_reads() const { return std::clamp(limits_.max_qp_rd_atom, 1, 128); }

Domain& Device::domain(ProtectionDomain domain) {
  const std::lock_guard lock(mutex_);
  if (const auto found = domains_.find(domain.number); found != domains_.end())
    return found->second;
  Domain made{own(library_.alloc_pd(context()), library_.dealloc_pd, "make a protection domain")};
  return domains_.emplace(domain.number, std::move(made)).first->second;
}

Owned<ibv_mr> Device::pin(const Domain& domain, void* address, std::uint64_t size,
                          int access) const {
  const std::string doing = "pin " + base::format_size(size);
  return own((library_.reg_mr)(domain.handle.get(), address, size, access), library_.dereg_mr,
             doing.c_str());
}

void Device::fail(const std::string& doing, int error) const {
  std::string remedy;
  const std::optional<std::uint64_t> limit = library_.memlock();
  if (limit && (error == ENOMEM || error == EPERM || error == EAGAIN)) {
    remedy = fmt::format(
        ". Regions and queues on the verbs path are locked in memory, and this process may lock "
        "only {}. Lift the limit with `ulimit -l unlimited` (memlock in /etc/security/limits.conf, "
        "--ulimit memlock=-1 for Docker, LimitMEMLOCK for systemd), or set WARPVERBS_PATH=roce",
        base::format_size(*limit));
  }
  base::fail("cannot {} on {}: {}{}", doing, port_.device, base::error_text(error), remedy);
}

Pinned::Pinned(const Device& device, const Domain& domain, std::size_t size, int access)
    : pages_(map_pages(size), Unmap{size}),
      region_(device.pin(domain, pages_.get(), size, access)) {}

void Pinned::Unmap::operator()(std::byte* pages) const { ::munmap(pages, size); }

}  // namespace wv::verbs
