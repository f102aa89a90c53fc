#include "world/node_list.hpp"

#include <cctype>
#include <charconv>

#include "base/fail.hpp"
#include "base/text.hpp"

namespace wv::world {
namespace {

class Parser {
 public:
  Parser(std::string_view what, std::string_view text)
      : what_(what), text_(text), rest_(base::trim(text)) {}

  NodeList list() {
    if (text_.size() > kMaxNodeListSize) {
      refuse(fmt::format("it has over {} characters", kMaxNodeListSize));
    }
    NodeList all = pattern();
    while (take(',')) all.count = limited(all.count + pattern().count);
    if (!rest_.empty()) refuse("it has a stray character");
    return all;
  }

 private:
  /// Literal text and bracketed sets, which multiply.
  NodeList pattern() {
    NodeList nodes{.first = "", .count = 1};
    while (!rest_.empty()) {
      const char c = rest_.front();
      if (take('[')) {
        const NodeList numbers = set();
        nodes.first += numbers.first;
        nodes.count = limited(nodes.count * numbers.count);
      } else if (std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '-' || c == '.' ||
                 c == '_') {
        nodes.first += c;
        rest_.remove_prefix(1);
      } else {
        break;
      }
    }
    if (nodes.first.empty()) refuse("a name is missing");
    return nodes;
  }

  NodeList set() {
    NodeList numbers = range();
    while (take(',')) numbers.count = limited(numbers.count + range().count);
    if (!take(']')) refuse("a bracket is not closed");
    return numbers;
  }

  NodeList range() {
    const std::string_view start = rest_;
    const std::uint64_t low = number();
    std::string digits(start.substr(0, start.size() - rest_.size()));  // With its leading zeros.
    const std::uint64_t high = take('-') ? number() : low;
    if (high < low) refuse("a range runs backwards");
    return {.first = std::move(digits), .count = limited(limited(high - low) + 1)};
  }

  std::uint64_t number() {
    std::uint64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc()) refuse("a number in brackets is missing or too large");
    rest_.remove_prefix(static_cast<std::size_t>(end - rest_.data()));
    return value;
  }

  bool take(char c) {
    if (!rest_.starts_with(c)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  std::uint64_t limited(std::uint64_t count) const {
    if (count > kMaxNodes) refuse(fmt::format("it names over {} nodes", kMaxNodes));
    return count;
  }

  [[noreturn]] void refuse(std::string_view why) const {
    base::fail(
        "{}: cannot read {} as a node list such as \"gpu[01-04,07]\": {}. Set WARPVERBS_RENDEZVOUS "
        "to "
        "the host of rank 0.",
        what_, base::quote(text_), why);
  }

  std::string_view what_;
  std::string_view text_;
  std::string_view rest_;
};

}  // namespace

NodeList parse_node_list(std::string_view what, std::string_view text) {
  return Parser(what, text).list();
}

}  // namespace wv::world
