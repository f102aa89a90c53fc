// Regions, windows and device memory.
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "ibverbs/adapter.hpp"
#include "ibverbs/domain.hpp"
#include "nic/roce_path.hpp"

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

namespace wv::ibverbs {
namespace {

/// Host memory that is reached only through the verbs. Like hardware's, it is copied in whole
/// words.
class DeviceMemory final : public Object, public ibv_dm {
 public:
  DeviceMemory(Context& owner, std::size_t size, std::size_t alignment)
      : Object(owner),
        ibv_dm{},
        size_(size),
        bytes_(std::aligned_alloc(alignment, (size + alignment - 1) / alignment * alignment),
               &std::free) {
    require(bytes_ != nullptr, "there is no memory left", ENOMEM);
    std::memset(bytes_.get(), 0, size);
    owner.device_memory += size;
    context = &owner.context;
    comp_mask = IBV_DM_MASK_HANDLE;
    handle = id();
    memcpy_to_dm = [](ibv_dm* to, std::uint64_t offset, const void* from, std::size_t length) {
      const int code = as<DeviceMemory>(to).check(offset, length);
      if (code == 0) std::memcpy(as<DeviceMemory>(to).at(offset), from, length);
      return code;
    };
    memcpy_from_dm = [](void* to, ibv_dm* from, std::uint64_t offset, std::size_t length) {
      const int code = as<DeviceMemory>(from).check(offset, length);
      if (code == 0) std::memcpy(to, as<DeviceMemory>(from).at(offset), length);
      return code;
    };
  }
  DeviceMemory(const DeviceMemory&) = delete;
  DeviceMemory& operator=(const DeviceMemory&) = delete;
  ~DeviceMemory() override { owner().device_memory -= size_; }

  std::size_t size() const { return size_; }
  std::byte* at(std::uint64_t offset) const {
    return static_cast<std::byte*>(bytes_.get()) + offset;
  }

 private:
  int check(std::uint64_t offset, std::size_t length) const {
    if (!memory::lies_within(offset, length, size_)) return EFAULT;
    return (offset | length) % 4 == 0 ? 0 : EINVAL;
  }

  const std::size_t size_;
  const std::unique_ptr<void, void (*)(void*)> bytes_;
};

void set_access(memory::Registration& region, unsigned flags) {
  constexpr unsigned kKnown = (IBV_ACCESS_HUGETLB * 2 - 1) | IBV_ACCESS_OPTIONAL_RANGE;
  constexpr unsigned kFlushes = 3U << 8;
  require((flags & ~(kKnown | kFlushes)) == 0, "access has unknown bits");
  require((flags & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) == 0 ||
              (flags & IBV_ACCESS_LOCAL_WRITE) != 0,
          "remote writes and atomics need IBV_ACCESS_LOCAL_WRITE");
  require((flags & (IBV_ACCESS_ON_DEMAND | kFlushes)) == 0,
          "there is no on-demand paging, and no flush", EOPNOTSUPP);
  region.access = rights_in(flags);
  region.allows_windows = (flags & IBV_ACCESS_MW_BIND) != 0;
  if ((flags & IBV_ACCESS_ZERO_BASED) != 0) region.iova = 0;
}

class Region final : public Object, public ibv_mr {
 public:
  Region(Context& owner, Domain& domain, const memory::Registration& region,
         DeviceMemory* backing = nullptr)
      : Object(owner, &Adapter::get()),
        ibv_mr{&owner.context, &domain, nullptr, region.size, id(), 0, 0},
        domain_(&domain),
        backing_(backing),
        region_(prepared(region, domain)) {
    lkey = rkey = key_ = adapter().path().add_region(region_);
  }

  bool busy() const override { return !inherited() && adapter().windows.is_bound_to(key_); }
  void retire() override { adapter().path().remove_region(key_, region_); }

  bool is_device_memory() const { return backing_.get() != nullptr; }
  const memory::Registration& registration() const { return region_; }
  Domain& domain() const { return *domain_; }

  void change(const memory::Registration& wanted, Domain& domain) {
    const memory::Registration region = prepared(wanted, domain);
    if (region.on_gpu || region_.on_gpu) {  // Only removal waits for the jobs on the old range.
      const std::uint32_t key = adapter().path().add_region(region);
      retire();
      key_ = key;
    } else {
      adapter().path().change_regions(
          [&](memory::RegionTable& regions) { key_ = regions.replace(key_, region); });
    }
    region_ = region;
    domain_ = Use(&domain);
    pd = &domain;
    length = region.size;
    lkey = rkey = key_;
  }

 private:
  memory::Registration prepared(memory::Registration region, const Domain& domain) const {
    require(region.address + region.size >= region.address, "the range wraps round");
    region.domain = domain.protection();
    const bool writable = allows(region.access, Access::local_write) || region.allows_windows;
    region.on_gpu = adapter().prepare_memory(region.address, region.size, writable);
    // Unbinding waits for the GPU's work on its own lane alone.
    if (region.on_gpu && region.allows_windows && adapter().lanes() > 1) {
      warn("memory windows in GPU memory need WARPVERBS_LANES=1");
      refuse(EOPNOTSUPP, "IBV_ACCESS_MW_BIND is asked for GPU memory, and there are several lanes");
    }
    return region;
  }

