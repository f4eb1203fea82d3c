// A request is a verb and its fields, each ended by a newline, and then a payload:
//
//   call    LINE TOOL  arguments                  waits for the outcome
//   whole   LINE TOOL  arguments                  the same, for all of an MCP result
//   start   ADDRESS NUMBER LINE TOOL  arguments   the outcome if it comes at once, else kPending
//   next    ADDRESS                               waits for "NUMBER\n" and the outcome of a pending call
//   cancel  ADDRESS NUMBER
//   leave   ADDRESS                               answers its `next` with "0\n" alone
//   list    query                                 also list-javascript and list-shell, for their signatures
//   display bundle                                adds a MIME bundle, as JSON, to the action's results
//   screen  findings                              whether the code may run
//
// A reply is a ReplyKind and then JSON or a message. A guest process picks its own ADDRESS and NUMBERs.
#include "userspace/broker/tool_access.hpp"

#include <fmt/core.h>

#include <charconv>
#include <map>

#include "base/error.hpp"
#include "userspace/broker/call.hpp"
#include "userspace/broker/catalogue.hpp"
#include "userspace/broker/request_stream.hpp"
#include "userspace/common/json.hpp"
#include "userspace/common/text.hpp"

namespace cordon::broker {
namespace {

constexpr std::size_t kMaxStreams = 1024;
constexpr std::size_t kMaxFieldBytes = 256;
constexpr std::size_t kMaxHeadBytes = 1024;
constexpr std::size_t kMaxQueryBytes = 1024;
constexpr std::size_t kMaxReportBytes = 1 << 20;
constexpr std::size_t kMaxBundleDepth = 64;
constexpr std::uint64_t kBytesPerBundle = 64;     // what keeping one costs, beside its text
constexpr std::uint64_t kLargestValue = 1 << 30;  // a frame's length has 32 bits
constexpr std::uint64_t kValuesInFlight = 8;
// A lone awaited call keeps its stream this long, which spares a quick tool the guest's listening thread.
constexpr std::chrono::milliseconds kPromptReply{1};

std::string_view take_field(std::string_view& request) {
  const std::size_t end = request.substr(0, kMaxFieldBytes + 1).find('\n');
  if (end == std::string_view::npos)
    throw Error(
        fmt::format("a field of the request, such as the tool's name, is over {} bytes", kMaxFieldBytes));
  return std::exchange(request, request.substr(end + 1)).substr(0, end);
}

std::uint32_t take_number(std::string_view& request) {
  const std::string_view field = take_field(request);
  std::uint32_t number = 0;
  const auto [end, error] = std::from_chars(field.begin(), field.end(), number);
  if (error != std::errc() || end != field.end()) throw Error("a field of the request is not a number");
  return number;
}

// The bundle in Cordon's own spelling, so that a result can hold it as it stands.
std::string checked_bundle(std::string_view text) {
  const Json bundle = parse_json(text, "a result", {.bytes = text.size(), .depth = kMaxBundleDepth});
  if (!bundle.is_object() || !bundle.contains("text/plain") || !bundle["text/plain"].is_string())
    throw Error("a result must be an object with the string text/plain");
  return dump_json(bundle);
}

std::string tag(ReplyKind kind) { return {static_cast<char>(kind)}; }

}  // namespace

class ToolAccess::State {
 public:
  State(IoContext& io, ToolAccessOptions options) : io_(io), options_(std::move(options)) {
    options_.max_value_bytes = std::min(options_.max_value_bytes, kLargestValue);
  }

  void adopt(Fd socket) {
    if (finished_ || streams_.size() >= kMaxStreams) return;
    const std::uint64_t max_request = std::max(options_.max_value_bytes, kMaxReportBytes) + kMaxHeadBytes;
    if (!budget_) budget_.emplace(kValuesInFlight * max_request);
    RequestStream::Events events{
        [this](RequestStream& stream, GuestRequest request) { serve(stream, std::move(request)); },
        [this](RequestStream& stream) { forget(stream); }};
    streams_.push_back(
        std::make_shared<RequestStream>(io_, std::move(socket), *budget_, max_request, std::move(events)));
    streams_.back()->start();
  }

  void finish(bool report) {
    finished_ = true;
    if (!report) options_.on_call = {};
    for (const auto& stream : std::exchange(streams_, {})) stream->close();
    listeners_.clear();
    while (!running_.empty()) running_.begin()->second.call->cancel();
    unread_.clear();
    std::ranges::sort(calls, {}, &CallRecord::seq);
  }

  std::vector<CallRecord> calls;
  std::vector<std::string> results;
  std::optional<CallReference> last_delivered;
  bool blocked = false;

 private:
  struct Ticket {
    std::uint32_t address = 0;
    std::uint32_t number = 0;
    bool operator==(const Ticket&) const = default;
  };
  struct Running {
    std::shared_ptr<Call> call;
    RequestStream* stream = nullptr;  // that waits for the outcome
    std::optional<Ticket> ticket;     // where the outcome goes if no stream waits
    Budget::Share share;
    std::unique_ptr<Alarm> prompt;
  };
  struct QueuedReply {
    std::string head;
    std::string text;
    Budget::Share share;
    std::optional<CallReference> carries;
  };

