#include <fmt/format.h>
#include <sys/socket.h>
#include <unistd.h>

#include <charconv>
#include <fstream>
#include <string_view>

#include "world/launcher.hpp"

namespace wv {
namespace world {
namespace {

/// The socket names its maker even when a wrapper script stands between the proxy and this
/// process. Nothing is sent on it, so `MPI_Init` can still use it.
std::vector<std::string> arguments_of_peer(std::string_view descriptor) {
  int socket = -1;
  std::from_chars(descriptor.data(), descriptor.data() + descriptor.size(), socket);
  ucred peer{};
  socklen_t length = sizeof(peer);
  const bool known = ::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0;
  std::ifstream file(fmt::format("/proc/{}/cmdline", known ? peer.pid : ::getppid()));
  std::vector<std::string> arguments;
  for (std::string argument; std::getline(file, argument, '\0');) arguments.push_back(argument);
  return arguments;
}

}  // namespace

Environment Environment::of_this_process() {
  Environment environment;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text(*entry);
    const std::size_t equals = text.find('=');
    if (equals == std::string_view::npos) continue;
    environment.variables.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  if (const auto pmi = environment.variables.find("PMI_FD"); pmi != environment.variables.end()) {
    environment.pmi_server_arguments = arguments_of_peer(pmi->second);
  }
  return environment;
}

}  // namespace world

WorldOptions WorldOptions::from_environment() {
  Settings checked = Settings::from_environment();  // First, since it finds mistyped names.
  WorldOptions options = world::options_from(world::Environment::of_this_process());
  options.settings = std::move(checked);
  return options;
}

}  // namespace wv
