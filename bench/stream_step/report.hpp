#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

enum class Contender : std::uint8_t { warpverbs, nccl, mpi };

/// One form of one contender at one size.
struct Row {
  Contender contender;
  std::size_t size;
  bool early;      ///< The application's kernel overlaps its neighbours' launches.
  int queues = 0;  ///< Ours only.
  bool graph = false;
  std::vector<double> microseconds{};  ///< For a step, in each repeat.
  double cores = 0;                    ///< Kept busy by both ranks together, on average.

  std::string name() const;
  double median() const;
};

/// Steps replayed from graphs while the application sleeps. Times are in milliseconds, and are
/// the greater of the two ranks'.
struct Asleep {
  int steps = 0;
  double wall = 0;
  double launching = 0;  ///< CPU time of the application's only thread.
  double waiting = 0;    ///< The same, from then until the end.
  double others = 0;     ///< CPU time of the NIC's and the driver's threads.
};

struct Report {
  std::string setting;
  std::vector<Row> rows;
  std::optional<Asleep> asleep;
  bool verified = true;

  std::string table() const;
  std::string json() const;
};
