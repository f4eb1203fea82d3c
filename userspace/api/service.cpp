#include "userspace/api/service.hpp"

#include <utility>

#include <algorithm>
#include <boost/asio/io_context.hpp>
#include <boost/asio/signal_set.hpp>

#include "userspace/api/config.hpp"
#include "userspace/api/http/http_api.hpp"
#include "userspace/api/status.hpp"
#include "userspace/audit/monitoring.hpp"
#include "userspace/common/descriptor_limit.hpp"
#include "userspace/common/text.hpp"
#include "userspace/controller/posture.hpp"
#include "userspace/controller/template_cache.hpp"
#include "userspace/policy/policy.hpp"

namespace cordon::api {
namespace {

constexpr std::chrono::seconds kFilePoll{1};
constexpr std::chrono::minutes kRetryPause{
    1};  // after a failed reload, whose cause may lie in no watched file
constexpr std::chrono::hours kLongestIdleness{1};   // of a controller that was started on demand
constexpr std::chrono::seconds kLongestGoodbye{5};  // for clients to take their last answers

void say(const std::string& text) { std::fprintf(stderr, "cordon: %s\n", printable(text).c_str()); }

// Taken with the configuration, so that watching the files needs no parsing.
void find_includes(Config& config) {
  const auto add = [&](const std::vector<std::string>& policies, const std::vector<std::string>& ceilings) {
    std::ranges::move(policy::included_files({.policies = policies, .system_ceilings = ""}),
                      std::back_inserter(config.included_by_policies));
    std::ranges::move(policy::included_files({.ceilings = ceilings, .system_ceilings = ""}),
                      std::back_inserter(config.included_by_ceilings));
  };
  config.included_by_ceilings = policy::included_files({});
  add(config.controller.policies, config.controller.ceilings);
  for (const auto& [name, profile] : config.controller.profiles) add(profile.policies, profile.ceilings);
}

Config configure(const ServeOptions& options) {
  Config config = read_config(options.config);
  controller::Settings& settings = config.controller;
  if (!options.socket.empty()) config.socket.path = options.socket;
  if (config.socket.path.empty()) throw Error("name the socket with --socket PATH");
  if (!options.audit_log.empty()) settings.audit_log = options.audit_log;
  settings.policies.insert(settings.policies.end(), options.policies.begin(), options.policies.end());
  settings.ceilings.insert(settings.ceilings.end(), options.ceilings.begin(), options.ceilings.end());
  find_includes(config);
  return config;
}

// Of the ceilings and credentials, whose change starts a reload. It follows links, so it also changes when
// Kubernetes swaps a ConfigMap's folder.
std::string fingerprint_watched(const Config& config) {
  const controller::Settings& settings = config.controller;
  std::vector<std::string> paths = settings.ceilings;
  for (const auto& [name, profile] : settings.profiles)
    paths.insert(paths.end(), profile.ceilings.begin(), profile.ceilings.end());
  paths.insert(paths.end(), config.included_by_ceilings.begin(), config.included_by_ceilings.end());
  paths.insert(paths.end(), settings.secret_files.begin(), settings.secret_files.end());
  paths.insert(paths.end(), {config.http.tls.cert_file, config.http.tls.ca_file});
  std::ranges::move(policy::system_ceiling_files(), std::back_inserter(paths));
  std::ranges::sort(paths);
  return controller::fingerprint(paths);
}

// Of the files that otherwise wait for a SIGHUP, and are watched too once a reload has failed.
std::string fingerprint_all(const ServeOptions& options, const Config& config) {
  std::vector<std::string> paths = config.controller.policies;
  for (const auto& [name, profile] : config.controller.profiles)
    paths.insert(paths.end(), profile.policies.begin(), profile.policies.end());
  paths.insert(paths.end(), config.included_by_policies.begin(), config.included_by_policies.end());
  paths.push_back(options.config);
  return controller::fingerprint(paths) + fingerprint_watched(config);
}

std::vector<audit::Metric> load_metrics(const controller::Load& load) {
  return {{"actions_running", "Actions that are running.", {{"", load.running}}},
          {"actions_queued", "Actions that wait for their turn.", {{"", load.queued}}},
          {"sessions", "Sessions that are open.", {{"", load.sessions}}},
          {"ready_cells", "Cells in the pools.", {{"", load.ready_cells}}}};
}

// Owns the process of `cordon serve`: its configuration, controller, listeners and signals.
class Daemon {
 public:
  explicit Daemon(const ServeOptions& options)
      : options_(options),
        config_(configure(options)),
        wanted_(config_),
        watched_(fingerprint_watched(config_)),
        tried_(fingerprint_all(options, config_)),
        controller_(io_, config_.controller),
        audit_(io_, controller_.log(), config_.audit, [this] { return metrics(); }) {}

