// What the other drop-in libraries need of our libibverbs.so.1, beyond the verbs themselves.
// These symbols have the version WARPVERBS_PRIVATE, and may change in any release.
#pragma once

#include <infiniband/verbs.h>

extern "C" {

/// The process's queue pair 1, which is used like any other of type `IBV_QPT_UD` and starts in
/// the reset state. Returns null and sets `errno`: `EBUSY` while there is one already.
struct ibv_qp* wv_create_management_qp(struct ibv_pd* pd, struct ibv_qp_init_attr* attributes);

/// The `remote_qpn` that reaches queue pair 1 of the process which owns `peer_qp_number`. It also
/// takes the `src_qp` of a datagram from a queue pair 1, or the `qp_num` of one.
uint32_t wv_management_qp_number(uint32_t peer_qp_number);

/// The network interface behind the device. It starts the NIC, and is null if that fails.
const char* wv_interface_name(void);
}
