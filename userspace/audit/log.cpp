#include "userspace/audit/log.hpp"

#include <fcntl.h>

#include <filesystem>
#include <thread>

#include "base/error.hpp"
#include "userspace/audit/chain.hpp"
#include "userspace/audit/retention.hpp"
#include "userspace/audit/thread.hpp"
#include "userspace/common/json.hpp"
#include "userspace/common/sha256.hpp"
#include "userspace/common/text.hpp"

namespace cordon::audit {
namespace {

constexpr std::chrono::seconds kRetentionInterval(60);

// A record's own members, as text. Whatever it is given, the line stays under the readers' limit.
class Members {
 public:
  Members() { text_.reserve(512); }

  void add_context(const ActionContext& action) {
    add_text("action_id", action.action_id);
    add_text("tool_call_id", action.tool_call_id);
    text_.append(R"(,"uid":)").append(std::to_string(action.uid));
    add_text("policy_sha256", action.policy_sha256);
    if (!action.profile.empty()) add_text("profile", action.profile);
    if (!action.principal.empty()) add_text("principal", action.principal);
    const std::size_t start = text_.size();
    if (!action.agent.empty()) add_text("agent", action.agent);
    if (!action.conversation_id.empty()) add_text("conversation_id", action.conversation_id);
    if (!action.traceparent.empty()) add_text("traceparent", action.traceparent);
    if (text_.size() > start) text_.replace(start, 1, R"(,"claimed":{)").append("}");
    has_context_ = true;
  }

  void add_fields(const Json& fields) {
    if (!fields.is_object()) return;
    for (const auto& [key, value] : fields.get_ref<const Json::object_t&>()) {
      add_key(is_reserved(key) ? "call_" + key : key);
      add_value(value);
    }
    if (shortened_) text_ += R"(,"shortened":true)";
  }

  void add_text(std::string_view key, std::string_view value) {
    add_key(key);
    add_string(value);
  }
  void add_number(std::string_view key, std::uint64_t value) {
    add_key(key);
    text_ += std::to_string(value);
  }
  const std::string& text() const { return text_; }

 private:
  static constexpr std::size_t kMaxStringBytes = 64 << 10;
  static constexpr std::size_t kMaxListBytes = 256 << 10;

  bool is_reserved(std::string_view key) const {
    for (const std::string_view own : {"v", "seq", "time", "type", "id", "prev"})
      if (key == own) return true;
    for (const std::string_view own :
         {"action_id", "tool_call_id", "uid", "policy_sha256", "principal", "claimed"})
      if (has_context_ && key == own) return true;
    return false;
  }
  void add_key(std::string_view key) {
    text_ += ',';
    append_json_string(text_, key);
    text_ += ':';
  }
  void add_string(std::string_view value) {
    if (value.size() <= kMaxStringBytes) return append_json_string(text_, value);
    append_json_string(text_, shorten(value, kMaxStringBytes));
    shortened_ = true;
  }
  void add_value(const Json& value) {
    if (value.is_string()) return add_string(value.get_ref<const std::string&>());
    if (!value.is_structured()) return void(text_ += dump_json(value));
    const std::size_t start = text_.size();
    for (const auto& item : value.items()) {
      if (text_.size() - start > kMaxListBytes) {
        shortened_ = true;
        break;
      }
      value.is_object() ? add_key(item.key()) : text_.push_back(',');
      add_value(item.value());
    }
    text_.replace(start, 1, value.is_object() ? "{" : "[").append(value.is_object() ? "}" : "]");
  }

  std::string text_;
  bool has_context_ = false;
  bool shortened_ = false;
};

}  // namespace

class Log::Writer {
 public:
  Writer(const std::string& path, LogOptions options)
      : store(path), options_(options), chain_(store, options.sync_interval.count() > 0) {
    const std::lock_guard opened(chain_);
    if (options_.sync_interval.count() > 0) keeper_ = start_thread([this](auto stop) { keep(stop); });
  }

  void write(std::string_view type, const ActionContext* action, const Json& fields,
             std::string_view code = {}) {
    Members members;
    if (action != nullptr) members.add_context(*action);
    members.add_fields(fields);
    std::unique_lock guard(mutex);
    bool rotated = false;
    try {
      const std::lock_guard locked(chain_);
      rotated = chain_.segment_bytes() >= options_.rotate_bytes;
      if (rotated) chain_.rotate();
      report_losses();
      if (!code.empty()) add_code(members, code);
      chain_.append(type, members.text());
    } catch (const Error& error) {
      ++lost_;
      failure = error.what();
      throw Error("the audit log cannot be written: " + failure);
    }
    failure.clear();
    if (observer) observer(type, fields);
    if (!rotated) return;
    retention_due_ = {};
    guard.unlock();
    if (options_.sync_interval.count() == 0) attempt([this] { apply_retention(); });
  }

