// The package's exceptions. Everything here needs the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <string>

#include "warpverbs/status.hpp"

namespace wv::python {

namespace nb = nanobind;

void bind_errors(nb::module_& module);

/// Before 3.14, Python ends a daemon thread at exit by unwinding it without the GIL, which C++
/// frames do not survive. Whatever catches that stops the thread here instead.
[[noreturn]] void park() noexcept;

[[noreturn]] void raise(PyObject* type, const std::string& message);

/// Raises `Error`, or its subclass for a status of that name.
[[noreturn]] void raise_status(const char* status, const std::string& message);
[[noreturn]] void raise_status(Status status);

}  // namespace wv::python
