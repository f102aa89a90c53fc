// Linux and libpcap both define `struct bpf_insn`. Here Linux's becomes `ebpf_insn`.
#pragma once

#define bpf_insn ebpf_insn  // NOLINT(readability-identifier-naming)
#include <linux/bpf.h>
#undef bpf_insn
