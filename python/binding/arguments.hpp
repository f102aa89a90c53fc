// Python's arguments as the library's. Whatever the library would refuse raises here, by name, and
// before it can fail a queue.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "call.hpp"
#include "objects.hpp"
#include "settings.hpp"

namespace wv::python {

/// The first field of a step. Python's `Kind` has the same numbers, and operations have their
/// `OperationKind`.
enum class Kind : std::uint8_t {
  receive = 6,
  wait_signal,
  consume,
  wait_all,
  wait_receives,
  wait_receive,
  wait_sources,
  set,
  add,
};

inline nb::handle field(const nb::tuple& step, Py_ssize_t index) {
  PyObject* item = PyTuple_GetItem(step.ptr(), index);
  if (item == nullptr) throw nb::python_error();
  return item;
}
inline Kind kind_of(const nb::tuple& step) { return Kind{nb::cast<std::uint8_t>(field(step, 0))}; }

std::uint64_t count_from(nb::handle value, const char* name, std::uint64_t most = UINT64_MAX);
const RemoteSpan& remote_from(nb::handle value, const char* name);
/// Raises a `ValueError` for an operation whose target is too short.
[[noreturn]] void raise_too_short(const Operation& operation);
/// From `then_add` and `then_set`.
Extras signal_from(nb::handle then_add, nb::handle then_set);

/// Of the local memory.
inline Role role_in(OperationKind kind) {
  return kind == OperationKind::write || kind == OperationKind::send ? Role::source : Role::target;
}

/// It must be of that NIC. The call uses its owner.
const Memory& memory_from(Call& call, nb::handle value, const Handle& nic, Role role);
/// The same, from a span or a registered array.
Memory span_from(Call& call, nb::handle value, const Handle& nic, Role role);
Signal signal_in(const Memory& memory);

/// The local side of a step: nothing, a span or array, a list of those, or a short source that is
/// not registered.
struct Local {
  Local(Call& call, nb::handle value, const Handle& nic, Role role);
  Local(const Local&) = delete;
  Local& operator=(const Local&) = delete;

  std::span<const Memory* const> parts() const { return std::span(memories).first(count); }
  /// For where a list will not do.
  Span only() const;
  bool on_gpu() const;

  std::array<const Memory*, kMaxSegments> memories;
  std::size_t count = 0;
  Span whole;  ///< Only the size, for a list.
  bool is_inline = false;

 private:
  /// Returns false unless it is a span, short bytes, or an array that `look_up` finds.
  bool take_one(Call& call, nb::handle value, const Handle& nic, Role role);

  std::optional<Memory> found_;
  nb::object converted_;
};

/// From (kind, local, remote, operand, compare, then_add, then_set, immediate, fenced), or from
/// (kind, local) for a receive.
struct Request {
  Request(Call& call, const nb::tuple& step, const Handle& nic);

  bool is_receive;
  Local local;
  Operation operation;
};

}  // namespace wv::python
