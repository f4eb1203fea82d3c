// For tests of the BPF programs alone: the child has no VM, no seccomp, no Landlock and no checks of its own.
#pragma once

#include <gtest/gtest.h>
#include <sys/mount.h>

#include <filesystem>
#include <fstream>

#include "userspace/enforce/confined_child.hpp"
#include "userspace/enforce/describe.hpp"
#include "userspace/policy/compile.hpp"

namespace cordon::enforce {

struct Outcome {
  int error = 0;
  std::vector<std::string> events;  // "operation target rule"
  std::uint64_t lost = 0;
  bool operator==(const Outcome&) const = default;
};

inline void PrintTo(const Outcome& outcome, std::ostream* out) {
  *out << "errno " << outcome.error << ", " << testing::PrintToString(outcome.events) << ", lost "
       << outcome.lost;
}

inline Outcome refusal(const std::string& event, const std::string& rule = "default-deny") {
  return {CORDON_REFUSED, {event + " " + rule}};
}

class Kernel : public testing::Test {
 protected:
  static KernelEnforcer::Loaded& loaded() {
    static KernelEnforcer::Loaded once = KernelEnforcer::load();
    return once;
  }
  static KernelEnforcer& enforcer() { return *loaded().enforcer; }

  // These tests mount file systems, so they run only in the rig.
  void SetUp() override {
    if (!std::getenv("CORDON_RIG")) GTEST_SKIP() << "runs under tools/vmtest";
    ASSERT_TRUE(loaded().enforcer) << loaded().reason;
  }

  static std::string new_folder(const std::string& file_system = "tmpfs") {
    std::string path = "/run/rig/" + file_system + "/XXXXXX";
    EXPECT_TRUE(::mkdtemp(path.data()));
    return path;
  }

  static void put(const std::filesystem::path& path) {
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << "content";
  }

  void use_policy(const std::string& toml) {
    compiled_ = policy::compile(policy::load_text({"version = 1\n" + toml}));
    uploaded_ = enforcer().upload(compiled_->words);
  }

  std::unique_ptr<Binding> bind_child(const ConfinedChild& child) {
    CellIdentity identity = child.identity();
    identity.private_device = private_device_;
    identity.labels = labels_;
    return enforcer().bind(identity, uploaded_);
  }

  // `call` gives a negative number, with errno, if it fails.
  Outcome attempt(const std::function<long()>& call) {
    ConfinedChild child([&] { return call() < 0 ? errno : 0; });
    const auto binding = bind_child(child);
    child.start();
    Outcome outcome{child.wait()};
    enforcer().drain([&](const Event& event) {
      EXPECT_EQ(event.cookie, binding->cookie());
      const std::string rule =
          event.rule == CORDON_RULE_UNRESOLVED ? "unresolved" : compiled_->rule_name(event.rule);
      outcome.events.push_back(describe(event.operation, "", "", "").operation + " " + event.target + " " +
                               rule);
    });
    outcome.lost = binding->lost();
    return outcome;
  }

  std::shared_ptr<const policy::Compiled> compiled_;
  std::shared_ptr<const KernelPolicy> uploaded_;
  std::uint64_t private_device_ = 0;
  std::shared_ptr<KernelLabels> labels_;
};

}  // namespace cordon::enforce