  const Store store;
  std::mutex mutex;
  std::string failure;
  Observer observer;

 private:
  // For records of the log's own. Both locks are held.
  void note(std::string_view type, const Json& fields) {
    Members members;
    members.add_fields(fields);
    chain_.append(type, members.text());
    if (observer) observer(type, fields);
  }

  void report_losses() {
    if (lost_ > 0) note("gap", {{"reason", "records could not be written"}, {"count", lost_}});
    lost_ = 0;
    if (!sync_failure_.empty())
      note("gap", {{"reason", "records may not have reached the disk"}, {"error", sync_failure_}});
    sync_failure_.clear();
  }

  // Finds out that the log is writable again even if its failure has driven every caller away.
  void recover() {
    const std::lock_guard guard(mutex);
    if (lost_ == 0 && sync_failure_.empty()) return;
    const std::lock_guard locked(chain_);
    report_losses();
    failure.clear();
  }

  void add_code(Members& members, std::string_view code) {
    const std::string sha256 = sha256_hex(code);
    members.add_text("code_sha256", sha256);
    members.add_number("code_bytes", code.size());
    if (options_.keep_code) members.add_number("code_offset", chain_.keep_code(sha256, code));
  }

  // The record comes first: it is how verify tells retention from theft.
  void apply_retention() {
    const Expired expired = find_expired(store, options_);
    if (expired.segments.empty()) return;
    {
      const std::lock_guard guard(mutex);
      const std::lock_guard locked(chain_);
      note("retention", {{"removed_through", expired.last_seq}});
    }
    remove_segments(store, expired);
  }

  void sync() {
    std::unique_lock guard(mutex);
    std::vector<Fd> files = chain_.take_unsynced();
    guard.unlock();
    if (files.empty()) return;
    // New and renamed files are only as safe as their folders.
    for (const std::string& folder :
         {store.folder(), std::filesystem::path(store.log()).parent_path().string()})
      files.push_back(open_if_present(folder));
    for (const Fd& file : files) {
      if (!file || fdatasync(file.get()) == 0) continue;
      const std::string cause = std::strerror(errno);
      const std::lock_guard failed(mutex);
      failure = sync_failure_ = "cannot sync the audit log: " + cause;
    }
  }

  // Housekeeping has no caller to throw to.
  template <typename Work>
  void attempt(Work work) {
    try {
      work();
    } catch (const std::exception& error) {
      const std::lock_guard guard(mutex);
      failure = error.what();
    }
  }

  bool take_retention_turn() {
    const std::lock_guard guard(mutex);
    const auto time = std::chrono::steady_clock::now();
    if (time < retention_due_) return false;
    retention_due_ = time + kRetentionInterval;
    return true;
  }

  void keep(const std::stop_token& stop) {
    for (bool running = true; running;) {
      running = pause_for(options_.sync_interval, stop);
      if (take_retention_turn()) attempt([this] { apply_retention(); });
      attempt([this] { recover(); });
      attempt([this] { sync(); });
    }
  }

  const LogOptions options_;
  Chain chain_;
  std::uint64_t lost_ = 0;
  std::string sync_failure_;
  std::chrono::steady_clock::time_point retention_due_;
  std::jthread keeper_;
};

Log::Log(const std::string& path, LogOptions options) : writer_(std::make_unique<Writer>(path, options)) {}
Log::~Log() = default;

void Log::start_action(const ActionContext& action, std::string_view code, const Json& fields) {
  writer_->write("action_start", &action, fields, code);
}

void Log::violation(const ActionContext& action, const Violation& violation, bool repeat) {
  Json fields = violation;
  if (repeat) fields["repeat"] = true;
  append("violation", action, fields);
}

void Log::append(std::string_view type, const ActionContext& action, const Json& fields) {
  writer_->write(type, &action, fields);
}

void Log::append(std::string_view type, const Json& fields) { writer_->write(type, nullptr, fields); }

bool Log::keep_policy(const std::string& sha256, std::string_view text) {
  const std::string path = writer_->store.policy(sha256);
  // A power cut can leave the name without the content.
  if (struct stat kept{}; stat(path.c_str(), &kept) == 0 && (kept.st_size > 0 || text.empty())) return false;
  writer_->store.create();
  replace_file(path, text, Durability::kCached);
  return true;
}

void Log::observe(Observer observer) {
  const std::lock_guard guard(writer_->mutex);
  writer_->observer = std::move(observer);
}

const std::string& Log::path() const { return writer_->store.log(); }

std::string Log::failure() const {
  const std::lock_guard guard(writer_->mutex);
  return writer_->failure;
}

}  // namespace cordon::audit
