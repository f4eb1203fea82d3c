#include "vmm/channel/journal.hpp"

#include <gtest/gtest.h>
#include <sys/wait.h>

#include <csignal>
#include <deque>
#include <memory>
#include <random>
#include <thread>

#include "base/error.hpp"

namespace cordon::vmm {
namespace {

constexpr auto kForEver = std::chrono::steady_clock::time_point::max();

std::unique_ptr<Journal, void (*)(Journal*)> new_journal() {
  return {Journal::map(Journal::create()), Journal::unmap};
}

TEST(Journal, GivesBackWhatItTookInOrderAndRefusesTheRest) {
  const auto journal = new_journal();
  std::mt19937 random(1);
  std::deque<std::string> expected;
  std::size_t refused = 0;
  JournalHeader header;
  std::string text;
  for (int i = 0; i < 5000; ++i) {
    const std::string first(random() % 5000, static_cast<char>(i)), second = std::to_string(i);
    journal->append({}, {first, second}) ? expected.push_back(first + second) : void(++refused);
    if (random() % 3 == 0) continue;
    ASSERT_TRUE(journal->take(kForEver, header, text));
    ASSERT_EQ(text, expected.front());
    expected.pop_front();
  }
  EXPECT_GT(refused, 0);
}

TEST(Journal, OutlivesWritersThatAreKilled) {
  const auto journal = new_journal();
  const std::string written(3000, 'x');
  JournalHeader header;
  std::string text;
  for (int round = 0; round < 30; ++round) {
    const pid_t writer = ::fork();
    while (writer == 0) journal->append({}, {written});
    while (journal->is_empty()) std::this_thread::yield();
    ::kill(writer, SIGKILL);
    ::waitpid(writer, nullptr, 0);
    while (journal->take(kForEver, header, text)) ASSERT_EQ(text, written);
    ASSERT_TRUE(journal->append({}, {"after"}));
    ASSERT_TRUE(journal->take(kForEver, header, text));
  }
}

TEST(Journal, ReadsNothingOutsideItselfWhateverACellWrites) {
  const auto journal = new_journal();
  std::mt19937 random(2);
  JournalHeader header;
  std::string text;
  int malformed = 0;
  for (int round = 0; round < 2000; ++round) {
    auto* const words = reinterpret_cast<std::uint64_t*>(journal.get());
    for (int i = 0; i < 64; ++i) words[i] = random() % (2 * Journal::kCapacity);
    try {
      journal->take(kForEver, header, text);
      ASSERT_LT(text.size(), Journal::kCapacity);
    } catch (const Error&) {
      ++malformed;
    }
  }
  EXPECT_GT(malformed, 0);
}

}  // namespace
}  // namespace cordon::vmm
