#include "arrays.hpp"

#include <linux/futex.h>
#include <nanobind/ndarray.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "call.hpp"
#include "streams.hpp"
#include "warpverbs/limits.hpp"

namespace wv::python {
namespace {

using detail::Element;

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
  if (name == "numpy.ndarray" || name == "builtins.bytearray" || name == "builtins.bytes") {
    answer = {Family::buffer};
  }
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
  nb::object untyped_storage = intern("untyped_storage");
  nb::object resizable = intern("resizable");
  nb::object base = intern("base");
  nb::object obj = intern("obj");
  nb::object dtype = intern("dtype");
  nb::object code = intern("char");
  nb::object data = intern("data");
  nb::object ptr = intern("ptr");
  nb::object flags = intern("flags");
  nb::object c_contiguous = intern("c_contiguous");
};

const Names& names() {
  static const Names& all = *new Names;
  return all;
}

/// From one of NumPy's characters for a type.
std::optional<Element> element_coded(char code) {
  constexpr std::string_view kCodes = "iIflLdqQ";
  constexpr std::array kElements{Element::int32, Element::uint32, Element::float32,
                                 Element::int64, Element::uint64, Element::float64,
                                 Element::int64, Element::uint64};
  const std::size_t at = kCodes.find(code);
  return at == std::string_view::npos ? std::nullopt : std::optional(kElements.at(at));
}

std::optional<Element> element_in(nb::dlpack::dtype type) {
  constexpr std::array<std::string_view, 2> kCodes{"iIf", "lLd"};  // By DLPack's first three.
  if (type.lanes != 1 || type.code > 2 || (type.bits != 32 && type.bits != 64)) return {};
  return element_coded(kCodes.at(type.bits / 64)[type.code]);
}

std::optional<Element> element_named(std::string_view name) {
  constexpr std::array kNames{"int32", "uint32", "float32", "int64", "uint64", "float64"};
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end()) return {};
  return static_cast<Element>(found - kNames.begin());
}

/// With `PyBUF_FORMAT`, it takes only the plainest types.
std::optional<View> extent_of_buffer(nb::handle array, int demands) {
  Py_buffer buffer;
  if (PyObject_GetBuffer(array.ptr(), &buffer, demands) != 0) {
    PyErr_Clear();
    return {};
  }
  const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> release(&buffer, PyBuffer_Release);
  View view{reinterpret_cast<std::uint64_t>(buffer.buf), static_cast<std::uint64_t>(buffer.len),
            buffer.readonly != 0};
  if ((demands & PyBUF_FORMAT) == 0) return view;
  const std::string_view format = buffer.format;
  if (format.size() != 1 || format == "O") return {};
  view.element = element_coded(format[0]);
  return view;
}

bool says(nb::handle object, const nb::object& method) {
  return object.attr(method)().ptr() == Py_True;
}

