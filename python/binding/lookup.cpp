// From an array to its span. The commonest types go without Python code, which would take over a
// microsecond. Whatever this passes over, python/warpverbs/_arrays.py takes or refuses by name.
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>

#include <bit>
#include <string_view>
#include <utility>

#include "arguments.hpp"

namespace wv::python {
namespace {

enum class Family : std::uint8_t { other, buffer, tensor, cupy };

/// The table of DLPack's exchange API, version 1, which PyTorch has from 2.10.
struct Exchange {
  std::uint32_t major;
  std::uint32_t minor;
  std::array<void*, 4> unused;
  int (*describe)(void* tensor, nb::dlpack::dltensor* description);
};

const Exchange* exchange_of(nb::handle type) {
  const char* name = "dlpack_exchange_api";
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), name) == 0) return nullptr;
  const auto* table = static_cast<const Exchange*>(PyCapsule_GetPointer(capsule.ptr(), name));
  return table->major == 1 && table->describe != nullptr ? table : nullptr;
}

struct ArrayType {
  Family family = Family::other;
  const Exchange* exchange = nullptr;
};

/// Only exact types count, since a subclass may mean something else by its attributes.
ArrayType classify(nb::handle type) {
  static auto& known = *new std::vector<std::pair<nb::object, ArrayType>>;
  for (const auto& [other, answer] : known) {
    if (other.is(type)) return answer;
  }
  const nb::str text = nb::str("{}.{}").format(type.attr("__module__"), type.attr("__name__"));
  const std::string_view name = text.c_str();
  ArrayType answer;
  if (name == "numpy.ndarray" || name == "builtins.bytearray") answer = {Family::buffer};
  if (name == "torch.Tensor" || name == "torch.nn.parameter.Parameter") {
    answer = {Family::tensor, exchange_of(type)};
  }
  if (name == "cupy.ndarray") answer = {Family::cupy};
  constexpr std::size_t kMostStrangers = 32;  // A program may make types without end.
  if (answer.family != Family::other || known.size() < kMostStrangers) {
    known.emplace_back(nb::borrow(type), answer);
  }
  return answer;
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

const Names& names() {
  static const Names& all = *new Names;
  return all;
}

/// Those bytes in a region that holds them all; a writable one if there is a choice.
std::optional<Memory> find_region(NicObject& nic, std::uint64_t address, std::uint64_t size) {
  nic.require_open();
  std::optional<Memory> found;
  for (const auto& [bits, regions] : nic.regions) {
    for (auto at = regions.upper_bound(address); at != regions.begin();) {
      const std::uint64_t offset = address - (--at)->first;
      if (std::cmp_greater(std::bit_width(offset), bits)) break;
      const RegionObject& region = *at->second;
      const Span span = region.span.subspan(offset, size);
      if (!span.valid() || region.is_closed()) continue;
      Handle owner = region.handle();
      if (!owner) continue;
      found = {span, region.remote.subspan(offset, size), std::move(owner), region.writable};
      if (region.writable) return found;
    }
  }
  return found;
}

struct Extent {
  std::uint64_t address;
  std::uint64_t size;
};

std::optional<Extent> extent_of_buffer(nb::handle array, bool may_be_read_only) {
  Py_buffer view;
  const int demands = may_be_read_only ? PyBUF_SIMPLE : PyBUF_WRITABLE;
  if (PyObject_GetBuffer(array.ptr(), &view, demands) != 0) {
    PyErr_Clear();
    return {};
  }
  const Extent extent{reinterpret_cast<std::uint64_t>(view.buf),
                      static_cast<std::uint64_t>(view.len)};
  PyBuffer_Release(&view);
  return extent;
}

/// Each method costs 0.1 us, and the exchange API answers for all but the two lazy bits.
std::optional<Extent> extent_of_tensor(nb::handle tensor, const Exchange* exchange) {
  const auto says = [tensor](const nb::object& method) {
    return tensor.attr(method)().ptr() == Py_True;
  };
  if (says(names().is_neg)) return {};
  if (exchange == nullptr) {
    if (!says(names().is_contiguous) || says(names().is_conj)) return {};
    return Extent{nb::cast<std::uint64_t>(tensor.attr(names().data_ptr)()),
                  nb::cast<std::uint64_t>(tensor.attr(names().nbytes))};
  }
  nb::dlpack::dltensor layout;
  if (exchange->describe(tensor.ptr(), &layout) != 0) throw nb::python_error();
  std::int64_t count = 1;
  for (std::int32_t axis = layout.ndim; axis-- > 0; count *= layout.shape[axis]) {
    if (layout.shape[axis] != 1 && layout.strides != nullptr && layout.strides[axis] != count) {
      return {};
    }
  }
  const bool is_complex =
      nb::dlpack::dtype_code{layout.dtype.code} == nb::dlpack::dtype_code::Complex;
  const std::uint64_t bits = std::uint64_t{layout.dtype.bits} * layout.dtype.lanes;
  if (bits % 8 != 0 || (is_complex && says(names().is_conj))) return {};
  return Extent{reinterpret_cast<std::uint64_t>(layout.data) + layout.byte_offset,
                static_cast<std::uint64_t>(count) * (bits / 8)};
}

std::optional<Extent> extent_of_cupy(nb::handle array) {
  if (!nb::cast<bool>(array.attr(names().flags).attr(names().c_contiguous))) return {};
  return Extent{nb::cast<std::uint64_t>(array.attr(names().data).attr(names().ptr)),
                nb::cast<std::uint64_t>(array.attr(names().nbytes))};
}

}  // namespace

std::optional<Memory> look_up(NicObject& nic, nb::handle array, bool may_be_read_only) {
  std::optional<Extent> extent;
  try {
    const ArrayType type = classify(array.type());
    if (type.family == Family::buffer) extent = extent_of_buffer(array, may_be_read_only);
    if (type.family == Family::tensor) extent = extent_of_tensor(array, type.exchange);
    if (type.family == Family::cupy) extent = extent_of_cupy(array);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
  }
  return extent ? find_region(nic, extent->address, extent->size) : std::nullopt;
}

nb::object inline_copy(nb::handle array) {
  if (classify(array.type()).family != Family::buffer) return nb::none();
  Py_buffer view;
  if (PyObject_GetBuffer(array.ptr(), &view, PyBUF_ND | PyBUF_FORMAT) != 0) {
    PyErr_Clear();
    return nb::none();
  }
  const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> release(&view, PyBuffer_Release);
  const bool may_hold_objects = std::string_view(view.format).find('O') != std::string_view::npos;
  if (may_hold_objects || std::cmp_greater(view.len, kMaxInlineSize)) return nb::none();
  return nb::bytes(view.buf, static_cast<std::size_t>(view.len));
}

void bind_lookup(nb::module_& module) {
  module.def("find_region", &find_region);
  module.def("look_up", &look_up, nb::arg(), nb::arg().none(), nb::arg());
}

}  // namespace wv::python
