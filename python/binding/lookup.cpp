// From an array to its span. The commonest types go without Python code, which would take over a
// microsecond. Whatever this passes over, python/warpverbs/_arrays.py takes or refuses by name.
#include <nanobind/stl/optional.h>

#include <string_view>

#include "arguments.hpp"

namespace wv::python {
namespace {

enum class Family : std::uint8_t { other, buffer, tensor, cupy };

/// Only exact types count, since a subclass may mean something else by its attributes.
Family family_of(nb::handle type) {
  static auto& known = *new std::vector<std::pair<nb::object, Family>>;
  for (const auto& [other, family] : known) {
    if (other.is(type)) return family;
  }
  const nb::str text = nb::str("{}.{}").format(type.attr("__module__"), type.attr("__name__"));
  const std::string_view name = text.c_str();
  Family family = Family::other;
  if (name == "numpy.ndarray" || name == "builtins.bytes" || name == "builtins.bytearray")
    family = Family::buffer;
  if (name == "torch.Tensor" || name == "torch.nn.parameter.Parameter") family = Family::tensor;
  if (name == "cupy.ndarray") family = Family::cupy;
  if (family != Family::other) known.emplace_back(nb::borrow(type), family);
  return family;
}

struct Names {
  static nb::object intern(const char* name) { return nb::steal(PyUnicode_InternFromString(name)); }

  nb::object nbytes = intern("nbytes");
  nb::object data_ptr = intern("data_ptr");
  nb::object is_contiguous = intern("is_contiguous");
  nb::object is_conj = intern("is_conj");
  nb::object is_neg = intern("is_neg");
  nb::object data = intern("data");
  nb::object ptr = intern("ptr");
  nb::object flags = intern("flags");
  nb::object c_contiguous = intern("c_contiguous");
};

/// Those bytes in a region that holds them all; a writable one if there is a choice.
std::optional<Memory> find_region(NicObject& nic, std::uint64_t address, std::uint64_t size) {
  nic.require_open();
  std::optional<Memory> found;
  for (auto at = nic.regions.upper_bound(address); at != nic.regions.begin();) {
    const RegionObject& region = *(--at)->second;
    const std::uint64_t offset = address - at->first;
    const Span span = region.span.subspan(offset, size);
    if (!span.valid() || region.is_closed()) continue;
    Handle owner = region.handle();
    if (!owner) continue;
    found = {span, region.remote.subspan(offset, size), std::move(owner), region.writable};
    if (region.writable) break;
  }
  return found;
}

nb::object look_up_buffer(NicObject& nic, nb::handle array, bool is_source) {
  Py_buffer view;
  if (PyObject_GetBuffer(array.ptr(), &view, is_source ? PyBUF_SIMPLE : PyBUF_WRITABLE) != 0) {
    PyErr_Clear();
    return nb::none();
  }
  const std::span bytes(static_cast<const char*>(view.buf), view.len);
  PyBuffer_Release(&view);
  const auto found = find_region(nic, reinterpret_cast<std::uint64_t>(bytes.data()), bytes.size());
  if (found || !is_source || bytes.size() > kMaxInlineSize) return nb::cast(found);
  return nb::bytes(bytes.data(), bytes.size());
}

/// A span, a copy of a short source that is not registered, or None.
nb::object look_up(NicObject& nic, nb::handle array, bool is_source) {
  static const Names& names = *new Names;
  const Family family = family_of(array.type());
  if (family == Family::other) return nb::none();
  if (family == Family::buffer) return look_up_buffer(nic, array, is_source);
  const auto says = [array](const nb::object& method) {
    return nb::cast<bool>(array.attr(method)());
  };
  std::uint64_t address = 0;
  std::uint64_t size = 0;
  try {
    const bool plain = family == Family::tensor
                           ? says(names.is_contiguous) && !says(names.is_conj)
                           : nb::cast<bool>(array.attr(names.flags).attr(names.c_contiguous));
    if (!plain) return nb::none();
    address = family == Family::tensor
                  ? nb::cast<std::uint64_t>(array.attr(names.data_ptr)())
                  : nb::cast<std::uint64_t>(array.attr(names.data).attr(names.ptr));
    size = nb::cast<std::uint64_t>(array.attr(names.nbytes));
    // A negated view is the imaginary part of a conjugate, so only one element is contiguous.
    if (family == Family::tensor && size <= sizeof(double) && says(names.is_neg)) return nb::none();
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    return nb::none();
  }
  return nb::cast(find_region(nic, address, size));
}

}  // namespace

void bind_lookup(nb::module_& module) {
  module.def("find_region", &find_region);
  module.def("look_up", &look_up, nb::arg(), nb::arg().none(), nb::arg());
}

}  // namespace wv::python
