#include "arguments.hpp"

#include <nanobind/stl/shared_ptr.h>

#include <algorithm>
#include <string>

namespace wv::python {
namespace {

[[noreturn]] void raise_type(const char* name, const char* wanted, nb::handle value) {
  raise(PyExc_TypeError,
        std::string(name) + " must be " + wanted + ", not " + nb::inst_name(value).c_str());
}

[[noreturn]] void raise_value(const std::string& message) { raise(PyExc_ValueError, message); }

/// Null for any other type.
template <class T>
const T* instance_of(nb::handle value) {
  static const nb::handle type = nb::type<T>();
  const bool is_one = PyObject_TypeCheck(value.ptr(), reinterpret_cast<PyTypeObject*>(type.ptr()));
  return is_one && nb::inst_ready(value) ? nb::inst_ptr<T>(value) : nullptr;
}

void use_memory(Call& call, const Memory& memory, const Handle& nic, Role role) {
  call.use(*memory.owner);
  if (memory.owner->parent() != nic) raise_value("this memory is registered with another Nic");
  if (role == Role::target && !memory.writable) {
    raise_value("this memory is read-only: it was registered without Access.LOCAL_WRITE");
  }
}

nb::object integer_from(nb::handle value, const char* name) {
  PyObject* integer = PyNumber_Index(value.ptr());
  if (integer != nullptr) return nb::steal(integer);
  PyErr_Clear();
  raise_type(name, "an integer", value);
}

/// A negative one wraps round, as in an int64 array.
std::uint64_t word_from(nb::handle value, const char* name) {
  std::int64_t small = 0;
  return nb::try_cast(value, small) ? static_cast<std::uint64_t>(small) : count_from(value, name);
}

void require_word(std::uint64_t address, std::uint64_t size, const char* name) {
  if (size < 8) {
    raise_value(std::string(name) + " needs 8 bytes, and this has " + std::to_string(size));
  }
  if (address % 8 != 0) raise_value(std::string(name) + " must be aligned to 8 bytes");
}

void require_good(const Operation& operation) {
  if (operation.is_atomic()) {
    require_word(operation.remote.address(), operation.remote.size(), "an atomic's word");
  }
  const Status status = operation.check();
  if (status == Status::ok) return;
  if (status == Status::too_large) {
    raise_value("one operation moves at most 2 GiB, not " + std::to_string(operation.size()) +
                " bytes; split it, or use a QueueGroup");
  }
  if (status != Status::out_of_range) raise_value("a signal needs then_add or then_set");
  raise_too_short(operation);
}

}  // namespace

std::uint64_t count_from(nb::handle value, const char* name, std::uint64_t most) {
  const nb::object integer = integer_from(value, name);
  std::uint64_t count = 0;
  if (!nb::try_cast(integer, count) || count > most) {
    raise_value(std::string(name) + " must be from 0 to " + std::to_string(most) + ", not " +
                nb::str(integer).c_str());
  }
  return count;
}

const RemoteSpan& remote_from(nb::handle value, const char* name) {
  const auto* span = instance_of<RemoteSpan>(value);
  if (span == nullptr) raise_type(name, "a RemoteSpan, such as window.remote(rank)", value);
  return *span;
}

void raise_too_short(const Operation& operation) {
  const bool writes = operation.kind == OperationKind::write;
  raise_value("out of bounds: " + std::to_string(operation.size()) +
              " bytes do not fit in a target of " +
              std::to_string(writes ? operation.remote.size() : operation.local.size()));
}

Extras signal_from(nb::handle then_add, nb::handle then_set) {
  if (then_add.is_none() && then_set.is_none()) return {};
  if (!then_add.is_none() && !then_set.is_none())
    raise_value("give then_add or then_set, not both");
  const bool adds = then_set.is_none();
  const nb::handle given = adds ? then_add : then_set;
  if (!nb::isinstance<nb::tuple>(given) || nb::len(given) != 2) {
    raise_type(adds ? "then_add" : "then_set", "a pair (signal, value)", given);
  }
  const auto pair = nb::borrow<nb::tuple>(given);
  const RemoteSpan& word = remote_from(field(pair, 0), "the peer's signal");
  require_word(word.address(), word.size(), "a signal");
  const std::uint64_t value = count_from(field(pair, 1), "a signal's value");
  return adds ? wv::then_add(RemoteSignal(word), value) : wv::then_set(RemoteSignal(word), value);
}

const Memory& memory_from(Call& call, nb::handle value, const Handle& nic, Role role) {
  const auto* memory = instance_of<Memory>(value);
  if (memory == nullptr) raise_type("this memory", "one Span or array", value);
  use_memory(call, *memory, nic, role);
  return *memory;
}

Memory span_from(Call& call, nb::handle value, const Handle& nic, Role role) {
  if (instance_of<Memory>(value) != nullptr) return memory_from(call, value, nic, role);
  std::optional<Memory> found = look_up(static_cast<NicObject&>(*nic), value, role);
  if (!found) {
    static constinit PackageFunction span_of("warpverbs._memory", "span_of");
    found = nb::cast<Memory>(
        span_of(std::static_pointer_cast<NicObject>(nic), value, role == Role::target));
  }
  use_memory(call, *found, nic, role);
  return std::move(*found);
}

Signal signal_in(const Memory& memory) {
  require_word(memory.span.address(), memory.span.size(), "a signal");
  return Signal(memory.span);
}

bool Local::take_one(Call& call, nb::handle value, const Handle& nic, Role role) {
  if (PyBytes_CheckExact(value.ptr())) {
    const auto bytes = nb::borrow<nb::bytes>(value);
    if (role != Role::source || bytes.size() > kMaxInlineSize) return false;
    whole = Span(reinterpret_cast<std::uint64_t>(bytes.data()), bytes.size(), 0, MemoryKind::host);
    is_inline = true;
    return true;
  }
  const auto* memory = instance_of<Memory>(value);
  if (memory == nullptr) {
    found_ = look_up(static_cast<NicObject&>(*nic), value, role);
    if (!found_) return false;
    memory = &*found_;
  }
  use_memory(call, *memory, nic, role);
  memories[count++] = memory;
  whole = memory->span;
  return true;
}

Local::Local(Call& call, nb::handle value, const Handle& nic, Role role) {
  if ((value.is_none() && role == Role::target) || take_one(call, value, nic, role)) return;
  static constinit PackageFunction source_of("warpverbs._memory", "source_of");
  static constinit PackageFunction target_of("warpverbs._memory", "target_of");
  PackageFunction& convert = role == Role::source ? source_of : target_of;
  converted_ = role == Role::source ? inline_copy(value) : nb::none();
  if (converted_.is_none()) converted_ = convert(std::static_pointer_cast<NicObject>(nic), value);
  value = converted_;
  if (value.is_none() || take_one(call, value, nic, role)) return;
  if (!nb::isinstance<nb::tuple>(value)) raise_type("this memory", "one Span or array", value);
  if (nb::len(value) > kMaxSegments) {
    raise_value("a list has at most 16 spans, not " + std::to_string(nb::len(value)) +
                "; for more, use write_pages or read_pages");
  }
  std::uint64_t size = 0;
  for (const nb::handle part : nb::borrow<nb::tuple>(value)) {
    memories.at(count) = &memory_from(call, part, nic, role);
    size += memories.at(count++)->span.size();
  }
  whole = count == 1 ? memories[0]->span : Span(0, size, 0, MemoryKind::host);
}

Span Local::only() const {
  if (count > 1) raise_value("streams and deferred work take one span, not a list");
  return whole;
}

bool Local::on_gpu() const {
  return std::ranges::any_of(
      parts(), [](const Memory* memory) { return memory->span.kind() == MemoryKind::gpu; });
}

Request::Request(Call& call, const nb::tuple& step, const Handle& nic)
    : is_receive(kind_of(step) == Kind::receive),
      local(call, field(step, 1), nic, role_in(static_cast<OperationKind>(kind_of(step)))) {
  if (is_receive) return;
  operation.kind = static_cast<OperationKind>(kind_of(step));
  operation.local = local.whole;
  operation.is_inline = local.is_inline;
  if (operation.kind != OperationKind::send && operation.kind != OperationKind::signal) {
    operation.remote = remote_from(field(step, 2), "the peer's memory");
  }
  if (operation.is_atomic()) {
    operation.operand = word_from(field(step, 3), "an atomic's value");
    operation.compare = word_from(field(step, 4), "an atomic's value");
  }
  Extras& extras = operation.extras = signal_from(field(step, 5), field(step, 6));
  if (const nb::handle immediate = field(step, 7); !immediate.is_none()) {
    extras.immediate = static_cast<std::uint32_t>(count_from(immediate, "immediate", UINT32_MAX));
    extras.has_immediate = true;
  }
  extras.fence = static_cast<bool>(nb::bool_(field(step, 8)));
  require_good(operation);
}

}  // namespace wv::python
