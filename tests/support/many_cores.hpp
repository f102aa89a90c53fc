// Lets the code for large machines run on a small one. It is slow there, but must still be right.
#pragma once

#include <cstdint>

namespace wv::test {

/// While it lives, new NICs find that the process may use 16 cores.
class ManyCores {
 public:
  ManyCores();
  ManyCores(const ManyCores&) = delete;
  ManyCores& operator=(const ManyCores&) = delete;
  ~ManyCores();
};

/// How often the process's couriers have gone back to sleep after being called.
std::uint64_t courier_shifts();

}  // namespace wv::test