  void run() {
    if (options_.exit_with_stdin) watch_stdin();
    controller_.warm_up([this](const Expected<>& proven) {
      if (!proven) throw Error(proven.error());
      if (!stopping_) open();
    });
    wait_for_signal();
    io_.run();
  }

 private:
  std::vector<audit::Metric> metrics() const {
    std::vector<audit::Metric> all = load_metrics(controller_.load());
    if (server_) std::ranges::move(posture_metrics(controller_.posture()), std::back_inserter(all));
    return all;
  }

  // It reads the files only if one of them has been touched.
  void look_for_stale_files() {
    const controller::Posture& posture = controller_.posture();
    std::vector<std::string> paths = posture.files(wanted_.controller);
    paths.push_back(options_.config);
    const std::string seen = controller::fingerprint(paths);
    if (std::exchange(compared_, seen) == seen) return;
    std::vector<std::string> stale = posture.find_stale(wanted_.controller);
    if (!options_.config.empty() && controller::has_changed(options_.config, config_.text))
      stale.push_back(options_.config);
    controller_.note_stale(std::move(stale));
  }

  void open() {
    server_.emplace(io_, controller_, config_.socket, config_.connections);
    if (!config_.http.listen.empty()) http_.emplace(io_, controller_, config_.http);
    poll_files();
    notify_supervisor("READY=1");
    std::printf("cordon: listening on %s\n", printable(config_.socket.path).c_str());
    std::fflush(stdout);
    if (std::exchange(reload_waits_, false)) reload();
  }

  void wait_for_signal() {
    signals_.async_wait([this](const boost::system::error_code&, int signal) {
      wait_for_signal();
      if (signal == SIGHUP) return reload();
      if (stopping_) return cancel_actions();
      stop();
    });
  }

  void watch_stdin() {
    stdin_.emplace(io_, STDIN_FILENO, Watch::For::kReading, [this] {
      char ignored[256];
      if (::read(STDIN_FILENO, ignored, sizeof ignored) > 0) return;
      stdin_.reset();
      if (!stopping_) stop();
      cancel_actions();
    });
  }

  void poll_files() {
    poll_.set(kFilePoll, [this] {
      if (fingerprint_watched(config_) != watched_ ||
          ((stale_ || options_.on_demand) && fingerprint_all(options_, wanted_) != tried_))
        reload();
      if (options_.on_demand) stop_if_idle();
      look_for_stale_files();
      poll_files();
    });
  }

  void stop_if_idle() {
    const controller::Load load = controller_.load();
    if (load.running + load.queued + load.sessions > 0) last_busy_ = Clock::now();
    if (!stopping_ && Clock::now() - last_busy_ > kLongestIdleness) stop();
  }

