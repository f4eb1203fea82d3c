#include <arpa/inet.h>
#include <fcntl.h>

#include "tests/unit/enforce/kernel_fixture.hpp"
#include "tests/unit/policy/reference.hpp"

namespace cordon::enforce {
namespace {

struct Probe {
  std::function<int()> call;
  bool by_reference;
  cordon_verdict by_matcher;
};

Probe probe_path(const policy::reference::Layers& layers, const cordon_tables& tables,
                 const std::string& path, cordon_operation operation) {
  const int flags = operation == CORDON_OP_WRITE  ? O_WRONLY
                    : operation == CORDON_OP_EXEC ? O_ASYNC
                                                  : O_RDONLY;
  const unsigned state = cordon_walk(&tables, cordon_start(&tables, 0), path);
  return {[=] { return ::open(path.c_str(), flags); }, layers.allows(operation, path),
          cordon_decide_path(&tables, state, operation, 0)};
}

// Connecting a UDP socket sends nothing.
Probe probe_peer(const policy::reference::Layers& layers, const cordon_tables& tables, unsigned host,
                 unsigned port) {
  const sockaddr_in peer{AF_INET, htons(port), {htonl(0x7f000000 | host)}};
  const unsigned address[] = {0, 0, htonl(0xffff), peer.sin_addr.s_addr};
  return {[=] {
            return ::connect(::socket(AF_INET, SOCK_DGRAM, 0), reinterpret_cast<const sockaddr*>(&peer),
                             sizeof peer);
          },
          layers.allows_connect(host, port), cordon_decide_peer(&tables, address, port)};
}

TEST_F(Kernel, AgreesWithTheMatcherAndTheReference) {
  constexpr unsigned kSeeds = 25;
  // No name here may match one of the generator's patterns.
  const std::string root = "/run/rig/tmpfs/xyz";
  std::array<unsigned, 2> verdicts{};
  for (unsigned seed = 0; seed < kSeeds; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    std::filesystem::remove_all(root);
    policy::reference::Generator random(seed, root);
    const auto layers = random.layers();
    compiled_ = policy::compile(policy::load_text(texts(layers.policies), texts(layers.ceilings)));
    uploaded_ = enforcer().upload(compiled_->words);

    std::vector<Probe> probes;
    for (int i = 0; i < 40; ++i) {
      probes.push_back(probe_peer(layers, compiled_->tables(), random.host(), random.port()));
      const std::filesystem::path path = random.path();
      std::error_code in_the_way;
      std::filesystem::create_directories(path.parent_path(), in_the_way);
      if (!std::ofstream(path)) continue;
      for (const auto operation : {CORDON_OP_READ, CORDON_OP_WRITE, CORDON_OP_EXEC}) {
        probes.push_back(probe_path(layers, compiled_->tables(), path, operation));
      }
    }

    std::vector<unsigned> expected_rules;
    for (const Probe& probe : probes) {
      ASSERT_EQ(probe.by_matcher.allowed, probe.by_reference);
      if (!probe.by_reference) expected_rules.push_back(probe.by_matcher.rule);
      ++verdicts[probe.by_reference];
    }
    ConfinedChild child([&] {
      return std::ranges::count_if(probes, [](const Probe& probe) {
        return (probe.call() < 0 ? errno : 0) != (probe.by_reference ? 0 : CORDON_REFUSED);
      });
    });
    const auto binding = bind_child(child);
    child.start();
    EXPECT_EQ(child.wait(), 0) << "verdicts differ";
    std::vector<unsigned> rules;
    enforcer().drain([&](const Event& event) { rules.push_back(event.rule); });
    ASSERT_EQ(rules, expected_rules);
  }
  EXPECT_GT(std::min(verdicts[0], verdicts[1]), 200U) << "the generator should give both verdicts often";
}

}  // namespace
}  // namespace cordon::enforce
