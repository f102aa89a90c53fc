#pragma once

#include <stdexcept>

namespace wv {

/// The one exception that set-up calls throw. Its message names the cause and the remedy.
/// The data path never throws; it returns a `Status`.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace wv