  void serve(RequestStream& stream, GuestRequest request) {
    const bool first = !std::exchange(heard_, true);
    try {
      std::string_view rest = request.bytes;
      const std::string_view verb = take_field(rest);
      if (verb == "call" || verb == "whole")
        return begin_call(stream, request, rest, std::nullopt, verb == "whole");
      if (verb == "start") {
        const Ticket ticket{take_number(rest), take_number(rest)};
        return begin_call(stream, request, rest, ticket);
      }
      if (verb == "next") return listen(stream, take_number(rest));
      if (verb == "leave") return dismiss_listener(stream, take_number(rest));
      if (verb == "cancel") return cancel(stream, {take_number(rest), take_number(rest)});
      if (verb == "list") return list(stream, rest, Notation::kPython);
      if (verb == "list-javascript") return list(stream, rest, Notation::kJavaScript);
      if (verb == "list-shell") return list(stream, rest, Notation::kShell);
      if (verb == "display") return display(stream, request, rest);
      // The runner reports before any of the action's code runs, so a later report is the action's own.
      if (verb == "screen" && first && options_.screen != ScreenMode::kOff) return hear_screen(stream, rest);
      throw Error("the broker does not take this request");
    } catch (const Error& error) {
      stream.reply(tag(ReplyKind::kError), error.what());
    }
  }

  void list(RequestStream& stream, std::string_view query, Notation notation) {
    deliver(stream,
            reserve({ReplyKind::kValue, search_tools(options_, query.substr(0, kMaxQueryBytes), notation)}));
  }

  void display(RequestStream& stream, const GuestRequest& request, std::string_view text) {
    const std::uint64_t cost = request.size + kBytesPerBundle;
    if (cost > options_.max_display_bytes - displayed_bytes_ || request.size > request.bytes.size()) {
      throw Error(
          fmt::format("a result of {} bytes does not fit: an action's results may take {} bytes in all. "
                      "Show less, or write it to a file.",
                      request.size, options_.max_display_bytes));
    }
    displayed_bytes_ += cost;
    auto check = [text = std::string(text)] { return checked_bundle(text); };
    auto keep = [this, alive = std::weak_ptr(alive_), asker = stream.shared_from_this()](auto&& checked) {
      if (alive.expired() || finished_) return;
      try {
        results.push_back(checked());
      } catch (const Error& error) {
        return asker->reply(tag(ReplyKind::kError), error.what());
      }
      asker->reply(tag(ReplyKind::kValue), "null");
    };
    options_.checker ? options_.checker->process(text.size(), std::move(check), std::move(keep))
                     : keep(check);
  }

  void hear_screen(RequestStream& stream, std::string_view report) {
    blocked = options_.screen == ScreenMode::kBlock;  // an unreadable report blocks too
    const Json findings = parse_json(report, "the screen's report", {kMaxReportBytes, 2});
    try {
      for (const Json& finding : findings) {
        Violation violation{.kind = "screen",
                            .operation = finding.at(0),
                            .target = finding.at(1),
                            .rule = options_.screen_rule,
                            .enforcer = "broker",
                            .reason = finding.at(2)};
        if (finding.at(3) != 0) violation.line = finding.at(3).get<std::uint32_t>();
        if (options_.on_violation) options_.on_violation(std::move(violation));
      }
    } catch (const Json::exception&) {
      throw Error("the screen's report is malformed");
    }
    blocked = blocked && !findings.empty();
    stream.reply(tag(ReplyKind::kValue), blocked ? "false" : "true");
  }

  void begin_call(RequestStream& stream, GuestRequest& request, std::string_view rest,
                  std::optional<Ticket> ticket, bool whole = false) {
    CallRecord record{.line = take_number(rest), .after_call = last_delivered};
    record.tool = printable(take_field(rest));
    if (begun_ == options_.max_calls) return refuse_past_limit(stream, record);
    const std::size_t head_bytes = request.bytes.size() - rest.size();
    const std::uint64_t size = record.arguments_bytes = request.size - head_bytes;
    const std::uint64_t seq = record.seq = ++begun_;

    const auto call = std::make_shared<Call>(
        io_, options_, std::move(record),
        [this](CallRecord done, CallReply outcome) { end_call(std::move(done), std::move(outcome)); });
    running_[seq] = {call, &stream, ticket, std::move(request.share)};
    if (size > options_.max_value_bytes)
      call->reject(
          fmt::format("its arguments are {} bytes, and the limit is {}", size, options_.max_value_bytes));
    else if (size > rest.size())
      call->reject("too much data is in flight; make fewer large calls at once");
    else
      call->start(std::move(request.bytes.erase(0, head_bytes)), whole);
    if (ticket && running_.contains(seq)) release_stream_soon(running_[seq]);
  }

