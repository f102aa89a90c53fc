#include "world/hub.hpp"

#include <fmt/format.h>

#include <exception>
#include <utility>

#include "base/log.hpp"
#include "base/text.hpp"
#include "world/ranks_text.hpp"

namespace wv::world {
namespace {

std::string describe(const Contribution& contribution) {
  switch (contribution.collective) {
    case Collective::start:
      return "World()";
    case Collective::barrier:
      return "barrier";
    case Collective::all_gather:
      return "all_gather of bytes";
    case Collective::all_gather_equal:
      return fmt::format("all_gather of a value of {} bytes", contribution.bytes.size());
    case Collective::expose:
      return "expose";
  }
  return "";
}

bool match(const Contribution& one, const Contribution& other) {
  const bool same_size = one.bytes.size() == other.bytes.size();
  const bool any_size =
      one.collective == Collective::all_gather || one.collective == Collective::start;
  return one.collective == other.collective && (same_size || any_size);
}

}  // namespace

Hub::Hub(std::vector<Channel> ranks) {
  ranks_.reserve(ranks.size());
  for (Channel& channel : ranks) ranks_.push_back({std::move(channel)});
  thread_ = std::thread([this] { run(); });
}

Hub::~Hub() {
  stop_.ring();
  thread_.join();
}

void Hub::run() noexcept {
  try {
    do {
      for (std::uint32_t rank = 0; rank < ranks_.size(); ++rank) hear(rank);
    } while (retired_ < ranks_.size() && await_traffic());
  } catch (const std::exception& error) {
    base::log(LogLevel::error, LogLevel::error, error.what());
  }
  ranks_.clear();
}

bool Hub::await_traffic() {
  std::vector<pollfd> polled;
  polled.reserve(ranks_.size() + 1);
  for (const Rank& rank : ranks_) polled.push_back(rank.channel.interest());
  polled.push_back(stop_.interest());
  poll_until(polled, kNever);
  for (std::size_t i = 0; i < ranks_.size(); ++i) ranks_[i].channel.serve(polled[i]);
  return polled.back().revents == 0;
}

void Hub::hear(std::uint32_t from) {
  Rank& rank = ranks_[from];
  while (std::optional<Message> message = rank.channel.next()) {
    if (!handle(from, *message)) rank.channel.close();
  }
  if (rank.channel.is_open() || rank.gone) return;

  rank.gone = true;
  const std::string reason =
      rank.left ? fmt::format("rank {} has destroyed its World. Keep it until all are done.", from)
                : fmt::format("rank {} died or its host was cut off. Look at its output.", from);
  retire(from, reason);
  const Channel::Frame news = Channel::frame_of(Gone{from, reason});
  for (Rank& other : ranks_) other.channel.send(news);
}

/// False for a message that no rank would send.
bool Hub::handle(std::uint32_t from, Message& message) {
  if (auto* offer = std::get_if<Offer>(&message)) return relay(from, *offer);
  if (auto* outcome = std::get_if<Outcome>(&message)) return relay(from, *outcome);
  if (auto* part = std::get_if<Contribution>(&message)) return contribute(from, *part);
  if (const auto* overdue = std::get_if<Overdue>(&message)) {
    // Otherwise the answer crossed it on the way.
    if (ranks_[from].waiting) report_overdue(Duration(overdue->waited_ns));
    return true;
  }
  if (!std::holds_alternative<Leave>(message)) return false;
  retire(from, fmt::format("rank {} destroyed its World without making this collective call. Make "
                           "the same calls on every rank, and look at its output.",
                           from));
  return true;
}

template <class Relayed>
bool Hub::relay(std::uint32_t from, Relayed& message) {
  const std::uint32_t to = std::exchange(message.peer, from);
  if (to >= ranks_.size()) return false;
  ranks_[to].channel.send(std::move(message));
  return true;
}

bool Hub::contribute(std::uint32_t from, Contribution& contribution) {
  Rank& rank = ranks_[from];
  if (rank.waiting || contribution.bytes.size() > kMaxGatherSize / ranks_.size()) return false;
  rank.contribution = std::move(contribution);
  rank.waiting = true;
  ++contributors_;
  if (!ended_.empty()) answer_contributors(Failure{ended_});
  if (contributors_ < ranks_.size()) return true;

  if (std::string fault = find_fault(); !fault.empty()) {
    answer_contributors(Failure{std::move(fault)});
    return true;
  }
  Gathered gathered;
  for (Rank& each : ranks_) gathered.parts.push_back(std::move(each.contribution.bytes));
  answer_contributors(std::move(gathered));
  return true;
}

std::string Hub::find_fault() const {
  for (std::uint32_t rank = 0; rank < ranks_.size(); ++rank) {
    const std::string& error = ranks_[rank].contribution.error;
    if (!error.empty()) return fmt::format("on rank {}: {}", rank, error);
  }
  const Contribution& first = ranks_.front().contribution;
  for (std::uint32_t rank = 0; rank < ranks_.size(); ++rank) {
    const Contribution& part = ranks_[rank].contribution;
    if (!match(first, part)) {
      return fmt::format(
          "rank 0 called {} while rank {} called {}. Make the same collective calls in the same "
          "order on every rank.",
          describe(first), rank, describe(part));
    }
  }
  return "";
}

void Hub::report_overdue(Duration waited) {
  std::vector<std::uint32_t> missing;
  std::string call;
  for (std::uint32_t rank = 0; rank < ranks_.size(); ++rank) {
    if (ranks_[rank].waiting) {
      call = describe(ranks_[rank].contribution);
    } else {
      missing.push_back(rank);
    }
  }
  end_collectives(fmt::format(
      "{} did not reach {} within {}. Make the same collective calls on every rank, or raise "
      "WARPVERBS_COLLECTIVE_TIMEOUT.",
      name_ranks(missing), call, base::format_duration(waited)));
}

void Hub::retire(std::uint32_t rank, const std::string& reason) {
  if (!std::exchange(ranks_[rank].left, true)) ++retired_;
  end_collectives(reason);
}

/// The first reason stays, since the later ones are its consequences.
void Hub::end_collectives(const std::string& reason) {
  if (ended_.empty()) ended_ = reason;
  answer_contributors(Failure{ended_});
}

void Hub::answer_contributors(const Message& answer) {
  if (contributors_ == 0) return;
  const Channel::Frame frame = Channel::frame_of(answer);
  for (Rank& rank : ranks_) {
    if (std::exchange(rank.waiting, false)) rank.channel.send(frame);
  }
  contributors_ = 0;
}

}  // namespace wv::world
