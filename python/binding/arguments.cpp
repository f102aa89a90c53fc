#include "arguments.hpp"

#include <algorithm>
#include <string>

namespace wv::python {
namespace {

[[noreturn]] void raise_type(const char* name, const char* wanted, nb::handle value) {
  raise(PyExc_TypeError,
        std::string(name) + " must be " + wanted + ", not " + nb::inst_name(value).c_str());
}

[[noreturn]] void raise_value(const std::string& message) { raise(PyExc_ValueError, message); }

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

Role role_in(Kind kind) {
  const auto operation = static_cast<OperationKind>(kind);
  return operation == OperationKind::write || operation == OperationKind::send ? Role::source
                                                                               : Role::target;
}

void require_good(const Operation& operation) {
  if (operation.is_atomic()) {
    require_word(operation.remote.address(), operation.remote.size(), "an atomic's word");
  }
  const Status status = operation.check();
  if (status == Status::ok) return;
  const std::string size = std::to_string(operation.size());
  if (status == Status::too_large) {
    raise_value("one operation moves at most 2 GiB, not " + size + " bytes; split it");
  }
  if (status != Status::out_of_range) raise_value("a signal needs then_add or then_set");
  const bool writes = operation.kind == OperationKind::write;
  raise_value("out of bounds: " + size + " bytes do not fit in a target of " +
              std::to_string(writes ? operation.remote.size() : operation.local.size()));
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
  if (!nb::isinstance<RemoteSpan>(value)) {
    raise_type(name, "a RemoteSpan, such as window.remote(rank)", value);
  }
  return nb::cast<const RemoteSpan&>(value);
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
  if (!nb::isinstance<Memory>(value)) raise_type("this memory", "one Span or array", value);
  const auto& memory = nb::cast<const Memory&>(value);
  call.use(*memory.owner);
  if (memory.owner->parent() != nic) raise_value("this memory is registered with another Nic");
  if (role == Role::target && !memory.writable) {
    raise_value("this memory is read-only: it was registered without Access.LOCAL_WRITE");
  }
  return memory;
}

Signal signal_in(const Memory& memory) {
  require_word(memory.span.address(), memory.span.size(), "a signal");
  return Signal(memory.span);
}

Local::Local(Call& call, nb::handle value, const Handle& nic, Role role) {
  if (value.is_none()) return;
  if (nb::isinstance<nb::bytes>(value)) {
    const auto bytes = nb::borrow<nb::bytes>(value);
    whole = Span(reinterpret_cast<std::uint64_t>(bytes.data()), bytes.size(), 0, MemoryKind::host);
    is_inline = true;
    return;
  }
  if (!nb::isinstance<nb::tuple>(value)) {
    memories[count++] = &memory_from(call, value, nic, role);
    whole = memories[0]->span;
    return;
  }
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
      local(call, field(step, 1), nic, role_in(kind_of(step))) {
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
