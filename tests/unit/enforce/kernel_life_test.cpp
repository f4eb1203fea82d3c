#include <fcntl.h>
#include <sched.h>
#include <sys/wait.h>

#include <deque>
#include <map>

#include "tests/unit/enforce/kernel_fixture.hpp"

namespace cordon::enforce {
namespace {

bool is_refused(const std::string& path) {
  return ::open(path.c_str(), O_RDONLY) < 0 && errno == CORDON_REFUSED;
}

std::function<int()> refused_every_time(const std::string& path, int attempts) {
  return [=] {
    int refusals = 0;
    for (int i = 0; i < attempts; ++i) refusals += is_refused(path);
    return refusals == attempts ? 0 : 1;
  };
}

TEST_F(Kernel, FullRingStillRefusesAndCounts) {
  use_policy("");
  const std::string name(250, 'n');
  const std::string path = new_folder() + "/" + name + "/" + name + "/" + name + "/" + name;
  put(path);
  // The first floods its half of the ring. The second is still heard. The rest then fill the other half.
  std::vector<int> attempts(14, 60);
  attempts[0] = 1000;
  std::vector<std::unique_ptr<Binding>> bindings;
  for (const int count : attempts) {
    ConfinedChild child(refused_every_time(path, count));
    bindings.push_back(bind_child(child));
    child.start();
    EXPECT_EQ(child.wait(), 0);
  }
  std::map<std::uint64_t, std::uint64_t> reported;
  EXPECT_FALSE(enforcer().drain([&](const Event& event) { ++reported[event.cookie]; }));
  for (std::size_t i = 0; i < attempts.size(); ++i) {
    EXPECT_EQ(reported[bindings[i]->cookie()] + bindings[i]->lost(), attempts[i]);
  }
  EXPECT_GT(bindings[0]->lost(), 0);
  EXPECT_EQ(bindings[1]->lost(), 0);
  EXPECT_EQ(bindings.back()->lost(), attempts.back());
}

TEST_F(Kernel, FloodDoesNotTrapTheReader) {
  use_policy("");
  ConfinedChild child([] {
    while (is_refused("/run")) continue;
    return 1;
  });
  auto binding = bind_child(child);
  child.start();
  bool more = false;
  // The reader is slower than the child, so a drain that waited for an empty ring would never return.
  while (!more) more = enforcer().drain([](const Event&) { ::usleep(1); });
  binding.reset();
  EXPECT_EQ(child.wait(), -1) << "ending the binding must kill the child before it is unbound";
  enforcer().drain([](const Event&) {});
}

// The rig boots with full preemption, so programs on one CPU interrupt each other.
TEST_F(Kernel, VerdictsDoNotCrossOnOneCpu) {
  constexpr int kChildren = 16;
  constexpr int kRounds = 60;
  const std::string root = new_folder() + "/" + std::string(200, 'n') + "/";
  const auto file = [&](int child) { return root + std::to_string(child % kChildren); };
  std::deque<ConfinedChild> children;
  std::vector<std::unique_ptr<Binding>> bindings;
  std::map<std::uint64_t, std::vector<std::string>> expected;
  for (int i = 0; i < kChildren; ++i) {
    put(file(i));
    children.emplace_back([&] {
      const cpu_set_t first_cpu{{1}};
      int wrong = ::sched_setaffinity(0, sizeof first_cpu, &first_cpu);
      for (int round = 0; round < kRounds; ++round)
        wrong |= ::open(file(i).c_str(), O_RDONLY) < 0 || !is_refused(file(i + 1));
      return wrong;
    });
    use_policy("[files]\nread = ['" + file(i) + "']");
    bindings.push_back(bind_child(children.back()));
    expected[bindings.back()->cookie()].assign(kRounds, file(i + 1));
  }
  for (ConfinedChild& child : children) child.start();
  for (ConfinedChild& child : children) EXPECT_EQ(child.wait(), 0);
  std::map<std::uint64_t, std::vector<std::string>> seen;
  enforcer().drain([&](const Event& event) { seen[event.cookie].push_back(event.target); });
  EXPECT_TRUE(seen == expected);
}

TEST_F(Kernel, BindsDescendantsAndNobodyElse) {
  use_policy("");
  ConfinedChild bound([] { return 0; });
  const auto binding = bind_child(bound);
  ConfinedChild unrelated([] { return is_refused("/run"); });
  unrelated.start();
  EXPECT_EQ(unrelated.wait(), 0);
  EXPECT_FALSE(is_refused("/run"));

  const Outcome outcome = attempt([] {
    if (::fork() == 0) ::_exit(is_refused("/run"));
    int status = 0;
    return ::wait(&status) > 0 && WEXITSTATUS(status) == 1 ? 0 : -1;
  });
  EXPECT_EQ(outcome, (Outcome{0, {"list /run default-deny"}}));
}

}  // namespace
}  // namespace cordon::enforce