  void reload() {
    reload_waits_ = !server_;
    if (stopping_ || reload_waits_) return;
    notify_supervisor("RELOADING=1");
    // Taken before the files are read, so that a change in between is noticed, and a bad file is tried once.
    watched_ = fingerprint_watched(config_);
    tried_ = fingerprint_all(options_, wanted_);
    retry_.cancel();
    auto fresh = expect_from([this] { return configure(options_); });
    if (fresh) {
      wanted_ = fresh.value();
      tried_ = fingerprint_all(options_, wanted_);
    }
    // No fault in another file, and no slow trial, may hold up a ceiling.
    controller_.bind_ceilings(wanted_.controller, [this, fresh]() mutable {
      if (stopping_) return;
      controller_.abandon_reload();
      try {
        try_config(std::move(fresh.value()));
      } catch (const std::exception& error) {
        end_reload(error);
      }
    });
  }

  void try_config(Config fresh) {
    const auto fixed = [](const Config& of) {
      return std::tie(of.socket.path, of.socket.mode, of.socket.group, of.controller.audit_log,
                      of.controller.cache_folder, of.http.listen, of.http.request_bytes,
                      of.http.request_timeout);
    };
    if (fixed(fresh) != fixed(config_))
      throw Error("changing a listener, the audit log or the cache needs a restart");
    if (fresh.audit.log != config_.audit.log || fresh.audit.metrics != config_.audit.metrics)
      throw Error("changing [audit] or [metrics] needs a restart");
    const std::string watched = fingerprint_watched(fresh);
    const auto reload_http = http_ ? http_->prepare_reload(fresh.http) : [] {};
    controller_.reload(fresh.controller, [this, fresh, watched, reload_http](const Expected<>& outcome) {
      if (outcome) {
        reload_http();
        server_->reconfigure(fresh.connections);
        config_ = fresh;
        watched_ = watched;
      }
      end_reload(outcome ? adopt_sinks() : outcome);
    });
  }

  Expected<> adopt_sinks() try {
    audit_.set_sinks(config_.audit.sinks);
    return {};
  } catch (const std::exception& error) {
    return error;
  }

  void end_reload(const Expected<>& outcome) {
    stale_ = !outcome;
    audit_.set_policy_stale(stale_);
    compared_.clear();
    look_for_stale_files();
    if (stale_) {
      retry_.set(kRetryPause, [this] { reload(); });
      const std::string failure = outcome.error();
      say("the old settings stay in force: " + failure);
      try {
        controller_.note_failed_reload(failure);
        // A fault in a policy must not keep a replaced token valid, or a renewed certificate out.
        if (http_) http_->prepare_reload(config_.http)();
      } catch (const Error& error) {
        say(error.what());
      }
    }
    notify_supervisor("READY=1");
  }

  void stop() {
    stopping_ = true;
    controller_.abandon_reload();
    notify_supervisor("STOPPING=1");
    deadline_.set(config_.drain_timeout, [this] { cancel_actions(); });
    controller_.drain([this] {
      if (!server_) return io_.stop();
      deadline_.set(kLongestGoodbye, [this] { io_.stop(); });
      server_->shut_down([this] { http_ ? http_->shut_down([this] { io_.stop(); }) : io_.stop(); });
    });
  }

  void cancel_actions() { controller_.cancel_all("the controller is shutting down"); }

  const ServeOptions& options_;
  boost::asio::io_context io_{1};
  boost::asio::signal_set signals_{io_, SIGHUP, SIGINT, SIGTERM};
  Config config_;
  Config wanted_;         // the last that could be read, in force or not
  std::string watched_;   // fingerprint_watched() at the last load
  std::string tried_;     // fingerprint_all() at the last load
  std::string compared_;  // of the files when look_for_stale_files() last read them
  bool stale_ = false;    // the last reload failed
  controller::Controller controller_;
  audit::Monitoring audit_;
  std::optional<SocketServer> server_;
  std::optional<HttpApi> http_;
  std::optional<Watch> stdin_;
  Alarm poll_{io_};
  Alarm retry_{io_};
  Alarm deadline_{io_};
  Clock::time_point last_busy_ = Clock::now();
  bool stopping_ = false;
  bool reload_waits_ = false;
};

}  // namespace

void serve(const ServeOptions& options) {
  raise_descriptor_limit();  // each live action holds about six
  Daemon(options).run();
}

}  // namespace cordon::api
