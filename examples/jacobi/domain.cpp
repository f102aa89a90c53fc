#include "domain.hpp"

#include <algorithm>

namespace {

using Triple = std::array<int, 3>;

/// Calls `visit(x, y, z)` from `first` up to but not including `end`.
template <class Visit>
void for_box(const Triple& first, const Triple& end, const Visit& visit) {
  for (int x = first[0]; x < end[0]; ++x) {
    for (int y = first[1]; y < end[1]; ++y) {
      for (int z = first[2]; z < end[2]; ++z) visit(x, y, z);
    }
  }
}

/// The number of a place in a box, or `kNobody` if it is beyond a wall.
int number_of(const Triple& place, const Triple& box, bool walls) {
  int number = 0;
  for (int axis = 0; axis < 3; ++axis) {
    if (walls && (place[axis] < 0 || place[axis] >= box[axis])) return kNobody;
    number = number * box[axis] + (place[axis] + box[axis]) % box[axis];
  }
  return number;
}

}  // namespace

Domain::Domain(Processor& where, const Problem& what, int rank) : processor(where), problem(what) {
  const int size = cells.size = problem.size;
  const Triple& ranks = problem.ranks;
  const Triple here{rank / ranks[2] / ranks[1], rank / ranks[2] % ranks[1], rank % ranks[2]};
  for (int axis = 0; axis < 3; ++axis) cells.origin[axis] = here[axis] * size;

  std::vector<int> boundary;
  std::vector<int> ghosts;
  for_box({-1, -1, -1}, {2, 2, 2}, [&](int dx, int dy, int dz) {
    if (dx == 0 && dy == 0 && dz == 0) return;
    const auto first = [&](int way) { return way > 0 ? size - 1 : 0; };
    const auto end = [&](int way) { return way < 0 ? 1 : size; };
    for_box({first(dx), first(dy), first(dz)}, {end(dx), end(dy), end(dz)},
            [&](int x, int y, int z) {
              boundary.push_back(cells.index(x, y, z));
              ghosts.push_back(cells.index(x - dx * size, y - dy * size, z - dz * size));
            });
    messages.push_back(
        {.direction = 9 * dx + 3 * dy + dz + 13,
         .to = number_of({here[0] + dx, here[1] + dy, here[2] + dz}, ranks, problem.walls),
         .from = number_of({here[0] - dx, here[1] - dy, here[2] - dz}, ranks, problem.walls),
         .offset = halo,
         .count = static_cast<int>(boundary.size()) - halo});
    halo += messages.back().count;
  });

  outbox = processor.allocate<double>(halo);
  inbox = processor.allocate<double>(halo);
  cells.tolerance = problem.tolerance;
  cells.even = processor.allocate<double>(cells.padded_count());
  cells.odd = processor.allocate<double>(cells.padded_count());
  cells.boundary = processor.upload(boundary);
  cells.ghosts = processor.upload(ghosts);
  cells.progress = processor.allocate<Progress>(1);

  // CUDA loads a kernel at its first launch, and that waits for a stream that waits for a peer.
  pack(0);
  unpack(0);
  relax(0);
  judge();
  restart();
}

void Domain::restart() const {
  processor.clear(cells.even, cells.padded_count() * sizeof(double));
  processor.clear(cells.odd, cells.padded_count() * sizeof(double));
  processor.clear(cells.progress, sizeof(Progress));
  processor.synchronise();
}

std::vector<double> Domain::solution() const {
  std::vector<double> values = processor.download(cells.even, cells.padded_count());
  std::size_t kept = 0;
  for_box({}, {cells.size, cells.size, cells.size},
          [&](int x, int y, int z) { values[kept++] = values[cells.index(x, y, z)]; });
  values.resize(kept);
  return values;
}

Solution solve_serially(const Problem& problem, const int* origin) {
  const int size = problem.size;
  const Triple grid{problem.ranks[0] * size, problem.ranks[1] * size, problem.ranks[2] * size};
  std::vector<double> u(static_cast<std::size_t>(grid[0]) * grid[1] * grid[2]);
  std::vector<double> next = u;
  Solution solution;
  while (solution.steps < problem.steps) {
    double change = 0;
    for_box({}, grid, [&](int x, int y, int z) {
      double sum = source(x, y, z);
      for_box({x - 1, y - 1, z - 1}, {x + 2, y + 2, z + 2}, [&](int i, int j, int k) {
        const int other = number_of({i, j, k}, grid, problem.walls);
        if (other != kNobody && (i != x || j != y || k != z)) sum += u[other];
      });
      const int cell = number_of({x, y, z}, grid, false);
      next[cell] = sum / kDiagonal;
      change = std::max(change, std::abs(next[cell] - u[cell]));
    });
    u.swap(next);
    if (++solution.steps % kStepsInRound == 0 && change < problem.tolerance) break;
  }
  for_box({origin[0], origin[1], origin[2]}, {origin[0] + size, origin[1] + size, origin[2] + size},
          [&](int x, int y, int z) {
            solution.values.push_back(u[number_of({x, y, z}, grid, false)]);
          });
  return solution;
}
