#include "packets/ebpf_translator.hpp"

#include <cstddef>
#include <limits>

#include "base/fail.hpp"

namespace wv::packets {
namespace {

/// Collects instructions whose jumps go forward, to labels.
class Assembler {
 public:
  using Label = std::size_t;

  /// The first of `count` new labels.
  Label labels(std::size_t count) {
    jumps_to_.resize(jumps_to_.size() + count);
    return jumps_to_.size() - count;
  }

  /// The verifier refuses code that nothing leads to, so that is left out.
  void emit(int code, int to, int from = 0, int offset = 0, std::uint32_t immediate = 0) {
    if (!reachable_) return;
    ebpf_insn& step = code_.emplace_back();
    step.code = static_cast<std::uint8_t>(code);
    step.dst_reg = to & 0xf;
    step.src_reg = from & 0xf;
    step.off = static_cast<std::int16_t>(offset);
    step.imm = static_cast<std::int32_t>(immediate);
    reachable_ = code != (BPF_JMP | BPF_JA) && code != (BPF_JMP | BPF_EXIT);
  }

  void jump(Label label, int code = BPF_JMP | BPF_JA, int left = 0, int right = 0,
            std::uint32_t immediate = 0) {
    if (reachable_) jumps_to_.at(label).push_back(code_.size());
    emit(code, left, right, 0, immediate);
  }

  void place(Label label) {
    for (const std::size_t from : jumps_to_[label]) {
      const std::size_t distance = code_.size() - from - 1;
      if (distance > std::numeric_limits<std::int16_t>::max()) {
        base::fail("a filter is too long for XDP; split it into several rules");
      }
      code_[from].off = static_cast<std::int16_t>(distance);
      reachable_ = true;
    }
  }

  const std::vector<ebpf_insn>& code() const { return code_; }

 private:
  std::vector<ebpf_insn> code_;
  std::vector<std::vector<std::size_t>> jumps_to_;
  bool reachable_ = true;
};

/// Classic BPF's arithmetic and comparisons have the same numbers in eBPF. What differs is that
/// loads need their own bounds checks, and what happens on a division by zero or a long shift.
class Translator : Assembler {
 public:
  explicit Translator(const XdpTarget& target) : target_(target) {}

  std::vector<ebpf_insn> translate(const Rules& rules) {
    find_row();
    for (std::uint32_t index = 0; index < rules.size(); ++index) {
      const Rules::Rule& rule = rules.all()[index];
      matched_ = labels(1);
      missed_ = labels(1);
      filter(rule);
      place(matched_);
      count(index);
      if (rule.queues == 0) {
        leave(XDP_DROP);
      } else {
        redirect();
      }
      place(missed_);
    }
    count(rules.size());
    leave(XDP_PASS);
    return code();
  }

 private:
  // Registers that outlive a call. 0 to 5 are for results, arguments and scratch.
  static constexpr int kContext = 6, kA = 7, kX = 8, kRow = 9, kStack = 10;
  static constexpr int kTemporary = -8;  ///< On the stack, above classic BPF's sixteen words.
  static constexpr std::uint32_t kFarthest = 0xfff0;  ///< The verifier allows 16-bit offsets.
  // Older headers lack these helpers' names.
  static constexpr std::uint32_t kGetLength = 188, kLoadBytes = 189;

  static int word_at(std::uint32_t index) { return kTemporary - 4 - 4 * static_cast<int>(index); }

  void set(int to, std::uint32_t value) { emit(BPF_ALU | BPF_MOV, to, 0, 0, value); }
  void copy32(int to, int from) { emit(BPF_ALU | BPF_MOV | BPF_X, to, from); }
  void copy64(int to, int from) { emit(BPF_ALU64 | BPF_MOV | BPF_X, to, from); }
  void add(int to, int value) { emit(BPF_ALU64 | BPF_ADD, to, 0, 0, value); }
  void read(int to, int from, int offset, int size = BPF_W) {
    emit(BPF_LDX | BPF_MEM | size, to, from, offset);
  }
  void write(int offset, int from) { emit(BPF_STX | BPF_MEM | BPF_W, kStack, from, offset); }
  void call(std::uint32_t helper) { emit(BPF_JMP | BPF_CALL, 0, 0, 0, helper); }
  void name_map(int map) {
    emit(BPF_LD | BPF_DW, 1, BPF_PSEUDO_MAP_FD, 0, map);
    emit(0, 0);
  }
  void point_at_temporary(int to) {
    copy64(to, kStack);
    add(to, kTemporary);
  }
  void leave(std::uint32_t verdict) {
    set(0, verdict);
    emit(BPF_JMP | BPF_EXIT, 0);
  }

  void find_row() {
    const Label closed = labels(1);
    const Label open = labels(1);
    copy64(kContext, 1);
    read(2, kContext, offsetof(xdp_md, rx_queue_index));
    write(kTemporary, 2);
    point_at_temporary(2);
    name_map(target_.rows);
    call(BPF_FUNC_map_lookup_elem);
    jump(closed, BPF_JMP | BPF_JEQ, 0);
    copy64(kRow, 0);
    read(1, kRow, offsetof(XdpRow, is_open), BPF_DW);
    jump(open, BPF_JMP | BPF_JNE, 1);
    place(closed);
    leave(XDP_PASS);
    place(open);
  }