  Use<Domain> domain_;
  const Use<DeviceMemory> backing_;
  memory::Registration region_;
  std::uint32_t key_ = 0;
};

class Window final : public Object, public ibv_mw {
 public:
  Window(Context& owner, Domain& domain, ibv_mw_type kind)
      : Object(owner, &Adapter::get()),
        ibv_mw{&owner.context, &domain, 0, id(), kind},
        domain_(&domain),
        key_(adapter().windows.add(static_cast<memory::WindowType>(kind), domain.protection())) {
    rkey = key_;
    adapter().expect_windows();
  }

  void retire() override {
    // No packet is half way through it meanwhile.
    adapter().path().with_lanes_held([this] { adapter().windows.remove(key_); });
  }

 private:
  const Use<Domain> domain_;
  const std::uint32_t key_;
};

ibv_mw* allocate_window(ibv_pd* pd, ibv_mw_type type) {
  return make([=] {
    Domain& domain = checked<Domain>(pd);
    require(type == IBV_MW_TYPE_1 || type == IBV_MW_TYPE_2, "a window's type is 1 or 2");
    return domain.owner().create<Window>(domain, type);
  });
}

ibv_dm* allocate_device_memory(ibv_context* context, ibv_alloc_dm_attr* attributes) {
  return make([=] {
    Context& owner = Context::of(context);
    require(attributes->comp_mask == 0, "comp_mask has unknown bits");
    require(attributes->length != 0 && attributes->length <= kMostDeviceMemory,
            "length is not from 1 to max_dm_size");
    require(attributes->log_align_req <= 21, "log_align_req is over 21");
    require(attributes->length <= kMostDeviceMemory - owner.device_memory,
            "the context's device memory is used up", ENOMEM);
    return owner.create<DeviceMemory>(attributes->length,
                                      std::size_t{1} << std::max(attributes->log_align_req, 6U));
  });
}

ibv_mr* register_device_memory(ibv_pd* pd, ibv_dm* dm, std::uint64_t offset, std::size_t length,
                               unsigned access) {
  return make([=] {
    Domain& domain = checked<Domain>(pd);
    DeviceMemory& backing = checked<DeviceMemory>(dm, &domain.owner());
    require((access & IBV_ACCESS_ZERO_BASED) != 0, "device memory needs IBV_ACCESS_ZERO_BASED");
    require(memory::lies_within(offset, length, backing.size()), "the range is past the memory");
    memory::Registration region{reinterpret_cast<std::uint64_t>(backing.at(offset)), length};
    set_access(region, access);
    return domain.owner().create<Region>(domain, region, &backing);
  });
}

}  // namespace

void add_memory_verbs(verbs_context& table) {
  table.context.ops.alloc_mw = allocate_window;
  table.context.ops.dealloc_mw = destroy<Window>;
  table.alloc_dm = allocate_device_memory;
  table.free_dm = destroy<DeviceMemory>;
  table.reg_dm_mr = register_device_memory;
}

}  // namespace wv::ibverbs

using namespace wv::ibverbs;

WV_EXPORT ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, std::size_t length, std::uint64_t iova,
                                   unsigned access) {
  return make([=] {
    Domain& domain = checked<Domain>(pd);
    wv::memory::Registration region{
        .address = reinterpret_cast<std::uint64_t>(addr), .size = length, .iova = iova};
    require((region.address ^ iova) % ::getpagesize() == 0,
            "iova and the address differ in their offsets within a page");
    set_access(region, access);
    Region* made = domain.owner().create<Region>(domain, region);
    made->addr = addr;
    return made;
  });
}

WV_EXPORT ibv_mr* ibv_reg_mr_iova(ibv_pd* pd, void* addr, std::size_t length, std::uint64_t iova,
                                  int access) {
  return ibv_reg_mr_iova2(pd, addr, length, iova, access);
}

WV_EXPORT ibv_mr* ibv_reg_mr(ibv_pd* pd, void* addr, std::size_t length, int access) {
  return ibv_reg_mr_iova2(pd, addr, length, reinterpret_cast<std::uint64_t>(addr), access);
}

WV_EXPORT int ibv_rereg_mr(ibv_mr* mr, int flags, ibv_pd* pd, void* addr, std::size_t length,
                           int access) {
  int failure = IBV_REREG_MR_ERR_INPUT;
  const int code = call([&] {
    Region& region = checked<Region>(mr);
    const bool moves = (flags & IBV_REREG_MR_CHANGE_TRANSLATION) != 0;
    const bool changes_access = (flags & IBV_REREG_MR_CHANGE_ACCESS) != 0;
    require(!region.is_device_memory(), "device memory cannot be registered again");
    require((flags & ~IBV_REREG_MR_FLAGS_SUPPORTED) == 0, "flags has unknown bits");
    require(!moves || (addr != nullptr && length != 0), "the new range is empty");
    require(changes_access || access == 0, "access needs IBV_REREG_MR_CHANGE_ACCESS");
    failure = IBV_REREG_MR_ERR_CMD;
    require(flags != 0, "flags asks for no change");
    require(!region.busy(), "a window is bound to the region", EBUSY);
    wv::memory::Registration wanted = region.registration();
    if (moves) {
      wanted.address = reinterpret_cast<std::uint64_t>(addr);
      wanted.size = length;
      wanted.iova = wanted.address;  // As libibverbs tells the kernel.
    }
    if (changes_access) set_access(wanted, access);
    region.change(wanted, (flags & IBV_REREG_MR_CHANGE_PD) != 0
                              ? checked<Domain>(pd, &region.owner())
                              : region.domain());
    if (moves) mr->addr = addr;
  });
  return code == 0 ? 0 : failure;
}

WV_EXPORT int ibv_dereg_mr(ibv_mr* mr) { return destroy<Region>(mr); }
