// NOLINTBEGIN(*-owning-memory, *-static-cast-downcast): the interface is C's.
#include "verbs/mock.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <memory>
#include <utility>

#include "base/ip_address.hpp"
#include "verbs/mock_fabric.hpp"
#include "warpverbs/detail/copy.hpp"

namespace wv::test {
namespace {

using mock::CompletionQueue;
using mock::QueuePair;

std::unique_ptr<mock::Fabric> fabric;  // NOLINT(*-non-const-global-variables)

/// Runs a function of the table under the lock.
template <auto Function>
constexpr auto kLocked = [](auto... arguments) {
  const std::lock_guard lock(fabric->mutex);
  return Function(arguments...);
};

std::nullptr_t refuse(int error) {
  errno = error;
  return nullptr;
}

mock::Context& owner_of(ibv_context* context) {
  return static_cast<mock::Context&>(*verbs_get_ctx(context));
}

int post_send(ibv_qp* handle, ibv_send_wr* first, ibv_send_wr** /*refused*/) {
  auto& pair = static_cast<QueuePair&>(*handle);
  for (const ibv_send_wr* each = first; each != nullptr; each = each->next) {
    if (pair.state < IBV_QPS_RTS || std::cmp_greater(each->num_sge, pair.limits.max_send_sge))
      return EINVAL;
    if (pair.sends.size() + pair.unreported == pair.limits.max_send_wr) return ENOMEM;
    pair.sends.push_back({*each, {each->sg_list, each->sg_list + each->num_sge}});
  }
  fabric->run(pair);
  return 0;
}

int post_receive(ibv_qp* handle, ibv_recv_wr* request, ibv_recv_wr** /*refused*/) {
  auto& pair = static_cast<QueuePair&>(*handle);
  if (pair.receives.size() == pair.limits.max_recv_wr) return ENOMEM;
  pair.receives.push_back({{}, {request->sg_list, request->sg_list + request->num_sge}});
  pair.receives.back().send.wr_id = request->wr_id;
  for (auto& [number, each] : fabric->pairs) fabric->run(each);
  return 0;
}

int poll(ibv_cq* handle, int most, ibv_wc* found) {
  std::deque<ibv_wc>& entries = static_cast<CompletionQueue&>(*handle).entries;
  int count = 0;
  for (; count < most && !entries.empty(); entries.pop_front()) found[count++] = entries.front();
  return count;
}

int arm(ibv_cq* handle, int /*solicited*/) {
  static_cast<CompletionQueue&>(*handle).armed = true;
  return 0;
}

int query_port(ibv_context* context, std::uint8_t number, ibv_port_attr* to, std::size_t /*size*/) {
  const MockDevice& device = *owner_of(context).device;
  const MockPort& port = device.ports.at(number - 1);
  to->state = port.state;
  to->active_mtu = port.mtu;
  to->gid_tbl_len = static_cast<int>(port.gids.size());
  to->max_msg_sz = device.max_message;
  to->lid = port.lid;
  to->active_width = 2;
  to->active_speed = port.speed;
  to->link_layer = port.lid == 0 ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND;
  to->flags = port.requires_gid ? IBV_QPF_GRH_REQUIRED : 0;
  return 0;
}

int query_gid(ibv_context* context, std::uint32_t port, std::uint32_t index, ibv_gid_entry* to,
              std::uint32_t /*flags*/, std::size_t /*size*/) {
  const MockGid& gid = owner_of(context).device->ports.at(port - 1).gids.at(index);
  const auto address = base::IpAddress::parse(gid.address);
  if (!address) return ENODATA;
  std::memcpy(&to->gid, address->bytes.data(), sizeof to->gid);
  to->gid_type = gid.type;
  return 0;
}

int query_device(ibv_context* context, ibv_device_attr* to) {
  const MockDevice& device = *owner_of(context).device;
  to->max_sge = to->max_sge_rd = 8;
  to->max_cqe = 4000;
  to->max_qp_rd_atom = to->max_qp_init_rd_atom = 16;
  to->atomic_cap = device.has_atomics ? IBV_ATOMIC_HCA : IBV_ATOMIC_NONE;
  to->phys_port_cnt = static_cast<std::uint8_t>(device.ports.size());
  return 0;
}

ibv_context* open_device(ibv_device* device) {
  auto* made = new mock::Context{};
  made->device = &fabric->host.devices.at(device - fabric->devices.data());
  made->sz = sizeof(verbs_context);
  made->query_port = query_port;
  made->context.abi_compat = __VERBS_ABI_IS_EXTENDED;
  made->context.ops.post_send = kLocked<post_send>;
  made->context.ops.post_recv = kLocked<post_receive>;
  made->context.ops.poll_cq = kLocked<poll>;
  made->context.ops.req_notify_cq = kLocked<arm>;
  return &made->context;
}

ibv_mr* add_region(ibv_pd* domain, std::uint64_t address, std::size_t size, int access,
                   bool on_gpu) {
  const std::uint32_t key = (++fabric->last_number) << 8;
  mock::Region& region = fabric->regions[key] = {
      {domain->context, domain, detail::at_address(address), size, 0, key, key + 1},
      access,
      on_gpu};
  fabric->pinned += on_gpu ? 0 : size;
  return &region;
}

ibv_mr* register_memory(ibv_pd* domain, void* pointer, std::size_t size, int access) {
  const auto address = reinterpret_cast<std::uint64_t>(pointer);
  const MockHost& host = fabric->host;
  const bool on_gpu = !fabric->gpu_addresses.extract(address).empty();
  const bool written = (access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) != 0;
  if (size == 0 || (written && (access & IBV_ACCESS_LOCAL_WRITE) == 0)) return refuse(EINVAL);
  if (on_gpu) fabric->record.gpu_registrations.emplace_back("peermem");
  if (on_gpu && !host.has_peermem) return refuse(EFAULT);
  if (!on_gpu && host.memlock && fabric->pinned + size > *host.memlock) return refuse(ENOMEM);
  return add_region(domain, address, size, access, on_gpu);
}

ibv_mr* register_dma_buf(ibv_pd* domain, std::uint64_t offset, std::size_t size,
                         std::uint64_t address, int descriptor, int access) {
  fabric->record.gpu_registrations.emplace_back("dma-buf");
  if (!fabric->host.takes_dma_buf) return refuse(EOPNOTSUPP);
  if (::fcntl(descriptor, F_GETFD) < 0 || offset % 4096 != address % 4096) return refuse(EINVAL);
  fabric->gpu_addresses.extract(address);
  return add_region(domain, address, size, access, true);
}

int deregister(ibv_mr* handle) {
  fabric->settle();
  fabric->pinned -= static_cast<mock::Region*>(handle)->on_gpu ? 0 : handle->length;
  fabric->regions.erase(std::uint32_t{handle->lkey});
  return 0;
}

ibv_qp* create_pair(ibv_pd* domain, ibv_qp_init_attr* wanted) {
  if (wanted->cap.max_inline_data > 64 || wanted->cap.max_send_sge > 8) return refuse(EINVAL);
  QueuePair& pair = fabric->pairs[++fabric->last_number];
  pair.context = domain->context;
  pair.pd = domain;
  pair.send_cq = wanted->send_cq;
  pair.recv_cq = wanted->recv_cq;
  pair.qp_num = fabric->last_number;
  pair.limits = wanted->cap;
  return &pair;
}

int modify_pair(ibv_qp* handle, ibv_qp_attr* to, int /*mask*/) {
  auto& pair = static_cast<QueuePair&>(*handle);
  if (to->qp_state != IBV_QPS_ERR && to->qp_state != pair.state + 1) return EINVAL;
  pair.state = to->qp_state;
  if (pair.state == IBV_QPS_INIT)
    pair.port = &owner_of(pair.context).device->ports.at(to->port_num - 1);
  if (pair.state == IBV_QPS_RTR) fabric->record.routes.push_back(pair.route = *to);
  if (pair.state == IBV_QPS_RTS) pair.route.sq_psn = to->sq_psn;
  for (auto& [number, each] : fabric->pairs) fabric->run(each);
  return 0;
}

int destroy_pair(ibv_qp* handle) {
  fabric->pairs.erase(std::uint32_t{handle->qp_num});
  return 0;
}

template <class Object>
int release(Object* object) {
  delete object;
  return 0;
}

void add_completions(verbs::Library& table) {
  table.create_comp_channel = [](ibv_context* context) -> ibv_comp_channel* {
    std::array<int, 2> ends{};
    return ::pipe2(ends.data(), O_CLOEXEC) == 0 ? new ibv_comp_channel{context, ends[0], ends[1]}
                                                : nullptr;
  };
  table.destroy_comp_channel = [](ibv_comp_channel* channel) {
    ::close(channel->fd);
    ::close(channel->refcnt);
    return release(channel);
  };
  table.create_cq = [](ibv_context* context, int size, void*, ibv_comp_channel* channel,
                       int) -> ibv_cq* {
    auto* queue = new CompletionQueue{};
    queue->context = context;
    queue->channel = channel;
    queue->cqe = size;
    return queue;
  };
  table.destroy_cq = [](ibv_cq* queue) { return release(static_cast<CompletionQueue*>(queue)); };
  table.get_cq_event = [](ibv_comp_channel* channel, ibv_cq** queue, void**) {
    return ::read(channel->fd, static_cast<void*>(queue), sizeof(void*)) > 0 ? 0 : -1;
  };
  table.ack_cq_events = [](ibv_cq*, unsigned) {};
}

}  // namespace

MockVerbs::MockVerbs(MockHost host) {
  fabric = std::make_unique<mock::Fabric>();
  for (const MockDevice& each : host.devices) {
    ibv_device& device = fabric->devices.emplace_back();
    each.name.copy(device.name, sizeof device.name - 1);
    each.folder.copy(device.ibdev_path, sizeof device.ibdev_path - 1);
  }
  library_.sysfs = host.sysfs;
  fabric->host = std::move(host);
  library_.memlock = [] { return fabric->host.memlock; };
  library_.get_device_list = [](int* count) {
    *count = static_cast<int>(fabric->devices.size());
    auto** list = new ibv_device*[*count];
    for (int i = 0; i < *count; ++i) list[i] = &fabric->devices[i];
    return list;
  };
  library_.free_device_list = [](ibv_device** list) { delete[] list; };
  library_.open_device = open_device;
  library_.close_device = [](ibv_context* context) { return release(&owner_of(context)); };
  library_.query_device = query_device;
  library_.query_gid = query_gid;
  library_.alloc_pd = [](ibv_context* context) { return new ibv_pd{context, 0}; };
  library_.dealloc_pd = release<ibv_pd>;
  library_.reg_mr = kLocked<register_memory>;
  library_.reg_dmabuf_mr = kLocked<register_dma_buf>;
  library_.dereg_mr = kLocked<deregister>;
  library_.create_qp = kLocked<create_pair>;
  library_.modify_qp = kLocked<modify_pair>;
  library_.destroy_qp = kLocked<destroy_pair>;
  add_completions(library_);
  verbs::substitute(&library_);
}

MockVerbs::~MockVerbs() {
  verbs::substitute(nullptr);
  fabric.reset();
}

void MockVerbs::mark_gpu(std::uint64_t address) {
  const std::lock_guard lock(fabric->mutex);
  fabric->gpu_addresses.insert(address);
}

void MockVerbs::settle() {
  const std::lock_guard lock(fabric->mutex);
  fabric->settle();
}

MockRecord MockVerbs::record() {
  const std::lock_guard lock(fabric->mutex);
  return fabric->record;
}

}  // namespace wv::test
// NOLINTEND(*-owning-memory, *-static-cast-downcast)
