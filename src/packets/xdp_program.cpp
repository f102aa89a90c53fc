#include "packets/xdp_program.hpp"

#include <linux/if_link.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>

#include "warpverbs/detail/ordering.hpp"

namespace wv::packets {
namespace {

/// `fill` sets the attributes. Linux wants all the others zero.
template <class Fill>
int call_bpf(bpf_cmd command, const Fill& fill) {
  bpf_attr attributes;
  std::memset(&attributes, 0, sizeof attributes);
  fill(attributes);
  return static_cast<int>(::syscall(SYS_bpf, command, &attributes, sizeof attributes));
}

[[noreturn]] void refuse_xdp(const std::string& doing, const char* remedy) {
  const int error = errno;
  if (error == EPERM || error == EACCES) {
    remedy =
        "run as root, or after `sudo setcap "
        "cap_net_raw,cap_net_admin,cap_bpf,cap_perfmon,cap_ipc_lock+ep PROGRAM`";
  }
  base::fail("cannot {}: {}; {}", doing, base::error_text(error), remedy);
}

base::FileDescriptor make_map(bpf_map_type type, std::uint32_t value_size, std::uint32_t entries) {
  base::FileDescriptor map(call_bpf(BPF_MAP_CREATE, [&](bpf_attr& attributes) {
    attributes.map_type = type;
    attributes.key_size = sizeof(std::uint32_t);
    attributes.value_size = value_size;
    attributes.max_entries = entries;
    if (type == BPF_MAP_TYPE_ARRAY) attributes.map_flags = BPF_F_MMAPABLE;
  }));
  if (!map) refuse_xdp("make an XDP map", "AF_XDP needs Linux 5.9, with CONFIG_XDP_SOCKETS");
  return map;
}

}  // namespace

XdpProgram::XdpProgram(const Rules& rules, std::uint32_t receive_queues, bool in_pieces)
    : rules_(rules.size()),
      row_map_(make_map(BPF_MAP_TYPE_ARRAY, sizeof(XdpRow), receive_queues)),
      socket_map_(make_map(BPF_MAP_TYPE_XSKMAP, sizeof(int), receive_queues)),
      mapping_(map_memory(sizeof(XdpRow) * receive_queues, row_map_.get())),
      rows_(reinterpret_cast<XdpRow*>(mapping_.get()), receive_queues) {
  constexpr std::uint32_t kHasFragments = 1U << 5;  // BPF_F_XDP_HAS_FRAGS
  const std::vector<ebpf_insn> code =
      translate_to_ebpf(rules, {row_map_.get(), socket_map_.get(), in_pieces});
  program_ = base::FileDescriptor(call_bpf(BPF_PROG_LOAD, [&](bpf_attr& attributes) {
    attributes.prog_type = BPF_PROG_TYPE_XDP;
    attributes.expected_attach_type = BPF_XDP;
    attributes.insns = reinterpret_cast<std::uint64_t>(code.data());
    attributes.insn_cnt = static_cast<std::uint32_t>(code.size());
    attributes.license = reinterpret_cast<std::uint64_t>("");
    attributes.prog_flags = in_pieces ? kHasFragments : 0;
    std::string_view("warpverbs").copy(attributes.prog_name, BPF_OBJ_NAME_LEN - 1);
  }));
  if (!program_) {
    refuse_xdp("load the rules as an XDP program",
               "use fewer or shorter filters, or for jumbo frames Linux 6.6");
  }
}

bool XdpProgram::attach(const Interface& interface) {
  for (const std::uint32_t mode : {XDP_FLAGS_DRV_MODE, XDP_FLAGS_SKB_MODE}) {
    link_ = base::FileDescriptor(call_bpf(BPF_LINK_CREATE, [&](bpf_attr& attributes) {
      attributes.link_create.prog_fd = program_.get();
      attributes.link_create.target_ifindex = interface.index;
      attributes.link_create.attach_type = BPF_XDP;
      attributes.link_create.flags = mode;
    }));
    if (link_) return mode == XDP_FLAGS_DRV_MODE;
  }
  refuse_xdp("attach an XDP program to " + interface.name,
             errno == EBUSY || errno == EEXIST
                 ? "an interface takes only one, so end the other (`ip link` shows it)"
                 : "AF_XDP needs Linux 5.9");
}

void XdpProgram::detach() {
  if (!link_) return;
  // Closing is not enough while a child that has yet to exec has the descriptor.
  call_bpf(BPF_LINK_DETACH,
           [&](bpf_attr& attributes) { attributes.link_detach.link_fd = link_.get(); });
  link_ = {};
}

void XdpProgram::add_socket(std::uint32_t receive_queue, int socket) {
  const int result = call_bpf(BPF_MAP_UPDATE_ELEM, [&](bpf_attr& attributes) {
    attributes.map_fd = socket_map_.get();
    attributes.key = reinterpret_cast<std::uint64_t>(&receive_queue);
    attributes.value = reinterpret_cast<std::uint64_t>(&socket);
  });
  if (result != 0) refuse_xdp("give the XDP program a socket", "use a packet socket");
}

void XdpProgram::set_open(bool open) {
  for (XdpRow& row : rows_) detail::publish(&row.is_open, open ? 1 : 0);
}

std::vector<std::uint64_t> XdpProgram::matches(std::size_t first_queue) const {
  std::vector<std::uint64_t> sums(rules_ + 1);
  for (const XdpRow& row : rows_.subspan(first_queue)) {
    for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += detail::peek(&row.matches[i]);
  }
  return sums;
}

}  // namespace wv::packets
