// Kernels and streams that reach a peer's mapped memory, on a real or an emulated GPU.
#pragma once

#include "support/conformance.hpp"

namespace wv::test {

class Mapped : public PlaceTest {};

/// Writes its whole source to the peer's target again and again, until the peer refuses.
class Flood {
 public:
  Flood(Gpu& gpu, const Shape& shape, Side& side);
  /// Whether the first write has completed.
  bool has_landed() const;
  void expect_failure(Status status);

 private:
  Side& side_;
  Running kernel_;
};

/// Destroys the side's target, and expects that no write lands after that. `settle` returns once
/// the flood has ended.
void deregister_under_flood(Gpu& gpu, Side& side, const std::function<void()>& settle);

}  // namespace wv::test