/// Each method costs 0.1 us, and the exchange API answers for all but the two lazy bits.
std::optional<View> extent_of_tensor(nb::handle tensor, const Exchange* exchange) {
  if (says(tensor, names().is_neg)) return {};
  if (exchange == nullptr) {
    if (!says(tensor, names().is_contiguous) || says(tensor, names().is_conj)) return {};
    return View{nb::cast<std::uint64_t>(tensor.attr(names().data_ptr)()),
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
  if (bits % 8 != 0 || (is_complex && says(tensor, names().is_conj))) return {};
  const bool on_gpu = layout.device.device_type == nb::device::cuda::value;
  if (!on_gpu && layout.device.device_type != nb::device::cpu::value) return {};
  return View{.address = reinterpret_cast<std::uint64_t>(layout.data) + layout.byte_offset,
              .size = static_cast<std::uint64_t>(count) * (bits / 8),
              .gpu = on_gpu ? layout.device.device_id : -1,
              .element = element_in(layout.dtype)};
}

std::optional<View> extent_of_cupy(nb::handle array) {
  if (!nb::cast<bool>(array.attr(names().flags).attr(names().c_contiguous))) return {};
  return View{nb::cast<std::uint64_t>(array.attr(names().data).attr(names().ptr)),
              nb::cast<std::uint64_t>(array.attr(names().nbytes))};
}

std::optional<View> view_of_buffer(nb::handle array) {
  std::optional<View> view = extent_of_buffer(array, PyBUF_ND | PyBUF_FORMAT);
  if (!view) return {};
  const bool can_grow = PyByteArray_CheckExact(array.ptr());
  view->owner = can_grow ? nb::steal(PyMemoryView_FromObject(array.ptr())) : nb::borrow(array);
  if (!view->owner.is_valid()) throw nb::python_error();
  return view;
}

/// Its owner is its storage, which `set_` cannot take away.
std::optional<View> view_of_tensor(nb::handle tensor, const Exchange* exchange, bool holds) {
  std::optional<View> view =
      exchange != nullptr ? extent_of_tensor(tensor, exchange) : std::nullopt;
  if (!view || view->size == 0) return {};
  const nb::object& storage = view->owner = tensor.attr(names().untyped_storage)();
  const auto start = nb::cast<std::uint64_t>(storage.attr(names().data_ptr)());
  const auto room = nb::cast<std::uint64_t>(storage.attr(names().nbytes)());
  if (start == 0 || view->address < start || view->address - start + view->size > room) return {};
  if (holds && view->gpu < 0 && says(storage, names().resizable)) return {};
  view->owned_size = room;
  return view;
}

std::optional<View> view_of_cupy(nb::handle array) {
  std::optional<View> view = extent_of_cupy(array);
  if (!view || view->size == 0) return {};
  view->gpu = gpu_of(view->address);
  if (view->gpu < 0 || pytorchs_stream(view->gpu) != 0) return {};
  const nb::object type = array.attr(names().dtype);
  view->element = element_coded(*nb::str(type.attr(names().code)).c_str());
  view->owner = nb::borrow(array);
  return view;
}

/// An exception means only that the array is not a plain one.
template <class Describe>
std::optional<View> if_plain(const Describe& describe) {
  try {
    return describe();
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    return {};
  }
}

View view_of_any(nb::handle array, bool holds) {
  static constinit PackageFunction describe("warpverbs._arrays", "describe");
  const auto fields = nb::cast<nb::tuple>(describe(array, holds));
  return {nb::cast<std::uint64_t>(fields[0]),
          nb::cast<std::uint64_t>(fields[1]),
          nb::cast<bool>(fields[2]),
          nb::cast<int>(fields[3]),
          element_named(nb::str(fields[4]).c_str()),
          fields[5]};
}

/// A tensor never says that it is read-only, even over such a mapping. So Linux is asked to add
/// zero to its first word, which is atomic, and fails where a store would crash.
bool can_store_to(std::uint64_t address) {
  std::uint32_t nobody = 0;
  return ::syscall(SYS_futex, &nobody, FUTEX_WAKE_OP_PRIVATE, 0, 0, address / 4 * 4,
                   FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 1)) >= 0 ||
         errno != EFAULT;
}

/// For what the array is a view of. NumPy refuses to resize an array to which there is a weak
/// reference, even without `refcheck`, and other types refuse while their buffer is exported.
void forbid_resizing(View& view, nb::handle array) {
  constexpr int kLongestChain = 8;
  nb::object root = nb::borrow(array);
  for (int step = 0; step < kLongestChain; ++step) {
    const nb::object& link = PyMemoryView_Check(root.ptr()) ? names().obj : names().base;
    nb::object base = nb::getattr(root, link, nb::none());
    if (base.is_none()) break;
    root = std::move(base);
  }
  const auto also_keep = [&view](PyObject* guard) {
    if (guard == nullptr) return PyErr_Clear();
    view.owner = nb::make_tuple(view.owner, nb::steal(guard));
  };
  also_keep(PyWeakref_NewRef(root.ptr(), nullptr));
  if (!root.type().is(array.type())) also_keep(PyMemoryView_FromObject(root.ptr()));
}

View describe(nb::handle array, Role role, bool holds) {
  const ArrayType type = classify(array.type());
  std::optional<View> plain = if_plain([&]() -> std::optional<View> {
    if (type.family == Family::buffer) return view_of_buffer(array);
    if (type.family == Family::tensor) return view_of_tensor(array, type.exchange, holds);
    return type.family == Family::cupy ? view_of_cupy(array) : std::nullopt;
  });
  View view = plain ? std::move(*plain) : view_of_any(array, holds);
  const bool on_host = view.gpu < 0 && view.size != 0;
  if (role == Role::target && (view.read_only || (on_host && type.family != Family::buffer &&
                                                  !can_store_to(view.address)))) {
    raise(PyExc_ValueError, "the array is read-only, so it cannot be a target");
  }
  if (holds && on_host && type.family != Family::tensor) forbid_resizing(view, array);
  return view;
}

}  // namespace

View view_of(nb::handle array, Role role) { return describe(array, role, false); }

View hold(nb::handle array, Role role) { return describe(array, role, true); }

std::optional<View> extent_of(nb::handle array, Role role) {
  return if_plain([&]() -> std::optional<View> {
    const ArrayType type = classify(array.type());
    if (type.family == Family::buffer) {
      return extent_of_buffer(array, role == Role::source ? PyBUF_SIMPLE : PyBUF_WRITABLE);
    }
    if (type.family == Family::tensor) return extent_of_tensor(array, type.exchange);
    return type.family == Family::cupy ? extent_of_cupy(array) : std::nullopt;
  });
}

nb::object inline_copy(nb::handle array) {
  if (classify(array.type()).family != Family::buffer) return nb::none();
  const std::optional<View> view = extent_of_buffer(array, PyBUF_ND | PyBUF_FORMAT);
  if (!view || view->size > kMaxInlineSize) return nb::none();
  return nb::bytes(view->data(), view->size);
}

std::string dtype_name(nb::handle array) {
  static constinit PackageFunction name_of("warpverbs._arrays", "type_name");
  return nb::str(name_of(array)).c_str();
}

void bind_arrays(nb::module_& module) {
  module.def(
      "hold",
      [](nb::handle array) {
        const View view = hold(array, Role::source);
        return nb::make_tuple(view.address, view.size, view.read_only, view.gpu, view.owner);
      },
      nb::arg().none());
}

}  // namespace wv::python
