// The device, its port and their tables.
#include <endian.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdio>
#include <cstring>
#include <ctime>

#include "ibverbs/adapter.hpp"
#include "ibverbs/addressing.hpp"
#include "ibverbs/object.hpp"
#include "ibverbs/private.h"

#undef ibv_query_port

namespace wv::ibverbs {
namespace {

/// No maker has it: the low bits of its first byte mark an identifier as locally administered.
constexpr std::uint32_t kVendor = 0x027776;
constexpr std::uint8_t kLinkUp = 5;
constexpr std::uint8_t kFourLanes = 2;
constexpr std::uint8_t kTenGigabits = 4;

struct Device {
  ibv_device device{._ops = {},
                    .node_type = IBV_NODE_CA,
                    .transport_type = IBV_TRANSPORT_IB,
                    .name = "wv0",
                    .dev_name = "uverbs-wv0",
                    .dev_path = "/sys/class/infiniband_verbs/uverbs-wv0",
                    .ibdev_path = "/sys/class/infiniband/wv0"};
  std::array<void*, 32> not_a_providers{};  ///< Vendors' libraries look here for their own table.
};
constinit Device the_device;

/// The same in all the processes of a host.
__be64 guid() {
  std::array<char, 65> host{};
  ::gethostname(host.data(), host.size() - 1);
  return htobe64(std::uint64_t{kVendor} << 40 | hash_of(host) >> 24);
}

ibv_device_attr_ex describe_device() {
  ibv_device_attr_ex all{};
  ibv_device_attr& device = all.orig_attr;
  std::snprintf(device.fw_ver, sizeof device.fw_ver, "%s", WARPVERBS_VERSION);
  device.node_guid = device.sys_image_guid = guid();
  device.max_mr_size = ~std::uint64_t{0};
  device.page_size_cap = ~std::uint64_t{0xfff};
  device.vendor_id = kVendor;
  device.vendor_part_id = 1;
  device.device_cap_flags = IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_SYS_IMAGE_GUID |
                            IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_SRQ_RESIZE |
                            IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B;
  device.max_qp = device.max_mcast_qp_attach = kMaxQueues;
  device.max_qp_wr = device.max_srq_wr = kMostWorkRequests;
  device.max_sge = device.max_sge_rd = device.max_srq_sge = kMaxSegments;
  device.max_cq = device.max_pd = device.max_ah = device.max_srq = kMostObjects;
  device.max_cqe = kMostCompletions;
  device.max_mr = kMaxRegions;
  device.max_mw = memory::kMaxWindows;
  device.max_qp_rd_atom = device.max_qp_init_rd_atom = kMostReads;
  device.max_res_rd_atom = kMostReads * kMaxQueues;
  device.atomic_cap = IBV_ATOMIC_HCA;
  device.max_mcast_grp = kMostGroups;
  device.max_total_mcast_qp_attach = kMostGroups * kMaxQueues;
  device.max_pkeys = 1;
  device.local_ca_ack_delay = kShortestTimeout;
  device.phys_port_cnt = all.phys_port_cnt_ex = 1;
  all.device_cap_flags_ex = device.device_cap_flags;
  all.completion_timestamp_mask = ~std::uint64_t{0};
  all.hca_core_clock = 1'000'000;  // In kHz, so a tick is a nanosecond.
  all.max_dm_size = kMostDeviceMemory;
  return all;
}

/// The caller's structure is that of the headers that it was built with.
template <class T>
void copy_out(const T& from, void* to, std::size_t size) {
  std::memset(to, 0, size);
  std::memcpy(to, &from, std::min(size, sizeof from));
}

int query_device(ibv_context* /*context*/, const ibv_query_device_ex_input* input,
                 ibv_device_attr_ex* attributes, std::size_t size) {
  if ((input != nullptr && input->comp_mask != 0) || size < sizeof(ibv_device_attr)) return EINVAL;
  copy_out(describe_device(), attributes, size);
  return 0;
}

int query_port(ibv_context* /*context*/, std::uint8_t number, ibv_port_attr* attributes,
               std::size_t size) {
  return call([=] {
    require(number == kPort, "the only port is 1");
    ibv_port_attr port{};
    port.state = IBV_PORT_ACTIVE;
    port.max_mtu = IBV_MTU_4096;
    port.active_mtu = static_cast<ibv_mtu>(std::countr_zero(Adapter::get().mtu() / 128));
    port.gid_tbl_len = kGidTableSize;
    port.port_cap_flags = IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS;
    port.max_msg_sz = kMaxMessageSize;
    port.pkey_tbl_len = port.max_vl_num = 1;
    port.active_width = kFourLanes;
    port.active_speed = kTenGigabits;
    port.phys_state = kLinkUp;
    port.link_layer = IBV_LINK_LAYER_ETHERNET;
    port.flags = IBV_QPF_GRH_REQUIRED;
    copy_out(port, attributes, size);
  });
}

int query_clock(ibv_context* /*context*/, ibv_values_ex* values) {
  if ((values->comp_mask & ~std::uint32_t{IBV_VALUES_MASK_RAW_CLOCK}) != 0) return EINVAL;
  if (values->comp_mask == 0) return 0;
  // As hardware does, it gives the ticks whole, to be compared with those of completions.
  timespec time{};
  ::clock_gettime(CLOCK_MONOTONIC, &time);
  values->raw_clock = {0, time.tv_sec * 1'000'000'000 + time.tv_nsec};
  return 0;
}

int query_gid(std::uint32_t port, std::uint32_t index, ibv_gid_entry& entry) {
  if (port != kPort || index >= kGidTableSize) return errno = EINVAL;
  if (index >= kGids) return errno = ENODATA;
  return call([&] {
    const Adapter& adapter = Adapter::get();
    entry = {gid_of(adapter.ip()), index, kPort, IBV_GID_TYPE_ROCE_V2, adapter.interface_index()};
  });
}

}  // namespace

void add_device_verbs(verbs_context& table) {
  table.query_device_ex = query_device;
  table.query_port = query_port;
  table.query_rt_values = query_clock;
  table.context.ops._compat_query_device = ibv_query_device;
  table.context.ops._compat_query_port = ibv_query_port;
}

}  // namespace wv::ibverbs

using namespace wv::ibverbs;

WV_EXPORT ibv_device** ibv_get_device_list(int* num_devices) {
  if (num_devices != nullptr) *num_devices = 1;
  return make([] { return new ibv_device* [2] { &the_device.device, nullptr }; });
}

WV_EXPORT void ibv_free_device_list(ibv_device** list) { delete[] list; }
WV_EXPORT const char* ibv_get_device_name(ibv_device* device) { return device->name; }
WV_EXPORT __be64 ibv_get_device_guid(ibv_device* /*device*/) { return guid(); }
/// The kernel does not know the device.
WV_EXPORT int ibv_get_device_index(ibv_device* /*device*/) { return -1; }

WV_EXPORT ibv_context* ibv_open_device(ibv_device* device) {
  return make([device] {
    require(device == &the_device.device, "the device is not wv0", ENODEV);
    Adapter::get();
    return &(new Context(device))->context;
  });
}

WV_EXPORT int ibv_close_device(ibv_context* context) {
  return call([context] { delete &Context::of(context); }) == 0 ? 0 : -1;
}

WV_EXPORT const char* wv_interface_name() {
  return make([] { return Adapter::get().interface_name(); });
}

WV_EXPORT int ibv_query_device(ibv_context* /*context*/, ibv_device_attr* device_attr) {
  *device_attr = describe_device().orig_attr;
  return 0;
}

WV_EXPORT int ibv_query_port(ibv_context* context, std::uint8_t port_num,
                             _compat_ibv_port_attr* port_attr) {
  return query_port(context, port_num, reinterpret_cast<ibv_port_attr*>(port_attr),
                    offsetof(ibv_port_attr, port_cap_flags2));
}

WV_EXPORT int ibv_query_gid(ibv_context* /*context*/, std::uint8_t port_num, int index,
                            ibv_gid* gid) {
  ibv_gid_entry entry{};
  const int code = query_gid(port_num, index, entry);
  if (code != 0 && code != ENODATA) return -1;
  *gid = entry.gid;
  return 0;
}

WV_EXPORT int _ibv_query_gid_ex(ibv_context* /*context*/, std::uint32_t port_num,
                                std::uint32_t gid_index, ibv_gid_entry* entry, std::uint32_t flags,
                                std::size_t entry_size) {
  if (flags != 0 || entry_size < sizeof *entry) return EINVAL;
  return query_gid(port_num, gid_index, *entry);
}

WV_EXPORT ssize_t _ibv_query_gid_table(ibv_context* /*context*/, ibv_gid_entry* entries,
                                       std::size_t max_entries, std::uint32_t flags,
                                       std::size_t entry_size) {
  if (flags != 0 || max_entries < kGids || entry_size < sizeof *entries) return -EINVAL;
  for (std::uint32_t index = 0; index < kGids; ++index) {
    ibv_gid_entry entry{};
    if (const int code = query_gid(kPort, index, entry)) return -code;
    copy_out(entry, reinterpret_cast<std::byte*>(entries) + index * entry_size, entry_size);
  }
  return kGids;
}

/// Private to rdma-core, but its own tools call it. The type is as sysfs has it: 1 is RoCE v2.
WV_EXPORT int ibv_query_gid_type(ibv_context* /*context*/, std::uint8_t port, unsigned index,
                                 int* type) {
  ibv_gid_entry entry{};
  const int code = query_gid(port, index, entry);
  if (code != 0 && code != ENODATA) return -1;
  *type = code == 0 ? 1 : 0;
  return 0;
}

WV_EXPORT int ibv_query_pkey(ibv_context* /*context*/, std::uint8_t port_num, int index,
                             __be16* pkey) {
  if (port_num != kPort || index != 0) {
    errno = ENOENT;
    return -1;
  }
  *pkey = kDefaultPartition;
  return 0;
}

WV_EXPORT int ibv_get_pkey_index(ibv_context* /*context*/, std::uint8_t port_num, __be16 pkey) {
  if (port_num == kPort && pkey == kDefaultPartition) return 0;
  errno = ENOENT;
  return -1;
}

// Nothing is pinned, so a fork needs no preparation.
WV_EXPORT int ibv_fork_init() { return 0; }
WV_EXPORT ibv_fork_status ibv_is_fork_initialized() { return IBV_FORK_UNNEEDED; }
WV_EXPORT int ibv_dontfork_range(void* /*base*/, std::size_t /*size*/) { return 0; }
WV_EXPORT int ibv_dofork_range(void* /*base*/, std::size_t /*size*/) { return 0; }
