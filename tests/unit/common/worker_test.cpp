#include "userspace/common/worker.hpp"

#include <utility>

#include <gtest/gtest.h>

#include <boost/asio/io_context.hpp>
#include <thread>

#include "base/error.hpp"
#include "userspace/common/loop.hpp"

namespace cordon {
namespace {

TEST(Worker, OnlyLargeMessagesLeaveTheLoop) {
  boost::asio::io_context io;
  Alarm keeps_the_loop_waiting(io);
  keeps_the_loop_waiting.set(std::chrono::minutes(1), [] {});
  Worker worker(io);
  std::vector<bool> on_the_loop;
  const auto work = [loop = std::this_thread::get_id()] { return std::this_thread::get_id() == loop; };
  const auto note = [&](auto&& outcome) { on_the_loop.push_back(outcome()); };
  worker.process(1 << 30, work, note);
  worker.process(1000, work, note);
  EXPECT_TRUE(worker.is_swamped());
  io.run_one();
  EXPECT_EQ(on_the_loop, (std::vector{true, false}));
  EXPECT_FALSE(worker.is_swamped());

  worker.compute([] { throw Error("failed"); }, [](auto&& outcome) { EXPECT_THROW(outcome(), Error); });
  EXPECT_EQ(io.run_one(), 1);
}

}  // namespace
}  // namespace cordon
