#include "transport/gap_reporter.hpp"

#include <bit>
#include <span>
#include <utility>

namespace wv::transport {
namespace {

/// A report repeats what earlier ones said of its run, in case they were lost, up to this length.
constexpr std::uint32_t kLongestRun = 512;

}  // namespace

void GapReporter::on_early(const wire::Headers& request, std::uint32_t rail) {
  Run& run = runs_.at(rail);
  const bool continues = request.psn == run.last + 1;
  if (!continues) {
    if (run.unreported) make_due(rail);
    run.due = false;
  }
  run.last = request.psn;
  run.unreported = true;
  // On a lone rail a break means a loss. On several it is how every run begins.
  if (request.ack_request || (!continues && !context_.rails.several())) make_due(rail);
}

void GapReporter::echo(const wire::Packet& request, std::uint32_t rail) {
  echoes_ |= 1U << rail;
  const wire::Headers& headers = request.headers;
  if (headers.opcode != wire::Opcode::write_only || headers.address != 0 || headers.key != 0 ||
      request.payload.size() != context_.mtu()) {
    return;
  }
  tested_ |= 1U << rail;
  test_ = headers.psn;
}

void GapReporter::make_due(std::uint32_t rail) {
  Run& run = runs_.at(rail);
  if (run.due && due_count_ != 0 && due_.at(due_count_ - 1).rail == rail) --due_count_;
  // One that does not fit is like one that is lost.
  run.due = due_count_ != due_.size();
  if (run.due) due_.at(due_count_++) = {run.last, rail};
  run.unreported = false;
}

void GapReporter::transmit(Turn& turn, const EarlyPackets& early, wire::Psn expected) {
  for (const Due& due : std::span(due_).first(std::exchange(due_count_, 0))) {
    if (!early.has(due.last)) continue;  // Its turn has come, and an acknowledgement says so.
    std::uint32_t length = 1;
    for (wire::Psn psn = due.last.previous(); length < kLongestRun && early.has(psn); ++length) {
      psn = psn.previous();
    }
    const auto last = static_cast<std::uint32_t>(due.last - expected);
    send(turn, due.rail, expected, {last + 1 - length, length});
    echoes_ &= ~(1U << due.rail);
  }
  for (; echoes_ != 0; echoes_ &= echoes_ - 1) {
    send(turn, static_cast<std::uint32_t>(std::countr_zero(echoes_)), expected,
         wire::GapReport::echo());
  }
  for (; tested_ != 0; tested_ &= tested_ - 1) {
    // Its sequence number is used up, so the peer takes nothing from it.
    wire::Headers answer{.opcode = wire::Opcode::read_response_only, .psn = test_};
    turn.send_control(static_cast<std::uint32_t>(std::countr_zero(tested_)), answer,
                      std::span(kTestPayload).first(context_.mtu()));
  }
  if (std::exchange(goes_back_, false)) {
    send(turn, context_.rails.for_responses(), expected, wire::GapReport::go_back());
  }
}

void GapReporter::send(Turn& turn, std::uint32_t rail, wire::Psn expected, wire::GapReport report) {
  ++context_.counters.sequence_naks_sent;
  wire::Headers nak{.syndrome = wire::Syndrome::nak(wire::NakCode::sequence_error),
                    .psn = expected,
                    .message_number = report.message_number()};
  turn.send_control(rail, nak);
}

}  // namespace wv::transport