  void count(std::uint32_t rule) {
    set(1, 1);
    emit(BPF_STX | BPF_XADD | BPF_DW, kRow, 1,
         static_cast<int>(offsetof(XdpRow, matches) + rule * sizeof(std::uint64_t)));
  }

  void redirect() {
    name_map(target_.sockets);
    read(2, kContext, offsetof(xdp_md, rx_queue_index));
    set(3, XDP_DROP);  // If there is no socket.
    call(BPF_FUNC_redirect_map);
    emit(BPF_JMP | BPF_EXIT, 0);
  }

  void filter(const Rules::Rule& rule) {
    const Label first = labels(rule.program.size());
    set(kA, 0);
    set(kX, 0);
    for (std::size_t at = 0; at < rule.program.size(); ++at) {
      place(first + at);
      instruction(rule.program[at], first + at + 1);
    }
  }

  void instruction(const bpf_insn& step, Label next) {
    switch (BPF_CLASS(step.code)) {
      case BPF_LD:
        return load(kA, step);
      case BPF_LDX:
        return load(kX, step);
      case BPF_ST:
        return write(word_at(step.k), kA);
      case BPF_STX:
        return write(word_at(step.k), kX);
      case BPF_ALU:
        return arithmetic(step);
      case BPF_JMP:
        return branch(step, next);
      case BPF_RET:
        if (BPF_RVAL(step.code) != BPF_A) return jump(step.k != 0 ? matched_ : missed_);
        jump(matched_, BPF_JMP32 | BPF_JNE, kA);
        return jump(missed_);
      default:
        return BPF_MISCOP(step.code) == BPF_TAX ? copy32(kX, kA) : copy32(kA, kX);
    }
  }

  void load(int to, const bpf_insn& step) {
    switch (BPF_MODE(step.code)) {
      case BPF_IMM:
        return set(to, step.k);
      case BPF_MEM:
        return read(to, kStack, word_at(step.k));
      case BPF_LEN:
        return load_length(to);
      case BPF_MSH:  // The length of an IPv4 header.
        load_from_packet(to, step);
        emit(BPF_ALU | BPF_AND, to, 0, 0, 0xf);
        return emit(BPF_ALU | BPF_LSH, to, 0, 0, 2);
      default:
        return load_from_packet(to, step);
    }
  }

  void load_length(int to) {
    if (target_.in_pieces) {
      copy64(1, kContext);
      call(kGetLength);
    } else {
      read(0, kContext, offsetof(xdp_md, data_end));
      read(1, kContext, offsetof(xdp_md, data));
      emit(BPF_ALU64 | BPF_SUB | BPF_X, 0, 1);
    }
    copy32(to, 0);
  }

  /// As in classic BPF, a load past the packet's end fails the filter.
  void load_from_packet(int to, const bpf_insn& step) {
    if (step.k > kFarthest) return jump(missed_);
    const int size = BPF_SIZE(step.code);
    const int bytes = size == BPF_W ? 4 : size == BPF_H ? 2 : 1;
    set(2, step.k);
    if (BPF_MODE(step.code) == BPF_IND) {
      emit(BPF_ALU64 | BPF_ADD | BPF_X, 2, kX);
      jump(missed_, BPF_JMP | BPF_JGT, 2, 0, kFarthest);
    }
    if (target_.in_pieces) {
      copy64(1, kContext);
      point_at_temporary(3);
      set(4, bytes);
      call(kLoadBytes);
      jump(missed_, BPF_JMP32 | BPF_JNE, 0);
      read(to, kStack, kTemporary, size);
    } else {
      read(1, kContext, offsetof(xdp_md, data));
      read(3, kContext, offsetof(xdp_md, data_end));
      emit(BPF_ALU64 | BPF_ADD | BPF_X, 1, 2);
      copy64(4, 1);
      add(4, bytes);
      jump(missed_, BPF_JMP | BPF_JGT | BPF_X, 4, 3);
      read(to, 1, 0, size);
    }
    if (bytes > 1) emit(BPF_ALU | BPF_END | BPF_TO_BE, to, 0, 0, bytes * 8);
  }

  void arithmetic(const bpf_insn& step) {
    const int operation = BPF_OP(step.code);
    if (operation == BPF_NEG) return emit(BPF_ALU | BPF_NEG, kA);
    if (BPF_SRC(step.code) == BPF_K) return emit(step.code, kA, 0, 0, step.k);
    if (operation == BPF_DIV || operation == BPF_MOD) jump(missed_, BPF_JMP32 | BPF_JEQ, kX);
    if (operation == BPF_LSH || operation == BPF_RSH) {
      const Label shift = labels(1);
      jump(shift, BPF_JMP32 | BPF_JLT, kX, 0, 32);
      set(kA, 0);
      place(shift);
    }
    emit(step.code, kA, kX);
  }

  void branch(const bpf_insn& step, Label next) {
    if (BPF_OP(step.code) == BPF_JA) return jump(next + step.k);
    const bool with_x = BPF_SRC(step.code) == BPF_X;
    jump(next + step.jt, BPF_JMP32 | BPF_OP(step.code) | BPF_SRC(step.code), kA, with_x ? kX : 0,
         with_x ? 0 : step.k);
    if (step.jf != 0) jump(next + step.jf);
  }

  const XdpTarget target_;
  Label matched_ = 0;
  Label missed_ = 0;
};

}  // namespace

std::vector<ebpf_insn> translate_to_ebpf(const Rules& rules, const XdpTarget& target) {
  return Translator(target).translate(rules);
}

}  // namespace wv::packets
