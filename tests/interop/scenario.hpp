// What one end asks of the other. Both ends work out the same steps, and what they must lead to.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "interop/endpoint.hpp"

namespace wv::interop {

/// Requests that are posted together.
struct Step {
  std::string name;
  std::vector<Request> requests;
  bool late_receive = false;  ///< The responder posts its receive only after an RNR NAK.
};

/// The steps of one connection, and the memory of both its ends as it should be.
class Scenario {
 public:
  /// Every operation that succeeds.
  static Scenario every_operation(std::uint32_t mtu);

  /// One request that the responder must refuse, which ends the connection.
  static Scenario bad_key(Kind kind);

  const std::vector<Step>& steps() const { return steps_; }
  const std::vector<std::byte>& memory(bool of_requester) const {
    return of_requester ? requester_ : responder_;
  }

  /// Does to the two memories what the request should.
  void apply(const Request& request);

 private:
  Scenario() = default;
  Segment take(std::uint64_t size);
  Segment take_word();
  Segments take_list(const std::vector<std::uint64_t>& sizes);
  Request transfer(Kind kind, const std::vector<std::uint64_t>& sizes);
  void add_transfers(std::uint64_t mtu);
  void add_atomics();
  void add_signals(std::uint64_t mtu);
  void fill_memory();

  std::vector<Step> steps_;
  std::uint64_t taken_ = 0;
  std::vector<std::uint64_t> zeroed_words_;
  std::vector<std::byte> requester_;
  std::vector<std::byte> responder_;
};

}  // namespace wv::interop
