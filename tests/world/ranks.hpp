// Ranks as threads of the test, on loopback ports that the kernel picks.
#pragma once

#include <gmock/gmock.h>

#include <functional>
#include <future>
#include <string>
#include <vector>

#include "base/refusal.hpp"
#include "warpverbs/warpverbs.hpp"

namespace wv::test {

inline WorldOptions options_for(int rank, int size, std::uint16_t port) {
  WorldOptions options{.rank = rank, .size = size, .job = "test"};
  options.root = "127.0.0.1:" + std::to_string(port);
  options.join_timeout = std::chrono::seconds(60);
  options.settings.path = Path::roce;  // Whatever devices this host has.
  options.settings.lanes = 1;
  // Tests that run side by side could use up the 32 default ports.
  options.settings.ports = {20000, 29999};
  return options;
}

inline std::future<World> join_later(const WorldOptions& options) {
  return std::async(std::launch::async, [options] { return World(options); });
}

/// Rank 0, already listening.
struct Root {
  explicit Root(WorldOptions options) {
    const auto listening = std::make_shared<std::promise<std::uint16_t>>();
    std::future<std::uint16_t> picked = listening->get_future();
    options.on_listening = [listening](std::uint16_t number) { listening->set_value(number); };
    world = join_later(options);
    port = picked.get();
  }
  explicit Root(int size) : Root(options_for(0, size, 0)) {}

  std::future<World> world;
  std::uint16_t port = 0;
};

using Adjust = std::function<void(WorldOptions&)>;

/// Every rank of a world of two or more, still joining.
inline std::vector<std::future<World>> start_worlds(int size, const Adjust& adjust = {}) {
  const auto adjusted = [&](int rank, std::uint16_t port) {
    WorldOptions options = options_for(rank, size, port);
    if (adjust) adjust(options);
    return options;
  };
  Root root(adjusted(0, 0));
  std::vector<std::future<World>> worlds;
  worlds.push_back(std::move(root.world));
  for (int rank = 1; rank < size; ++rank) worlds.push_back(join_later(adjusted(rank, root.port)));
  return worlds;
}

inline std::vector<World> make_worlds(int size, const Adjust& adjust = {}) {
  std::vector<World> worlds;
  for (std::future<World>& world : start_worlds(size, adjust)) worlds.push_back(world.get());
  return worlds;
}

/// Runs `body` for every rank at once, and returns the error of each.
inline std::vector<std::string> errors_of(std::vector<World>& worlds,
                                          const std::function<void(World&)>& body) {
  std::vector<std::future<std::string>> running;
  running.reserve(worlds.size());
  for (World& world : worlds) {
    running.push_back(
        std::async(std::launch::async, [&] { return refusal([&] { body(world); }); }));
  }
  std::vector<std::string> errors;
  errors.reserve(worlds.size());
  for (std::future<std::string>& error : running) errors.push_back(error.get());
  return errors;
}

inline void on_every_rank(std::vector<World>& worlds, const std::function<void(World&)>& body) {
  EXPECT_THAT(errors_of(worlds, body), testing::Each(""));
}

}  // namespace wv::test
