// Calls that exist only so that programs which link them can load. Each fails with EOPNOTSUPP.
#include <cerrno>

// All of them return -1, as an int or wider, and callers clean up their own arguments.
extern "C" long wv_unsupported() {
  errno = EOPNOTSUPP;
  return -1;
}

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define WV_UNSUPPORTED(name) extern "C" long name() __attribute__((alias("wv_unsupported")));

WV_UNSUPPORTED(rsocket)
WV_UNSUPPORTED(rbind)
WV_UNSUPPORTED(rlisten)
WV_UNSUPPORTED(raccept)
WV_UNSUPPORTED(rconnect)
WV_UNSUPPORTED(rshutdown)
WV_UNSUPPORTED(rclose)
WV_UNSUPPORTED(rrecv)
WV_UNSUPPORTED(rrecvfrom)
WV_UNSUPPORTED(rrecvmsg)
WV_UNSUPPORTED(rsend)
WV_UNSUPPORTED(rsendto)
WV_UNSUPPORTED(rsendmsg)
WV_UNSUPPORTED(rread)
WV_UNSUPPORTED(rreadv)
WV_UNSUPPORTED(rwrite)
WV_UNSUPPORTED(rwritev)
WV_UNSUPPORTED(rpoll)
WV_UNSUPPORTED(rselect)
WV_UNSUPPORTED(rgetpeername)
WV_UNSUPPORTED(rgetsockname)
WV_UNSUPPORTED(rsetsockopt)
WV_UNSUPPORTED(rgetsockopt)
WV_UNSUPPORTED(rfcntl)
WV_UNSUPPORTED(riomap)
WV_UNSUPPORTED(riounmap)
WV_UNSUPPORTED(riowrite)
WV_UNSUPPORTED(repoll_create)
WV_UNSUPPORTED(repoll_ctl)
WV_UNSUPPORTED(repoll_wait)
WV_UNSUPPORTED(rdma_query_addrinfo)
WV_UNSUPPORTED(rdma_resolve_addrinfo)
WV_UNSUPPORTED(rdma_write_cm_event)
