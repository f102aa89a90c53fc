#include "mpi/binding/errors.hpp"

#include <algorithm>
#include <cstdio>
#include <mutex>
#include <vector>

namespace wv::mpi {
namespace {

/// MPI never frees a code. Past this many, an error is known by its class alone.
constexpr std::size_t kMostCodes = 2048;

struct Code {
  int code = 0;
  std::string text;
};

struct Codes {
  std::mutex mutex;
  std::vector<Code> all;
};

Codes& codes() {
  static auto* const instance = new Codes;
  return *instance;
}

int code_for(int error_class, const std::string& text) {
  const std::scoped_lock lock(codes().mutex);
  std::vector<Code>& all = codes().all;
  if (const auto found = std::ranges::find(all, text, &Code::text); found != all.end()) {
    return found->code;
  }
  int code = 0;
  if (all.size() == kMostCodes || PMPI_Add_error_code(error_class, &code) != MPI_SUCCESS) {
    return error_class;
  }
  PMPI_Add_error_string(code, text.c_str());
  all.push_back({code, text});
  return code;
}

bool is_fatal(const Culprit& culprit) {
  MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
  if (culprit.window != MPI_WIN_NULL) {
    PMPI_Win_get_errhandler(culprit.window, &handler);
  } else {
    PMPI_Comm_get_errhandler(culprit.communicator, &handler);
  }
  const bool fatal = handler == MPI_ERRORS_ARE_FATAL;
  PMPI_Errhandler_free(&handler);
  return fatal;
}

}  // namespace

int raise(const Culprit& culprit, const char* call, const std::exception& error) {
  const auto* refusal = dynamic_cast<const Refusal*>(&error);
  const int error_class = refusal != nullptr ? refusal->error_class : MPI_ERR_OTHER;
  const std::string text = fmt::format("{}: {}", call, error.what());
  int initialized = 0;
  int finalized = 0;
  PMPI_Initialized(&initialized);
  PMPI_Finalized(&finalized);
  Culprit blamed = culprit;
  if (blamed.communicator == MPI_COMM_NULL) blamed.communicator = MPI_COMM_WORLD;
  // An abort can lose MPI's own message, which may also be cut short.
  const bool has_handlers = initialized != 0 && finalized == 0;
  if (!has_handlers || is_fatal(blamed)) std::fprintf(stderr, "warpverbs: %s\n", text.c_str());
  if (!has_handlers) return error_class;

  const int code = code_for(error_class, text.substr(0, MPI_MAX_ERROR_STRING - 1));
  if (blamed.window != MPI_WIN_NULL) {
    PMPI_Win_call_errhandler(blamed.window, code);
  } else {
    PMPI_Comm_call_errhandler(blamed.communicator, code);
  }
  return code;
}

namespace {

/// Empty for a code that is not ours.
Code look_up(int code) {
  const std::scoped_lock lock(codes().mutex);
  const auto found = std::ranges::find(codes().all, code, &Code::code);
  return found == codes().all.end() ? Code() : *found;
}

}  // namespace
}  // namespace wv::mpi

// MPICH 4.0 loses the text of a code that is added to a predefined class.
// NOLINTBEGIN(readability-*): MPI's names.
extern "C" {

int MPI_Error_string(int code, char* text, int* length) {
  const wv::mpi::Code ours = wv::mpi::look_up(code);
  if (ours.text.empty() || text == nullptr || length == nullptr) {
    return PMPI_Error_string(code, text, length);
  }
  std::copy_n(ours.text.c_str(), ours.text.size() + 1, text);
  *length = static_cast<int>(ours.text.size());
  return MPI_SUCCESS;
}
}
// NOLINTEND(readability-*)
