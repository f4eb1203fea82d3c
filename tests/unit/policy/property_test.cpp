#include <gtest/gtest.h>

#include <set>

#include "tests/unit/policy/reference.hpp"
#include "userspace/policy/review/diff.hpp"
#include "userspace/policy/review/replay.hpp"

namespace cordon::policy {
namespace {

using reference::Generator;
using reference::texts;

constexpr unsigned kSeeds = 40;

std::shared_ptr<const Compiled> compile_layers(const reference::Layers& layers) {
  return compile(load_text(texts(layers.policies), texts(layers.ceilings)));
}

Address loopback(unsigned host) { return Cidr::parse("127.0.0." + std::to_string(host)).first; }

TEST(Property, TablesAgreeWithTheReferenceInAnyFileOrder) {
  std::array<unsigned, 2> verdicts{};
  for (unsigned seed = 0; seed < kSeeds; ++seed) {
    Generator random(seed);
    const auto layers = random.layers();
    auto reversed = layers;
    std::ranges::reverse(reversed.policies);
    std::ranges::reverse(reversed.ceilings);
    const std::array compiled{compile_layers(layers), compile_layers(reversed)};
    for (int i = 0; i < 100; ++i) {
      const std::string path = random.path();
      const unsigned host = random.host();
      const unsigned port = random.port();
      for (const auto& tables : compiled) {
        for (const Access access : kAccesses) {
          const bool expected = layers.allows(operation_for(access), path);
          ASSERT_EQ(decide_path(*tables, path, access).allowed, expected) << "seed " << seed << " " << path;
          ++verdicts[expected];
        }
        const cordon_tables words = tables->tables();
        const auto address = std::bit_cast<std::array<unsigned, 4>>(loopback(host).bytes);
        ASSERT_EQ(cordon_decide_peer(&words, address.data(), port).allowed, layers.allows_connect(host, port))
            << seed;
        ASSERT_EQ(tables->policy->decide_address(loopback(host), port).allowed,
                  layers.allows_connect(host, port));
      }
    }
  }
  EXPECT_GT(std::min(verdicts[0], verdicts[1]), 2000U) << "the generator should give both verdicts often";
}

TEST(Property, NoGrantExceedsACeiling) {
  reference::File everything;
  everything.write = everything.exec = {{"/xyz"}};
  unsigned checked = 0;
  for (unsigned seed = 0; seed < kSeeds; ++seed) {
    Generator random(seed);
    const auto layers = random.layers();
    const auto compiled = compile_layers(layers);
    for (int i = 0; i < 100; ++i) {
      const std::string path = random.path();
      for (const Access access : kAccesses) {
        if (!decide_path(*compiled, path, access).allowed) continue;
        for (const auto& ceiling : layers.ceilings) {
          ASSERT_TRUE((reference::Layers{{everything}, {ceiling}}.allows(operation_for(access), path)))
              << seed;
          ++checked;
        }
      }
    }
  }
  EXPECT_GT(checked, 500U) << "the generator should often grant something under a ceiling";
}

TEST(Property, ATrialChangesNoVerdictAndMarksWhatItWouldRefuse) {
  for (unsigned seed = 0; seed < kSeeds; ++seed) {
    Generator random(seed);
    const auto enforced = random.layers();
    auto stricter = enforced;
    auto ceilings = texts(enforced.ceilings);
    for (int i = 0; i < 2; ++i) {
      ceilings.push_back("report_only = true\n" + to_toml(stricter.ceilings.emplace_back(random.file(true))));
    }
    const auto compiled = compile(load_text(texts(enforced.policies), ceilings));
    for (int i = 0; i < 100; ++i) {
      const std::string path = random.path();
      for (const Access access : kAccesses) {
        const cordon_verdict verdict = decide_path(*compiled, path, access);
        ASSERT_EQ(verdict.allowed, enforced.allows(operation_for(access), path)) << seed << " " << path;
        ASSERT_EQ(verdict.watched && compiled->is_trial(verdict.rule),
                  verdict.allowed && !stricter.allows(operation_for(access), path))
            << seed << " " << path;
      }
      const unsigned host = random.host();
      const unsigned port = random.port();
      const Decision decision = compiled->policy->decide_address(loopback(host), port);
      ASSERT_EQ(decision.allowed, enforced.allows_connect(host, port)) << seed;
      ASSERT_EQ(!decision.trial_rule.empty(), decision.allowed && !stricter.allows_connect(host, port))
          << seed;
    }
  }
}

TEST(Property, AFolderMayMoveOnlyIfNoNameBeneathItChangesRights) {
  std::array<unsigned, 2> moves{};
  for (unsigned seed = 0; seed < kSeeds; ++seed) {
    Generator random(seed);
    auto layers = random.layers();
    layers.policies[0].write = {{"/xyz"}};
    const auto compiled = compile_layers(layers);
    const cordon_tables tables = compiled->tables();
    const auto state = [&](const std::string& path) {
      return cordon_walk(&tables, cordon_start(&tables, 0), path);
    };
    for (int i = 0; i < 20; ++i) {
      const std::string from = random.path();
      const std::string to = random.path();
      if (!layers.allows(CORDON_OP_WRITE, from) || !layers.allows(CORDON_OP_WRITE, to)) continue;
      const bool may_move = cordon_may_move_folder(&tables, state(from), state(to));
      ++moves[may_move];
      for (int j = 0; may_move && j < 20; ++j) {
        const std::string rest = random.path().substr(4);
        for (const auto operation : {CORDON_OP_READ, CORDON_OP_WRITE}) {
          ASSERT_EQ(layers.allows(operation, from + rest), layers.allows(operation, to + rest)) << seed;
        }
      }
    }
  }
  EXPECT_GT(std::min(moves[0], moves[1]), 25U);
}

// Every example is a real change, and every change that sampling finds has an example of its kind.
TEST(Property, DiffAgreesWithTheReference) {
  std::size_t examples = 0;
  for (unsigned seed = 0; seed < kSeeds / 2; ++seed) {
    Generator random(seed);
    const auto before = random.layers();
    auto after = before;
    (seed % 2 || after.ceilings.empty() ? after.policies : after.ceilings).front().read =
        random.file(false).read;
    after.policies.back().deny = random.file(false).deny;
    after.policies.back().connect = random.file(false).connect;
    const auto allows = [](const reference::Layers& layers, const Question& question) {
      if (question.kind != Kind::kConnect)
        return layers.allows(operation_for(Access(question.kind)), question.target);
      const Peer peer = Peer::parse(question.target);
      return layers.allows_connect(peer.address.value_or(Address()).bytes.back(), peer.port);
    };
    std::set<std::pair<Kind, bool>> reported;
    for (const Change& change : diff(compile_layers(before)->policy, compile_layers(after)->policy)) {
      // The reference knows nothing of the runtime and the private folders, which ** reaches.
      if (!change.example.starts_with("/xyz/") && change.kind != "connect") continue;
      if (change.example.ends_with(')')) continue;
      const Question example{Kind(std::ranges::find(kKindNames, change.kind) - kKindNames.begin()),
                             change.example};
      ASSERT_EQ(allows(after, example), change.widens) << seed << " " << example.text();
      ASSERT_NE(allows(before, example), change.widens) << seed << " " << example.text();
      reported.emplace(example.kind, change.widens);
      ++examples;
    }
    for (int i = 0; i < 400; ++i) {
      const auto kind = static_cast<Kind>(i % 4);
      const Question sample{kind, kind == Kind::kConnect
                                      ? Peer{loopback(random.host()), {}, std::uint16_t(random.port())}.text()
                                      : random.path()};
      if (allows(before, sample) == allows(after, sample)) continue;
      ASSERT_TRUE(reported.contains({kind, allows(after, sample)})) << seed << " " << sample.text();
    }
  }
  EXPECT_GT(examples, 50U);
}

TEST(Property, ReplayAgreesWithTablesCompiledForEachRequest) {
  std::array<unsigned, 2> verdicts{};
  for (unsigned seed = 0; seed < kSeeds / 4; ++seed) {
    Generator random(seed);
    auto layers = random.layers();
    if (seed % 3 == 0) layers.policies.push_back({.deny = {{"/input/a", "/output/*b"}}});
    const auto policy = load_text(texts(layers.policies), texts(layers.ceilings));
    Replayer replayer(policy);
    for (int request = 0; request < 3; ++request) {
      const Grants grants{.input = random.path(), .output = random.path()};
      const Explainer exact(policy, grants, Purpose::kReplay);
      for (int i = 0; i < 90; ++i) {
        const std::string path =
            std::array{grants.input, grants.output, std::string("/xyz")}[random.below(3)] +
            random.path().substr(4);
        const Access access = kAccesses[i % 3];
        const auto now =
            replayer.decide({.grants = grants, .question = {Kind(access), path}, .verdict = Verdict::kAllow});
        const bool allowed = decide_path(exact.compiled(), path, access).allowed;
        ASSERT_EQ(now.value_or(Explanation()).verdict == Verdict::kAllow, allowed) << seed << " " << path;
        ++verdicts[allowed];
      }
    }
  }
  EXPECT_GT(std::min(verdicts[0], verdicts[1]), 300U);
}

TEST(Property, WhatIsLeftOfAGlobBeneathAFolderCoversTheSamePaths) {
  Generator random(1);
  for (int i = 0; i < 300; ++i) {
    for (const std::string& text : random.file(false).deny.value_or(std::vector<std::string>())) {
      const Glob glob = Glob::parse(text);
      const std::string folder = random.path();
      for (int j = 0; j < 10; ++j) {
        const std::string rest = random.path().substr(4);
        const bool expected = reference::covers({{text}}, folder + rest);
        ASSERT_EQ(glob.covers(folder + rest), expected) << text;
        ASSERT_EQ(std::ranges::any_of(glob.beneath(folder), [&](auto& left) { return left.covers(rest); }),
                  expected);
      }
    }
  }
}

}  // namespace
}  // namespace cordon::policy
