// From exceptions and failures to MPI's error codes and handlers.
#pragma once

#include <fmt/format.h>
#include <mpi.h>

#include <exception>
#include <string>
#include <utility>

#include "mpi/transfer.hpp"
#include "warpverbs/error.hpp"

namespace wv::mpi {

/// Any other exception is of class `MPI_ERR_OTHER`.
struct Refusal : Error {
  Refusal(int class_of_error, const std::string& text) : Error(text), error_class(class_of_error) {}
  int error_class;
};

template <class... Args>
[[noreturn]] void refuse(int error_class, fmt::format_string<Args...> format, Args&&... args) {
  throw Refusal(error_class, fmt::format(format, std::forward<Args>(args)...));
}

inline Refusal refusal_of(const Failure& failure) {
  return {failure.truncated ? MPI_ERR_TRUNCATE : MPI_ERR_OTHER, failure.text};
}

inline void require_none(const FailurePointer& failure) {
  if (failure) throw refusal_of(*failure);
}

/// Calls `body`, and gives the `Error` that it may throw this class.
template <class Body>
auto blaming(int error_class, const Body& body) {
  try {
    return body();
  } catch (const Refusal&) {
    throw;
  } catch (const Error& error) {
    throw Refusal(error_class, error.what());
  }
}

/// Whose error handler is called.
struct Culprit {
  MPI_Comm communicator = MPI_COMM_NULL;
  MPI_Win window = MPI_WIN_NULL;
};

/// Calls the handler, of `MPI_COMM_WORLD` if there is no culprit, and returns the code.
int raise(const Culprit& culprit, const char* call, const std::exception& error);

/// The body of an MPI call. It may set the culprit once it knows.
template <class Body>
int guarded(const char* call, const Culprit& culprit, const Body& body) {
  try {
    body();
    return MPI_SUCCESS;
  } catch (const std::exception& error) {
    return raise(culprit, call, error);
  }
}

}  // namespace wv::mpi