  void refuse_past_limit(RequestStream& stream, const CallRecord& record) const {
    const std::string reason = fmt::format("an action may make {} tool calls", options_.max_calls);
    if (options_.on_violation) options_.on_violation(tool_violation(record, "limits.tool_calls", reason));
    stream.reply(tag(ReplyKind::kDenied),
                 fmt::format("{} was refused by limits.tool_calls: {}. {}", record.tool, reason, kNoRetry));
  }

  void release_stream_soon(Running& running) {
    const auto release = [&running] {
      std::exchange(running.stream, nullptr)->reply(tag(ReplyKind::kPending));
    };
    if (running_.size() > 1) return release();
    running.prompt = std::make_unique<Alarm>(io_);
    running.prompt->set(kPromptReply, release);
  }

  QueuedReply reserve(CallReply outcome) {
    if (auto share = budget_->take(outcome.text.size()))
      return {tag(outcome.kind), std::move(outcome.text), *std::move(share)};
    return {tag(ReplyKind::kError), "the result was dropped: too much data is in flight"};
  }

  void end_call(CallRecord record, CallReply outcome) {
    Running running = std::move(running_.extract(record.seq).mapped());
    running.share.reset();
    const bool from_tool = outcome.from_tool;
    QueuedReply reply = reserve(std::move(outcome));
    if (from_tool) reply.carries = CallReference{record.seq, record.tool};
    // The guest wakes while the record is written. Nothing that it does next is heard before that is done.
    if (!finished_) send_outcome(running, std::move(reply));
    if (options_.on_call) options_.on_call(record);
    std::string().swap(record.arguments);
    calls.push_back(std::move(record));
  }

  void send_outcome(const Running& running, QueuedReply reply) {
    if (running.stream != nullptr) return deliver(*running.stream, std::move(reply));
    if (!running.ticket) return;
    reply.head.insert(0, std::to_string(running.ticket->number) + "\n");
    if (auto listener = listeners_.extract(running.ticket->address))
      return deliver(*listener.mapped(), std::move(reply));
    unread_.emplace(running.ticket->address, std::move(reply));
  }

  void deliver(RequestStream& stream, QueuedReply reply) {
    if (reply.carries) last_delivered = std::move(reply.carries);
    stream.reply(std::move(reply.head), std::move(reply.text), std::move(reply.share));
  }

  void listen(RequestStream& stream, std::uint32_t address) {
    const auto oldest = unread_.lower_bound(address);
    if (oldest != unread_.end() && oldest->first == address)
      return deliver(stream, std::move(unread_.extract(oldest).mapped()));
    listeners_[address] = &stream;
  }

  void dismiss_listener(RequestStream& stream, std::uint32_t address) {
    if (!unread_.contains(address)) send_outcome({.ticket = Ticket{address, 0}}, {});
    stream.reply(tag(ReplyKind::kValue), "null");
  }

  void cancel_first(const std::function<bool(const Running&)>& wanted) {
    for (auto& [seq, running] : running_) {
      if (!wanted(running)) continue;
      running.stream = nullptr;
      running.ticket.reset();
      return running.call->cancel();
    }
  }

  void cancel(RequestStream& stream, Ticket ticket) {
    cancel_first(
        [&](const Running& running) { return running.ticket == ticket && running.stream == nullptr; });
    stream.reply(tag(ReplyKind::kValue), "null");
  }

  void forget(RequestStream& stream) {
    cancel_first([&](const Running& running) { return running.stream == &stream; });
    std::erase_if(listeners_, [&](const auto& listener) { return listener.second == &stream; });
    std::erase_if(streams_, [&](const auto& owned) { return owned.get() == &stream; });
  }

  IoContext& io_;
  ToolAccessOptions options_;
  std::optional<Budget> budget_;
  std::vector<std::shared_ptr<RequestStream>> streams_;
  std::map<std::uint64_t, Running> running_;           // by seq; the only lasting owner of each Call
  std::map<std::uint32_t, RequestStream*> listeners_;  // by address
  std::multimap<std::uint32_t, QueuedReply> unread_;
  std::uint64_t begun_ = 0;
  std::uint64_t displayed_bytes_ = 0;
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
  bool heard_ = false;
  bool finished_ = false;
};

ToolAccess::ToolAccess(IoContext& io, ToolAccessOptions options)
    : state_(std::make_unique<State>(io, std::move(options))) {}
ToolAccess::~ToolAccess() { state_->finish(false); }

void ToolAccess::adopt(Fd socket) { state_->adopt(std::move(socket)); }
void ToolAccess::finish() { state_->finish(true); }
const std::vector<CallRecord>& ToolAccess::calls() const { return state_->calls; }
const std::optional<CallReference>& ToolAccess::last_delivered() const { return state_->last_delivered; }
std::vector<std::string> ToolAccess::take_results() { return std::move(state_->results); }
bool ToolAccess::blocked() const { return state_->blocked; }

}  // namespace cordon::broker
