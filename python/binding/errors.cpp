#include "errors.hpp"

#include <unistd.h>

#include <string_view>

#include "warpverbs/error.hpp"

namespace wv::python {
namespace {

// Never released, since threads may raise them while the interpreter ends.
PyObject* any_error = nullptr;
PyObject* timeout_error = nullptr;
PyObject* closed_error = nullptr;

PyObject* add_error(nb::module_& module, const std::string& name, const char* doc,
                    nb::handle bases) {
  PyObject* type =
      PyErr_NewExceptionWithDoc(("warpverbs." + name).c_str(), doc, bases.ptr(), nullptr);
  if (type == nullptr) throw nb::python_error();
  module.attr(name.c_str()) = nb::handle(type);
  return type;
}

/// A message may quote bytes that are no UTF-8.
nb::object text_of(std::string_view message) {
  return nb::steal(
      PyUnicode_DecodeUTF8(message.data(), static_cast<Py_ssize_t>(message.size()), "replace"));
}

}  // namespace

void bind_errors(nb::module_& module) {
  any_error = add_error(module, "Error", "A failure. `status` names that of an operation or wait.",
                        PyExc_RuntimeError);
  nb::handle(any_error).attr("status") = nb::none();
  timeout_error = add_error(module, "TimeoutError", "A wait's deadline passed. It can be repeated.",
                            nb::make_tuple(nb::handle(PyExc_TimeoutError), nb::handle(any_error)));
  closed_error = add_error(module, "ClosedError", "The object, or one that it needs, is closed.",
                           nb::make_tuple(nb::handle(any_error), nb::handle(PyExc_ValueError)));
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    if (!thrown) park();
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      PyErr_SetObject(any_error, text_of(error.what()).ptr());
    }
  });
}

void park() noexcept {
  for (;;) ::pause();
}

void raise(PyObject* type, const std::string& message) {
  PyErr_SetObject(type, text_of(message).ptr());
  throw nb::python_error();
}

void raise_status(const char* status, const std::string& message) {
  const std::string_view name = status;
  PyObject* type = name == "closed" ? closed_error : any_error;
  if (name == "timeout") type = timeout_error;
  const nb::object error = nb::handle(type)(text_of(message));
  error.attr("status") = status;
  PyErr_SetObject(type, error.ptr());
  throw nb::python_error();
}

void raise_status(Status status) {
  raise_status(to_string(status), std::string(to_string(status)) + ": " + describe(status));
}

}  // namespace wv::python
