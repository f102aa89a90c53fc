#pragma once

#include <memory>
#include <variant>

#include "base/clock.hpp"
#include "link/rail_links.hpp"

namespace wv::nic {

class Lane;

/// What a lane polls in place of a socket. Calls need the lane's lock.
class Feed {
 public:
  virtual ~Feed() = default;

  /// Gives endpoints what has come for them, and activates them. Returns whether there was any.
  virtual bool poll(Lane& lane, Time now) = 0;

  /// After `arm`, it becomes readable at the next thing to come.
  virtual int descriptor() const = 0;
  virtual void arm() = 0;
  /// Whether some things come without making it readable.
  virtual bool needs_polling() const = 0;
};

using Medium = std::variant<std::unique_ptr<link::RailLinks>, std::unique_ptr<Feed>>;

}  // namespace wv::nic
