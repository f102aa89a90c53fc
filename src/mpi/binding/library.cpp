#include "mpi/binding/library.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string>
#include <utility>

#include "base/fail.hpp"
#include "mpi/binding/context.hpp"
#include "warpverbs/mpix.h"
#include "world/launcher.hpp"

namespace wv::mpi {
namespace {

struct Library {
  Engine* engine = nullptr;
  std::string why_none = "call MPI_Init first, from C or C++";
};

/// Never destroyed: a program that exits without MPI_Finalize must not wait for the other ranks.
Library& library() {
  static auto* const instance = new Library;
  return *instance;
}

/// What rank 0 tells the others once it listens. With no port it has failed.
struct Invitation {
  std::array<char, 256> host{};
  std::uint16_t port = 0;
  std::int64_t job = 0;
};

void broadcast(Invitation& invitation) {
  PMPI_Bcast(&invitation, sizeof invitation, MPI_BYTE, 0, MPI_COMM_WORLD);
}

std::string host_name() {
  std::array<char, 256> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

bool all_on_this_host(int size) {
  const std::size_t own = std::hash<std::string>()(host_name());
  std::vector<std::size_t> all(static_cast<std::size_t>(size));
  PMPI_Allgather(&own, sizeof own, MPI_BYTE, all.data(), sizeof own, MPI_BYTE, MPI_COMM_WORLD);
  return std::ranges::count(all, own) == size;
}

/// The launcher's variables are left out, since MPI knows better.
WorldOptions options_from_settings() {
  world::Environment environment = world::Environment::of_this_process();
  std::erase_if(environment.variables, [](const auto& variable) {
    return variable.first != "WARPVERBS_JOIN_TIMEOUT" &&
           variable.first != "WARPVERBS_COLLECTIVE_TIMEOUT";
  });
  WorldOptions options = world::options_from({environment.variables, {}});
  options.settings = Settings::from_environment();
  return options;
}

Engine* make_engine() {
  WorldOptions options;
  std::string fault;
  try {
    options = options_from_settings();
  } catch (const Error& error) {
    fault = error.what();
  }
  PMPI_Comm_rank(MPI_COMM_WORLD, &options.rank);
  PMPI_Comm_size(MPI_COMM_WORLD, &options.size);
  int faulty = fault.empty() ? -1 : options.rank;
  PMPI_Allreduce(MPI_IN_PLACE, &faulty, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
  if (!fault.empty()) throw Error(fault);
  if (faulty >= 0) base::fail("rank {} has a bad WARPVERBS setting", faulty);

  const std::string host = all_on_this_host(options.size) ? "127.0.0.1" : host_name();
  const char* chosen = std::getenv("WARPVERBS_RENDEZVOUS");  // NOLINT(concurrency-mt-unsafe)
  const bool is_chosen = chosen != nullptr && *chosen != '\0';
  Invitation invitation{.job = now().time_since_epoch().count()};
  host.copy(invitation.host.data(), invitation.host.size() - 1);
  if (options.rank != 0) {
    broadcast(invitation);
    if (invitation.port == 0) base::fail("rank 0 could not listen; see its error");
  }
  options.job = std::to_string(invitation.job);
  options.root = is_chosen ? chosen : fmt::format("{}:{}", invitation.host.data(), invitation.port);
  options.on_listening = [&](std::uint16_t port) {
    invitation.port = port;
    broadcast(invitation);
  };
  try {
    return new Engine(options);
  } catch (const Error&) {
    if (invitation.port == 0) broadcast(invitation);
    throw;
  }
}

/// A failure is kept for the first call that needs the engine, since the rest of MPI works.
int after_init(int code) {
  if (code != MPI_SUCCESS) return code;
  try {
    begin_contexts();
    library().engine = make_engine();
  } catch (const std::exception& error) {
    library().why_none = fmt::format("warpverbs could not start in MPI_Init: {}", error.what());
  }
  return code;
}

}  // namespace

Engine& engine() {
  if (library().engine == nullptr) throw Error(library().why_none);
  return *library().engine;
}

std::optional<int> gpu_of(void* stream) {
  if (stream == MPIX_STREAM_CPU) return std::nullopt;
  return engine().platform().current_ordinal();
}

/// A probe that finds a message does nothing more, so this looks for an unlikely one.
void let_mpi_progress() {
  int found = 0;
  PMPI_Iprobe(MPI_ANY_SOURCE, 32749, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
}

}  // namespace wv::mpi

// NOLINTBEGIN(readability-*): MPI's names.
extern "C" {

int MPI_Init(int* count, char*** arguments) {
  return wv::mpi::after_init(PMPI_Init(count, arguments));
}

int MPI_Init_thread(int* count, char*** arguments, int required, int* provided) {
  return wv::mpi::after_init(PMPI_Init_thread(count, arguments, required, provided));
}

/// MPI goes first: another rank may need it to finish a message before it can come here.
int MPI_Finalize() {
  const int code = PMPI_Finalize();
  wv::mpi::library().why_none = "MPI_Finalize has been called";
  delete std::exchange(wv::mpi::library().engine, nullptr);
  return code;
}
}
// NOLINTEND(readability-*)
