// cordon doctor: proves each layer by using it.
#include <utility>

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/landlock.h>
#include <netinet/in.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <CLI/CLI.hpp>
#include <boost/asio/io_context.hpp>
#include <filesystem>
#include <future>
#include <sstream>

#include "base/error.hpp"
#include "userspace/cli/command.hpp"
#include "userspace/cli/host_speed.hpp"
#include "userspace/common/json.hpp"
#include "userspace/common/text.hpp"
#include "userspace/controller/controller.hpp"
#include "userspace/controller/template_cache.hpp"
#include "userspace/enforce/kernel_enforcer.hpp"
#include "vmm/host/cgroups.hpp"
#include "vmm/host/spawner.hpp"

namespace cordon::cli {
namespace {

using controller::ActionResult;
using controller::Status;

void require(bool holds, const std::string& otherwise) {
  if (!holds) throw Error(otherwise);
}

std::string check_kvm() {
  vmm::open_kvm();
  return "/dev/kvm opens and has the capabilities that a guest needs";
}

std::string check_bpf() {
  const enforce::KernelEnforcer::Loaded loaded = enforce::KernelEnforcer::load();
  require(loaded.enforcer != nullptr, "the cell and Landlock enforce instead: " + loaded.reason);
  return "the programs load, and refused a canary";
}

// Landlock binds only the thread that asks for it.
std::string check_landlock() {
  const auto try_in_thread = [] {
    const landlock_ruleset_attr nothing_readable{.handled_access_fs = LANDLOCK_ACCESS_FS_READ_DIR};
    const Fd rules(
        check(::syscall(SYS_landlock_create_ruleset, &nothing_readable, sizeof nothing_readable, 0),
              "use Landlock", "without BPF LSM it is needed: add landlock to the kernel's lsm= list"));
    check(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "set no_new_privs");
    check(::syscall(SYS_landlock_restrict_self, rules.get(), 0), "enter a Landlock domain");
    require(!Fd(::open("/", O_RDONLY | O_CLOEXEC)), "a Landlock domain did not refuse a canary");
  };
  const int abi = vmm::landlock_abi();
  require(abi != 1,
          "ABI 1 refuses every move between folders, so a cell needs ABI 2: use Linux 6.1 or later");
  std::async(std::launch::async, try_in_thread).get();
  return fmt::format("ABI {} refused a canary", abi);
}

std::string check_cgroups() {
  const vmm::Cgroups& cgroups = vmm::delegated_cgroups();
  if (cgroups.folder) return "each action gets a cgroup in " + cgroups.detail;
  return "limits are enforced without cgroups, since " + cgroups.detail;
}

std::string check_log(const std::string& chosen) {
  audit::Log log(chosen.empty() ? audit::default_log_path() : chosen);
  return log.path() + " opens for appending";
}

std::string check_cache() {
  const controller::TemplateCache cache(controller::default_cache_folder());
  require(cache.is_usable(), "each `cordon run` will warm Python up again, unless \"" + cache.folder() +
                                 "\" is yours, with mode 0700; see XDG_CACHE_HOME");
  return cache.folder() + " is private";
}

// Real actions. Their violations go to a log of their own, so that they alarm nobody.
class Trials {
 public:
  Trials() {
    folder_ = (std::filesystem::temp_directory_path() / "cordon-doctor-XXXXXX").string();
    if (!::mkdtemp(folder_.data())) throw_errno("create a folder for the trials");
  }
  ~Trials() {
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
  }

  std::string guest() {
    const ActionResult result = run("print(6 * 7)");
    require(result.out == "42\n", "Python failed in a guest: " + result.errors + result.reason);
    return fmt::format("Python ran in a new VM, under {}", fmt::join(result.enforcers, ", "));
  }

  std::string jail() {
    std::string status;
    bool own_namespace = false;
    run("import time; print(flush=True); time.sleep(60)", [&] {
      const std::string cell =
          fmt::format("/proc/{}", controller_->list(controller::Caller::self()).at(0).pid);
      status = read_file(cell + "/status");
      const std::size_t ids = status.find("\nNSpid:");
      own_namespace =
          ids != std::string::npos && status.substr(0, status.find('\n', ids + 1)).ends_with("\t1");
    });
    require(own_namespace, "a cell does not have its own PID namespace");
    for (const std::string fact : {"Seccomp:\t2", "NoNewPrivs:\t1", "CapEff:\t0000000000000000"})
      require(status.find(fact) != std::string::npos, "a cell's status lacks " + fact);
    return "a live cell has its own PID namespace, a seccomp filter and no capability";
  }

  std::string files() {
    // Not in the temporary folder, which an action's private /tmp would hide.
    return expect_refusal(run("open('/etc/shells')"), "file", "reading /etc/shells");
  }

  // Even the guest's own name is a query to the name server.
  std::string names() {
    const ActionResult result = run(R"(
import os, pwd, socket
print(pwd.getpwuid(os.getuid()).pw_name, socket.gethostbyname(socket.gethostname()))
)");
    require(result.out == "cordon 127.0.0.1\n",
            "a look-up failed in a guest: " + result.errors + result.reason);
    if (!result.violations.empty()) throw Error("a look-up was refused " + result.violations[0].target);
    return "a guest looked up its user, and a host name by DNS";
  }

  std::string network() {
    const Fd listener(
        check(::socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "create a socket"));
    sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    check(::bind(listener.get(), reinterpret_cast<sockaddr*>(&address), size), "bind a loopback port");
    check(::listen(listener.get(), 1), "listen on a loopback port");
    check(::getsockname(listener.get(), reinterpret_cast<sockaddr*>(&address), &size), "find the port");
    const ActionResult result = run(
        fmt::format("import socket; socket.socket().connect(('127.0.0.1', {}))", ntohs(address.sin_port)));
    require(!Fd(::accept(listener.get(), nullptr, nullptr)),
            "an action reached a port that no policy grants");
    return expect_refusal(result, "network", "a connection to a loopback port");
  }

  // The best of several batches, since other work on the host only ever adds time.
  CallTimes call_times() {
    const ActionResult result = run(R"(
import os, time, timeit
for call in os.getpgrp, time.monotonic:
    print(min(timeit.repeat(call, number=50, repeat=20)) / 50 * 1e6)
)");
    CallTimes times;
    require(static_cast<bool>(std::istringstream(result.out) >> times.exit >> times.clock_read),
            "Python failed in a guest: " + result.errors + result.reason);
    return times;
  }

  std::string limits() {
    require(run("while True: pass", {}, 0.1).status == Status::kTimeout,
            "a spinning action did not time out");
    const ActionResult result = run("import time; kept = b'x' * (256 << 20); time.sleep(30)");
    require(result.status == Status::kMemory,
            "an action was not ended at its memory limit: " + result.reason);
    return "one action ended at its timeout, and one at its memory limit";
  }

 private:
  static std::string expect_refusal(const ActionResult& result, std::string_view kind,
                                    const std::string& attempt) {
    require(result.errors.find("PermissionError") != std::string::npos, attempt + " was not refused");
    require(result.violations.size() == 1 && result.violations[0].kind == kind,
            attempt + " was not reported");
    return attempt + " was refused by " + result.violations[0].enforcer;
  }

  // If `when_alive` is given, it runs at the action's first output, and the action is then cancelled.
  ActionResult run(const std::string& code, const std::function<void()>& when_alive = {},
                   double timeout = 60) {
    if (!controller_)
      controller_.emplace(
          io_, controller::Settings{.use = controller::Use::kOneAction, .audit_log = folder_ + "/log"});
    std::promise<ActionResult> outcome;
    std::shared_ptr<controller::RunningAction> action;
    controller::ActionEvents events;
    events.finished = [&](ActionResult result) {
      outcome.set_value(std::move(result));
      io_.stop();
    };
    events.refused = [&](const controller::Refusal& refusal) {
      outcome.set_exception(std::make_exception_ptr(Error(refusal.message)));
      io_.stop();
    };
    if (when_alive) {
      events.output = [&](controller::Stream, std::string_view) {
        when_alive();
        action->cancel();
      };
    }
    action = controller_->start(
        {.code = code, .ceilings = {"[limits]\nmemory = '128MiB'"}, .timeout = timeout}, std::move(events));
    io_.restart();
    io_.run();
    return outcome.get_future().get();
  }

  std::string folder_;
  boost::asio::io_context io_{1};
  std::optional<controller::Controller> controller_;
};

// Prints each check as it is made, and keeps the overall verdict.
class Findings {
 public:
  explicit Findings(bool json) : json_(json) {}

  // Returns whether the check passed. If not, it counts as `severity`.
  bool add(const char* layer, const char* severity, const std::function<std::string()>& test) {
    std::string status = "ok";
    std::string detail;
    try {
      detail = test();
    } catch (const std::exception& error) {
      status = severity;
      detail = error.what();
    }
    healthy_ = healthy_ && status != "fail";
    checks_.push_back({{"layer", layer}, {"status", status}, {"detail", detail}});
    if (!json_) fmt::print("{:4}  {:14}  {}\n", status, layer, printable(detail));
    return status == "ok";
  }

  int conclude() const {
    if (json_) fmt::print("{}\n", dump_json({{"ok", healthy_}, {"checks", checks_}}));
    return healthy_ ? 0 : 1;
  }

 private:
  bool json_;
  bool healthy_ = true;
  Json checks_ = Json::array();
};

int examine(bool json, const std::string& audit_log) {
  Findings findings(json);
  const bool has_kvm = findings.add("kvm", "fail", check_kvm);
  // Before the BPF programs start a process in this cgroup.
  findings.add("cgroups", "warn", check_cgroups);
  const bool has_bpf = findings.add("bpf-lsm", "warn", check_bpf);
  findings.add("landlock", has_bpf ? "warn" : "fail", check_landlock);
  findings.add("huge-pages", "warn", check_huge_pages);
  findings.add("audit-log", "fail", [&] { return check_log(audit_log); });
  findings.add("template-cache", "warn", check_cache);
  Trials trials;
  if (has_kvm && findings.add("guest", "fail", [&] { return trials.guest(); })) {
    findings.add("jail", "fail", [&] { return trials.jail(); });
    findings.add("files", "fail", [&] { return trials.files(); });
    findings.add("names", "fail", [&] { return trials.names(); });
    findings.add("network", "fail", [&] { return trials.network(); });
    findings.add("limits", "fail", [&] { return trials.limits(); });
    findings.add("vm-creation", "warn", check_vm_creation);
    findings.add("vm-exit", "warn", [&] { return check_exits(trials.call_times()); });
    findings.add("udev", "warn", check_udev);
  }
  return findings.conclude();
}

}  // namespace

void add_doctor_command(CLI::App& app) {
  struct Options {
    std::string audit_log;
    bool json = false;
  };
  const auto options = std::make_shared<Options>();
  CLI::App& doctor = *app.add_subcommand("doctor", "Prove each layer by a real test, and give remedies");
  doctor.add_option("--audit-log", options->audit_log, "The audit log to check")->type_name("FILE");
  doctor.add_flag("--json", options->json, "Print JSON");
  set_body(doctor, [options] { return examine(options->json, options->audit_log); });
}

}  // namespace cordon::cli
